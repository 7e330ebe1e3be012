// SPDX-License-Identifier: GPL-2.0-only
/* --beside: what runs on the host while COMMAND does. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "init.h"

#define POLL_US		10000
#define IDLE_POLLS	3
#define MAX_POLLS	100

static pid_t beside;

static bool only_init_runs(void)
{
	int fd = must(open("/proc/loadavg", O_RDONLY), "/proc/loadavg");
	char text[64] = "";
	int running;

	must(read(fd, text, sizeof(text) - 1), "/proc/loadavg");
	close(fd);
	return sscanf(text, "%*s %*s %*s %d", &running) == 1 && running == 1;
}

/* Returns once it has settled, so that a profiler sees all of a short COMMAND. */
void beside_start(char *const argv[])
{
	beside = spawn(argv, -1, -1, -1);

	for (int polls = 0, idle = 0; polls < MAX_POLLS && idle < IDLE_POLLS; polls++) {
		usleep(POLL_US);
		idle = only_init_runs() ? idle + 1 : 0;
	}
}

void beside_stop(void)
{
	kill(-beside, SIGKILL);
}
