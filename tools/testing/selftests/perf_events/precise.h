/* SPDX-License-Identifier: GPL-2.0-only */
/* A workload whose every branch is known, and events that sample it. */
#ifndef SELFTESTS_PERF_EVENTS_PRECISE_H
#define SELFTESTS_PERF_EVENTS_PRECISE_H

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PERIOD		1009
#define RING_PAGES	8

extern const char spin_branch[];

/* Each round is two instructions, the second of them at spin_branch. */
void spin(unsigned long rounds);
asm(".pushsection .text\n"
"spin:		dec %rdi\n"
"spin_branch:	jnz spin\n"
"		ret\n"
".popsection");

struct sampler {
	int fd;
	struct perf_event_mmap_page *ring;
	/* All samples so far, and those that name spin_branch and claim to be exact. */
	unsigned int nr, nr_exact;
};

static inline struct perf_event_attr branches_attr(unsigned int precise_ip)
{
	return (struct perf_event_attr) {
		.size = sizeof(struct perf_event_attr),
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
		.sample_period = PERIOD,
		.sample_type = PERF_SAMPLE_IP,
		.precise_ip = precise_ip,
		.exclude_kernel = 1,
	};
}

static inline int event_open(struct perf_event_attr attr, pid_t pid, int cpu, int group)
{
	return syscall(__NR_perf_event_open, &attr, pid, cpu, group, PERF_FLAG_FD_CLOEXEC);
}

static inline bool has_precise_events(void)
{
	int fd = event_open(branches_attr(2), 0, -1, -1);

	return fd >= 0 && !close(fd);
}

/* Takes what event_open() returned. */
static inline bool sampler_init(struct sampler *sampler, int fd)
{
	*sampler = (struct sampler) { .fd = fd };
	if (fd < 0)
		return false;

	sampler->ring = mmap(NULL, (RING_PAGES + 1) * getpagesize(), PROT_READ | PROT_WRITE,
			     MAP_SHARED, fd, 0);
	return sampler->ring != MAP_FAILED;
}

static inline uint64_t *ring_word(struct perf_event_mmap_page *ring, uint64_t offset)
{
	return (void *)ring + ring->data_offset + offset % ring->data_size;
}

static inline void sampler_collect(struct sampler *sampler)
{
	struct perf_event_mmap_page *ring = sampler->ring;
	uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
	struct perf_event_header *header;

	for (uint64_t at = ring->data_tail; at < head; at += header->size) {
		header = (void *)ring_word(ring, at);
		if (header->type != PERF_RECORD_SAMPLE)
			continue;

		sampler->nr++;
		if (header->misc & PERF_RECORD_MISC_EXACT_IP &&
		    *ring_word(ring, at + sizeof(*header)) == (uintptr_t)spin_branch)
			sampler->nr_exact++;
	}
	__atomic_store_n(&ring->data_tail, head, __ATOMIC_RELEASE);
}

/* Disabling the event flushes the records that the hardware still holds. */
static inline void sampler_finish(struct sampler *sampler)
{
	ioctl(sampler->fd, PERF_EVENT_IOC_DISABLE, 0);
	sampler_collect(sampler);
	munmap(sampler->ring, (RING_PAGES + 1) * getpagesize());
	close(sampler->fd);
}

#endif
