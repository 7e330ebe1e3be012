// SPDX-License-Identifier: GPL-2.0-only
/* A pointer chase over the 4 MiB of lines[]: a round is one load, which needs the last. */
#define DEFAULT_ROUNDS	1000000
#include "workload.h"

#define LINE_SIZE	64
#define NR_LINES	((4 << 20) / LINE_SIZE)

#define __aligned(n)	__attribute__((aligned(n)))

struct line {
	struct line *next;
} __aligned(LINE_SIZE);

struct line lines[NR_LINES];

/* A congruential generator of full period: one cycle through all lines, with no stride. */
__exact void link_lines(void)
{
	for (unsigned long i = 0; i < NR_LINES; i++)
		lines[i].next = &lines[(i * 20077 + 12345) % NR_LINES];
}

__exact void main_loop(unsigned long rounds)
{
	struct line *line = lines;

	link_lines();
	while (rounds--)
		line = line->next;
	asm volatile("" : : "r"(line));
}
