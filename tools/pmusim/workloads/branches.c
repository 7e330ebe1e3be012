// SPDX-License-Identifier: GPL-2.0-only
/*
 * Known branches.  In every four rounds main_loop() calls often() four times,
 * often() calls sometimes() twice, and sometimes() calls rarely() once.
 */
#define DEFAULT_ROUNDS	200000
#include "workload.h"

unsigned long total;

__exact void rarely(void)
{
	total += 3;
}

__exact void sometimes(unsigned long round)
{
	if (round & 2)
		rarely();
	total += 2;
}

__exact void often(unsigned long round)
{
	if (round & 1)
		sometimes(round);
	total += 1;
}

__exact void main_loop(unsigned long rounds)
{
	for (unsigned long round = 0; round < rounds; round++)
		often(round);
}
