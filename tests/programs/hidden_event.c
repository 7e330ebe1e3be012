// SPDX-License-Identifier: GPL-2.0-only
/* Usage: hidden-event COMMAND...  Run it while holding a system-wide event by its mapping alone. */
#include <err.h>
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char *argv[])
{
	struct perf_event_attr attr = { .size = sizeof(attr) };
	int fd = syscall(SYS_perf_event_open, &attr, -1, 0, -1, 0), status;

	if (fd < 0 || mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED)
		err(1, "perf event");
	close(fd);

	if (!fork()) {
		execvp(argv[1], argv + 1);
		err(1, "%s", argv[1]);
	}
	return wait(&status) < 0 || status;
}
