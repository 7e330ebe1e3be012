// SPDX-License-Identifier: GPL-2.0-only
/* Code too large for L2: a round jumps once from each cache line of 2 MiB to the next. */
#define DEFAULT_ROUNDS	30
#include "workload.h"

__exact void sweep(void)
{
	asm volatile(".rept 32768; jmp 1f; .balign 64, 0xcc; 1:; .endr");
}

__exact void main_loop(unsigned long rounds)
{
	while (rounds--)
		sweep();
}
