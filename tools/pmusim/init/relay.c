// SPDX-License-Identifier: GPL-2.0-only
/* Carry output and the kernel's log to the runner, and its input back, while init waits. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init.h"

#define MAX_SOURCES	8
#define STDIN_POLL_MS	10

/* One more than the sources: the descriptor that the caller waits for. */
static struct pollfd sources[MAX_SOURCES + 1];
static enum port_channel channels[MAX_SOURCES];
static int nr_sources;

static int child_signals;
static int stdin_sink = -1;

void relay_add(int fd, enum port_channel channel)
{
	fcntl(fd, F_SETFL, O_NONBLOCK);
	sources[nr_sources] = (struct pollfd){ .fd = fd, .events = POLLIN };
	channels[nr_sources++] = channel;
}

/* These two return the end to write to.  init keeps it open, so a source never ends. */
int relay_pipe(enum port_channel channel)
{
	int ends[2];

	must(pipe(ends), "pipe");
	relay_add(ends[0], channel);
	return ends[1];
}

int relay_socket(enum port_channel channel)
{
	int ends[2];

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "socketpair");
	relay_add(ends[0], channel);
	return ends[1];
}

void relay_stdin(int fd)
{
	fcntl(fd, F_SETFL, O_NONBLOCK);
	stdin_sink = fd;
}

void relay_init(enum port_channel log_channel)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigprocmask(SIG_BLOCK, &set, NULL);
	child_signals = must(signalfd(-1, &set, 0), "signalfd");

	relay_add(must(open("/dev/kmsg", O_RDONLY), "/dev/kmsg"), log_channel);
}

/* Returns whether the source may hold more. */
static bool forward(int source)
{
	char data[PORT_MAX_LEN];
	ssize_t len = read(sources[source].fd, data, sizeof(data));

	if (len > 0)
		port_call(channels[source], data, len);

	/* /dev/kmsg gives EPIPE once when its reader was overtaken. */
	return len > 0 || (len < 0 && errno == EPIPE);
}

static void forward_stdin(void)
{
	static char data[PORT_MAX_LEN];
	static long len, sent;
	ssize_t written;

	if (sent == len) {
		len = port_call(PORT_STDIN, data, sizeof(data));
		sent = 0;
	}
	if (len < 0) {
		close(stdin_sink);
		stdin_sink = -1;
		return;
	}

	written = write(stdin_sink, data + sent, len - sent);
	if (written > 0)
		sent += written;
}

void relay_flush(void)
{
	for (int i = 0; i < nr_sources; i++) {
		while (forward(i))
			;
	}
}

void relay_until_readable(int fd)
{
	sources[nr_sources] = (struct pollfd){ .fd = fd, .events = POLLIN };
	do {
		poll(sources, nr_sources + 1, stdin_sink < 0 ? -1 : STDIN_POLL_MS);
		for (int i = 0; i < nr_sources; i++) {
			if (sources[i].revents)
				forward(i);
		}
		if (stdin_sink >= 0)
			forward_stdin();
	} while (!sources[nr_sources].revents);
}

/* Returns the exit status as a shell would give it. */
int relay_until_exit(pid_t pid)
{
	struct signalfd_siginfo info;
	pid_t ended;
	int status;

	while ((ended = waitpid(-1, &status, WNOHANG)) != pid) {
		if (must(ended, "waitpid"))
			continue;

		relay_until_readable(child_signals);
		must(read(child_signals, &info, sizeof(info)), "signalfd");
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
