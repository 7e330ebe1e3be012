// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of the architectural PEBS buffer across CPU hotplug and resume.
 *
 * The buffer is allocated and freed by the task that asks for the hotplug
 * operation, because the stages in between run with interrupts off.  Lockdep
 * and CONFIG_DEBUG_ATOMIC_SLEEP on PREEMPT_RT are the best judges of that.
 */
#define _GNU_SOURCE

#include <cpuid.h>
#include <fcntl.h>
#include <linux/suspend_ioctls.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/mount.h>

#include "kselftest_harness.h"
#include "precise.h"

#define CPU_DIR		"/sys/devices/system/cpu/"
#define TRACE_DIR	"/sys/kernel/tracing/"
#define FAIL_DIR	"/sys/kernel/debug/fail_page_alloc/"

#define MSR_PEBS_BASE	0x3f4
#define MSR_GP0_CFG_C	0x1903
#define MSR_GP_STEP	4
#define BUFFER_ORDER	"4"

#define NR_CYCLES	100
#define NR_PERIODS	40
#define TIMEOUT		100

/* Events that count the buffers which this task allocates and frees. */
static int allocs, frees;

FIXTURE(hotplug) {
	int cpu, kmsg;
};

static __printf(2, 3) bool write_file(const char *text, const char *format, ...)
{
	char path[128];
	va_list args;
	bool done;
	int fd;

	va_start(args, format);
	vsnprintf(path, sizeof(path), format, args);
	va_end(args);

	fd = open(path, O_WRONLY);
	done = write(fd, text, strlen(text)) == strlen(text);
	close(fd);
	return done;
}

static bool set_online(int cpu, bool online)
{
	return write_file(online ? "1" : "0", CPU_DIR "cpu%d/online", cpu);
}

static bool set_failing_step(int cpu, int step)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", step);
	return write_file(text, CPU_DIR "cpu%d/hotplug/fail", cpu);
}

static bool move_to(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	return !sched_setaffinity(0, sizeof(set), &set);
}

static bool has_arch_pebs(void)
{
	unsigned int subleaves, unused;

	return __get_cpuid_count(0x23, 0, &subleaves, &unused, &unused, &unused) &&
	       (subleaves & 0x30) == 0x30;
}

static int count_buffers(const char *tracepoint)
{
	struct perf_event_attr attr = { .size = sizeof(attr), .type = PERF_TYPE_TRACEPOINT };
	char path[128];
	FILE *file;
	int fd = -1;

	snprintf(path, sizeof(path), TRACE_DIR "events/kmem/%s/id", tracepoint);
	file = fopen(path, "r");
	if (!file)
		return -1;

	if (fscanf(file, "%llu", &attr.config) == 1)
		fd = event_open(attr, 0, -1, -1);
	fclose(file);

	/* Forget what was counted before the filter was in place. */
	if (ioctl(fd, PERF_EVENT_IOC_SET_FILTER, "order == " BUFFER_ORDER) ||
	    ioctl(fd, PERF_EVENT_IOC_RESET, 0))
		return -1;
	return fd;
}

static long count_of(int fd)
{
	long count;

	return read(fd, &count, sizeof(count)) == sizeof(count) ? count : -1;
}

static long buffers_gained(void)
{
	return count_of(allocs) - count_of(frees);
}

/* Sample this task on @cpu, and return to CPU 0. */
static struct sampler sample_on(struct __test_metadata *_metadata, int cpu, int precise_ip)
{
	struct sampler sampler;

	ASSERT_TRUE(move_to(cpu));
	ASSERT_TRUE(sampler_init(&sampler, event_open(branches_attr(precise_ip), 0, -1, -1)));
	spin(NR_PERIODS * PERIOD);
	sampler_finish(&sampler);
	ASSERT_TRUE(move_to(0));
	return sampler;
}

static void assert_exact_samples(struct __test_metadata *_metadata, int cpu)
{
	struct sampler sampler = sample_on(_metadata, cpu, 2);

	ASSERT_GE(sampler.nr_exact, NR_PERIODS * 9 / 10);
	ASSERT_LE(sampler.nr, NR_PERIODS + 1);
}

FIXTURE_SETUP(hotplug)
{
	if (!has_arch_pebs() || geteuid())
		SKIP(return, "Needs architectural PEBS, and root");

	self->cpu = sysconf(_SC_NPROCESSORS_CONF) - 1;
	if (!self->cpu || !set_online(self->cpu, false))
		SKIP(return, "Needs a CPU that can go offline");
	ASSERT_TRUE(set_online(self->cpu, true));

	if (access(TRACE_DIR "events", F_OK))
		mount("tracefs", TRACE_DIR, "tracefs", 0, NULL);

	allocs = count_buffers("mm_page_alloc");
	frees = count_buffers("mm_page_free");
	if (allocs < 0 || frees < 0)
		SKIP(return, "Needs the kmem tracepoints");

	self->kmsg = open("/dev/kmsg", O_RDONLY | O_NONBLOCK);
	ASSERT_GE(lseek(self->kmsg, 0, SEEK_END), 0);
	ASSERT_TRUE(move_to(0));
}

FIXTURE_TEARDOWN(hotplug)
{
	char line[8192];
	ssize_t len;

	write_file("0", FAIL_DIR "probability");
	set_failing_step(self->cpu, -1);
	EXPECT_TRUE(set_online(self->cpu, true));

	while ((len = read(self->kmsg, line, sizeof(line) - 1)) > 0) {
		line[len] = '\0';
		EXPECT_FALSE(strstr(line, "BUG: ") || strstr(line, "WARNING: ") ||
			     strstr(line, "unchecked MSR access"))
			TH_LOG("%s", line);
	}
	EXPECT_EQ(errno, EAGAIN);
}

struct worker {
	int cpu;
	bool stop;
	struct sampler sampler;
};

/* Take precise samples, on the CPU under test whenever it is there. */
static void *work(void *arg)
{
	struct worker *worker = arg;

	if (!sampler_init(&worker->sampler, event_open(branches_attr(2), 0, -1, -1)))
		return NULL;

	while (!__atomic_load_n(&worker->stop, __ATOMIC_RELAXED)) {
		move_to(worker->cpu);
		spin(4 * PERIOD);
		sampler_collect(&worker->sampler);
		usleep(5000);
	}
	sampler_finish(&worker->sampler);
	return NULL;
}

TEST_F_TIMEOUT(hotplug, cycles_while_sampling, TIMEOUT)
{
	struct worker worker = { .cpu = self->cpu };
	struct sampler on_cpu;
	pthread_t thread;

	ASSERT_EQ(pthread_create(&thread, NULL, work, &worker), 0);

	for (int i = 0; i < NR_CYCLES; i++) {
		/* Unlike the worker's event, this one stays until the CPU goes. */
		ASSERT_TRUE(sampler_init(&on_cpu, event_open(branches_attr(2), -1, self->cpu, -1)));
		assert_exact_samples(_metadata, self->cpu);

		ASSERT_TRUE(set_online(self->cpu, false));
		ASSERT_EQ(buffers_gained(), -1);
		ASSERT_TRUE(set_online(self->cpu, true));
		ASSERT_EQ(buffers_gained(), 0);

		sampler_finish(&on_cpu);
		ASSERT_GE(on_cpu.nr_exact, NR_PERIODS * 9 / 10);
	}

	__atomic_store_n(&worker.stop, true, __ATOMIC_RELAXED);
	ASSERT_EQ(pthread_join(thread, NULL), 0);
	EXPECT_GE(worker.sampler.nr_exact, NR_CYCLES);
	assert_exact_samples(_metadata, self->cpu);
}

static bool fail_buffer_allocations(void)
{
	return write_file(BUFFER_ORDER, FAIL_DIR "min-order") &&
	       write_file("N", FAIL_DIR "ignore-gfp-wait") &&
	       write_file("Y", FAIL_DIR "task-filter") &&
	       write_file("0", FAIL_DIR "verbose") &&
	       write_file("-1", FAIL_DIR "times") &&
	       write_file("100", FAIL_DIR "probability") &&
	       write_file("1", "/proc/self/make-it-fail");
}

TEST_F(hotplug, failed_allocation)
{
	struct sampler roaming;

	if (!fail_buffer_allocations())
		SKIP(return, "Needs CONFIG_FAIL_PAGE_ALLOC, in /sys/kernel/debug");

	ASSERT_TRUE(set_online(self->cpu, false));
	ASSERT_TRUE(set_online(self->cpu, true))
		TH_LOG("A CPU must come online without its buffer");
	ASSERT_TRUE(write_file("0", "/proc/self/make-it-fail"));
	ASSERT_EQ(buffers_gained(), -1);

	/* That CPU lacks precise events and nothing else, and no other CPU lacks them. */
	EXPECT_LT(event_open(branches_attr(2), -1, self->cpu, -1), 0);
	EXPECT_EQ(errno, EOPNOTSUPP);
	EXPECT_GE(sample_on(_metadata, self->cpu, 0).nr, NR_PERIODS * 9 / 10);

	ASSERT_TRUE(sampler_init(&roaming, event_open(branches_attr(2), 0, -1, -1)));
	ASSERT_TRUE(move_to(self->cpu));
	spin(NR_PERIODS * PERIOD);
	ASSERT_TRUE(move_to(0));
	EXPECT_LT(count_of(roaming.fd), NR_PERIODS * PERIOD / 2);
	spin(NR_PERIODS * PERIOD);
	sampler_finish(&roaming);
	EXPECT_GE(roaming.nr_exact, NR_PERIODS * 9 / 10);
	EXPECT_LE(roaming.nr_exact, NR_PERIODS + 1);

	ASSERT_TRUE(set_online(self->cpu, false));
	ASSERT_TRUE(set_online(self->cpu, true));
	ASSERT_EQ(buffers_gained(), 0);
	assert_exact_samples(_metadata, self->cpu);
}

/* An offline CPU has no buffer, and an online one has a buffer that works. */
static void assert_cpu_is(struct __test_metadata *_metadata, int cpu, bool online, const char *step)
{
	ASSERT_EQ(buffers_gained(), online ? 0 : -1)
		TH_LOG("With a failure of %s", step);
	if (online)
		assert_exact_samples(_metadata, cpu);
}

/* Fail each step that lies between the buffer's own and a running CPU. */
static void fail_each_step(struct __test_metadata *_metadata, int cpu, bool online)
{
	FILE *states = fopen(CPU_DIR "hotplug/states", "r");
	int step, nr_failed = 0;
	bool later = false;
	char name[128];

	ASSERT_NE(states, NULL);
	while (fscanf(states, "%d: %127[^\n]", &step, name) == 2) {
		if (!later) {
			later = !strcmp(name, "perf/x86:prepare");
			continue;
		}

		/*
		 * The kernel refuses to fail a step that runs with interrupts
		 * off, and on the way down any that follows those.
		 */
		ASSERT_TRUE(set_online(cpu, !online));
		if (!set_failing_step(cpu, step))
			continue;

		/* Some steps have nothing to do in this direction. */
		if (!set_online(cpu, online)) {
			nr_failed++;
			assert_cpu_is(_metadata, cpu, !online, name);
		}
		ASSERT_TRUE(set_failing_step(cpu, -1));

		ASSERT_TRUE(set_online(cpu, online))
			TH_LOG("After a failure of %s", name);
		assert_cpu_is(_metadata, cpu, online, name);
	}
	fclose(states);

	TH_LOG("%d steps failed", nr_failed);
	EXPECT_GT(nr_failed, 0);
}

TEST_F_TIMEOUT(hotplug, failed_step_up, TIMEOUT)
{
	fail_each_step(_metadata, self->cpu, true);
}

TEST_F_TIMEOUT(hotplug, failed_step_down, TIMEOUT)
{
	fail_each_step(_metadata, self->cpu, false);
}

static int open_msrs(int cpu)
{
	char path[32];

	snprintf(path, sizeof(path), "/dev/cpu/%d/msr", cpu);
	return open(path, O_RDWR);
}

static bool write_msr(int fd, uint32_t msr, uint64_t val)
{
	return pwrite(fd, &val, sizeof(val), msr) == sizeof(val);
}

/* Leave CFG_C of the general-purpose counters as a loss of power does. */
static bool clear_cfg_c(int fd)
{
	uint32_t msr = MSR_GP0_CFG_C;

	while (write_msr(fd, msr, 0))
		msr += MSR_GP_STEP;
	return msr != MSR_GP0_CFG_C;
}

/* Closing the device drops the image, and thaws the tasks. */
static bool snapshot_system(int fd)
{
	int in_suspend;
	bool done;

	done = !ioctl(fd, SNAPSHOT_FREEZE, 0) && !ioctl(fd, SNAPSHOT_CREATE_IMAGE, &in_suspend);
	close(fd);
	return done;
}

/*
 * Making a hibernation image takes the other CPUs offline and runs the boot
 * CPU's resume code, but needs no help from the firmware.  No power is lost,
 * so clear the registers by hand.
 */
TEST_F_TIMEOUT(hotplug, resume, TIMEOUT)
{
	int boot = open_msrs(0), other = open_msrs(self->cpu);
	int snapshot = open("/dev/snapshot", O_RDONLY);
	uint64_t before, after = 0;

	if (boot < 0 || other < 0 || snapshot < 0)
		SKIP(return, "Needs /dev/cpu/*/msr and /dev/snapshot");

	assert_exact_samples(_metadata, 0);
	assert_exact_samples(_metadata, self->cpu);
	ASSERT_EQ(pread(boot, &before, sizeof(before), MSR_PEBS_BASE), sizeof(before));
	ASSERT_TRUE(clear_cfg_c(boot) && clear_cfg_c(other));
	ASSERT_TRUE(write_msr(boot, MSR_PEBS_BASE, 0));

	EXPECT_TRUE(snapshot_system(snapshot));
	EXPECT_EQ(pread(boot, &after, sizeof(after), MSR_PEBS_BASE), sizeof(after));
	EXPECT_EQ(after, before);

	/* Whatever happened, keep records out of physical page 0. */
	ASSERT_TRUE(write_msr(boot, MSR_PEBS_BASE, before));
	EXPECT_GE(sample_on(_metadata, 0, 2).nr_exact, NR_PERIODS * 9 / 10);
	EXPECT_GE(sample_on(_metadata, self->cpu, 2).nr_exact, NR_PERIODS * 9 / 10);
}

TEST_HARNESS_MAIN
