// SPDX-License-Identifier: GPL-2.0-only
/* Known counts: a round is 10 instructions, with 1 branch and no memory access. */
#define DEFAULT_ROUNDS	2000000
#include "workload.h"

__exact void main_loop(unsigned long rounds)
{
	asm volatile("1: .rept 2; inc %%r8; inc %%r9; inc %%r10; inc %%r11; .endr; dec %0; jnz 1b"
		     : "+r"(rounds) : : "r8", "r9", "r10", "r11", "cc");
}
