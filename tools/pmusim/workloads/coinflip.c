// SPDX-License-Identifier: GPL-2.0-only
/* Random branches: each round has one that no predictor gets right over half the time. */
#define DEFAULT_ROUNDS	1000000
#include "workload.h"

__exact void main_loop(unsigned long rounds)
{
	unsigned long state = 1;

	while (rounds--) {
		state = state * 6364136223846793005UL + 1442695040888963407UL;
		if (state >> 63)
			asm volatile("nop");
	}
}
