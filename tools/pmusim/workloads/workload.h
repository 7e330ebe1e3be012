/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A workload has no C library, so that all of its user-mode instructions and
 * branches are in its source.  It defines main_loop() and DEFAULT_ROUNDS, and
 * takes one optional argument: the number of rounds.
 */
#ifndef PMUSIM_WORKLOAD_H
#define PMUSIM_WORKLOAD_H

#include <asm/unistd.h>

/* A function that stays what the source says: no inlining, cloning or merging. */
#define __exact		__attribute__((noipa))
#define __noreturn	__attribute__((noreturn))

void main_loop(unsigned long rounds);

static inline __noreturn void leave(int status)
{
	asm volatile("syscall" : : "a"(__NR_exit_group), "D"(status));
	__builtin_unreachable();
}

static inline __noreturn void usage(void)
{
	static const char text[] = "the only argument is the number of rounds, from 1 up\n";
	long call = __NR_write;

	asm volatile("syscall" : "+a"(call) : "D"(2), "S"(text), "d"(sizeof(text) - 1)
		     : "rcx", "r11", "memory");
	leave(2);
}

/* The kernel's initial stack holds argc, then argv. */
__noreturn void start(char **stack)
{
	unsigned long argc = (unsigned long)stack[0];
	unsigned long rounds = argc > 1 ? 0 : DEFAULT_ROUNDS;

	for (const char *digit = argc > 1 ? stack[2] : ""; *digit; digit++) {
		if (*digit < '0' || *digit > '9')
			usage();
		rounds = rounds * 10 + *digit - '0';
	}
	if (argc > 2 || !rounds)
		usage();

	main_loop(rounds);
	leave(0);
}

asm(".text; .globl _start; .type _start, @function\n"
"_start: xor %ebp, %ebp; mov %rsp, %rdi; call start\n"
".size _start, . - _start");

#endif
