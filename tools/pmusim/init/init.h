/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef PMUSIM_INIT_H
#define PMUSIM_INIT_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "../bochs/port_abi.h"

#define ARRAY_SIZE(a)	(sizeof(a) / sizeof((a)[0]))

static inline long port_call(enum port_channel channel, const void *buf, size_t len)
{
	long ret = channel;

	asm volatile("outl %%eax, %%dx"
		     : "+a"(ret)
		     : "d"(PORT_NUMBER), "b"(PORT_KEY), "S"(buf), "c"(len)
		     : "memory");
	return ret;
}

/* init.c */
int must(int ret, const char *what);
pid_t spawn(char *const argv[], int in, int out, int err);

/* relay.c */
void relay_init(enum port_channel log_channel);
void relay_add(int fd, enum port_channel channel);
int relay_pipe(enum port_channel channel);
int relay_socket(enum port_channel channel);
void relay_stdin(int fd);
void relay_flush(void);
int relay_until_exit(pid_t pid);
void relay_until_readable(int fd);

/* beside.c */
void beside_start(char *const argv[]);
void beside_stop(void);

#endif
