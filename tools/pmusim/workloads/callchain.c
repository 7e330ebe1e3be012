// SPDX-License-Identifier: GPL-2.0-only
/*
 * A known call chain: nearly all the time goes to leaf(), called through
 * main_loop(), outer(), middle() and inner().  There are no frame pointers, and
 * detour() has always returned by then, so only a true call stack gives it.
 */
#define DEFAULT_ROUNDS	2000
#include "workload.h"

#define SPINS	1000

unsigned long total;

__exact void leaf(void)
{
	for (int i = 0; i < SPINS; i++)
		asm volatile("");
}

__exact void detour(void)
{
	total++;
}

__exact void inner(void)
{
	leaf();
}

__exact void middle(void)
{
	detour();
	inner();
}

__exact void outer(void)
{
	middle();
}

__exact void main_loop(unsigned long rounds)
{
	while (rounds--)
		outer();
}
