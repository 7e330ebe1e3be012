// SPDX-License-Identifier: GPL-2.0-only
/*
 * A host event that counts guests conflicts only with the mediated vCPUs that it
 * can meet.  The case "admitted" changes kernel.perf_event_skip_mediated_guests.
 */
#include <fcntl.h>
#include <pthread.h>
#include <sys/wait.h>

#include "vpmu_harness.h"

#define SKIP_GUESTS	"/proc/sys/kernel/perf_event_skip_mediated_guests"
#define ROUNDS		1000000
#define ANY		(-1)
#define SELF		0

struct reading {
	u64 count, enabled, running;
};

static const struct perf_event_attr guest_branches = {
	.type = PERF_TYPE_HARDWARE,
	.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
	.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
	.exclude_host = 1,
	.inherit = 1,
};

static int cpu;

/* Count the branches of the guests that @pid runs.  Returns a descriptor or -errno. */
static int try_event(pid_t pid)
{
	struct perf_event_attr attr = guest_branches;
	int fd = __host_event_open(&attr, pid, pid == ANY ? cpu : -1, -1);

	return fd < 0 ? -errno : fd;
}

static int open_event(pid_t pid)
{
	int fd = try_event(pid);

	TEST_ASSERT(fd >= 0, "Perf refused an event for pid %d", pid);
	return fd;
}

static struct reading read_event(int fd)
{
	struct reading reading;

	TEST_ASSERT_EQ(read(fd, &reading, sizeof(reading)), sizeof(reading));
	return reading;
}

static void assert_unscaled(struct reading reading)
{
	TEST_ASSERT(reading.running >= reading.enabled - reading.enabled / 100,
		    "The count would be scaled by %lu/%lu", reading.enabled, reading.running);
}

static void assert_counted(int fd, u64 nr_runs)
{
	struct reading reading = read_event(fd);

	TEST_ASSERT(reading.count - nr_runs * ROUNDS < ROUNDS / 8,
		    "Counted %lu branches in %lu runs", reading.count, nr_runs);
	assert_unscaled(reading);
}

/* Each run has ROUNDS branches, which the guest counts too if it can. */
static void guest_code(void)
{
	bool has_pmu = this_cpu_property(X86_PROPERTY_PMU_VERSION);

	if (has_pmu)
		wrmsr(MSR_P6_EVNTSEL0, EVENTSEL_COUNT(INTEL_ARCH_BRANCHES_RETIRED));

	for (;;) {
		if (has_pmu)
			wrmsr(MSR_IA32_PERFCTR0, 0);
		guest_loop(ROUNDS);
		if (has_pmu)
			guest_assert_about(rdmsr(MSR_IA32_PERFCTR0), ROUNDS);
		GUEST_SYNC(0);
	}
}

static void run(struct kvm_vcpu *vcpu)
{
	vpmu_run_to(&vcpu, 0);
}

/* Returns 0 or an errno. */
static int set_pmu(struct kvm_vcpu *vcpu, bool present)
{
	struct kvm_cpuid_entry2 *leaf = (void *)get_cpuid_entry(vcpu->cpuid, 0xa, 0);

	leaf->eax = present ? get_cpuid_entry(kvm_get_supported_cpuid(), 0xa, 0)->eax : 0;
	return __vcpu_ioctl(vcpu, KVM_SET_CPUID2, vcpu->cpuid) ? errno : 0;
}

/* As a VMM would that knows nothing of KVM_PMU_CAP_DISABLE. */
static struct kvm_vcpu *create_without_pmu(void)
{
	struct kvm_cpuid_entry2 *leaf;
	struct kvm_vcpu *vcpu;
	u32 eax;

	vpmu_require_mode(true);

	/* The library gives a new vCPU all that KVM supports. */
	leaf = (void *)get_cpuid_entry(kvm_get_supported_cpuid(), 0xa, 0);
	eax = leaf->eax;
	leaf->eax = 0;
	vm_create_with_one_vcpu(&vcpu, guest_code);
	leaf->eax = eax;
	return vcpu;
}

static struct kvm_vcpu *create(bool mediated)
{
	TEST_ASSERT(kvm_use_pmu_mode(mediated ? KVM_PMU_CAP_MEDIATED : KVM_PMU_CAP_PERF),
		    "KVM has only one mode");
	return vpmu_create(guest_code);
}

TEST(vm_without_pmu)
{
	int first = open_event(ANY), own = open_event(SELF), second;
	struct kvm_vcpu *vcpu = create_without_pmu();

	second = open_event(ANY);
	run(vcpu);
	assert_counted(first, 1);
	assert_counted(own, 1);
	assert_counted(second, 1);
}

TEST(vm_comes_first)
{
	struct kvm_vcpu *vcpu = create(true), *other = create(true);

	ASSERT_EQ(try_event(ANY), -EOPNOTSUPP);
	ASSERT_EQ(try_event(SELF), -EOPNOTSUPP);

	kvm_vm_free(other->vm);
	ASSERT_EQ(try_event(ANY), -EOPNOTSUPP);

	ASSERT_EQ(set_pmu(vcpu, false), 0);
	open_event(ANY);
	open_event(SELF);
}

/* The vCPU stays as it was, and can try again. */
static void assert_keeps_vm_away(int fd)
{
	struct kvm_vcpu *vcpu = create_without_pmu();

	TEST_ASSERT_EQ(set_pmu(vcpu, true), EBUSY);
	vcpu_get_cpuid(vcpu);
	TEST_ASSERT_EQ(get_cpuid_entry(vcpu->cpuid, 0xa, 0)->eax, 0);
	TEST_ASSERT_EQ(vcpu_get_stat(vcpu, pmu_mediated), 0);

	close(fd);
	TEST_ASSERT_EQ(set_pmu(vcpu, true), 0);
	run(vcpu);
	kvm_vm_free(vcpu->vm);
}

TEST(event_comes_first)
{
	assert_keeps_vm_away(open_event(ANY));
	assert_keeps_vm_away(open_event(SELF));
}

static pthread_barrier_t barrier;
static int thread_event;

static void *have_event(void *unused)
{
	thread_event = open_event(SELF);
	pthread_barrier_wait(&barrier);
	pause();
	return NULL;
}

/* That thread, or one that inherits its event, could run the vCPU later. */
TEST(event_of_another_thread)
{
	pthread_t thread;

	pthread_barrier_init(&barrier, NULL, 2);
	ASSERT_EQ(pthread_create(&thread, NULL, have_event, NULL), 0);
	pthread_barrier_wait(&barrier);
	assert_keeps_vm_away(thread_event);
}

/* A child that stops at once, and calls @fn when finish() lets it. */
static pid_t start(void (*fn)(void))
{
	pid_t pid = fork();
	int status;

	if (!pid) {
		raise(SIGSTOP);
		fn();
		_exit(0);
	}
	TEST_ASSERT_EQ(waitpid(pid, &status, WUNTRACED), pid);
	return pid;
}

static void finish(pid_t pid)
{
	int status;

	kill(pid, SIGCONT);
	TEST_ASSERT_EQ(waitpid(pid, &status, 0), pid);
	TEST_ASSERT_EQ(status, 0);
}

static void run_perf_backed(void)
{
	run(create(false));
}

TEST(event_of_another_process)
{
	pid_t pid = start(run_perf_backed);
	int before = open_event(pid), after;
	struct kvm_vcpu *vcpu = create(true);

	after = open_event(pid);
	run(vcpu);
	finish(pid);
	run(vcpu);
	assert_counted(before, 1);
	assert_counted(after, 1);
}

static void fail_to_mediate(void)
{
	TEST_ASSERT_EQ(set_pmu(create_without_pmu(), true), EBUSY);
}

/* Rather than let the event go blind.  Another process's mediated VM is no excuse. */
TEST(process_wants_a_mediated_vcpu_later)
{
	pid_t pid = start(fail_to_mediate);
	struct kvm_vcpu *vcpu = create(true);

	open_event(pid);
	finish(pid);
	run(vcpu);
}

TEST(inherited_event)
{
	open_event(SELF);
	finish(start(fail_to_mediate));
}

/* KVM's own events count guests, and stay on their thread. */
TEST(modes_share_a_thread)
{
	struct kvm_vcpu *perf_backed = create(false), *mediated;

	run(perf_backed);
	mediated = create(true);
	for (int i = 0; i < 3; i++) {
		run(mediated);
		run(perf_backed);
	}
	run(create(false));
}

static bool fdinfo_has(int fd, const char *format, int value)
{
	char path[64], line[64], text[1024] = "";
	int info;

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
	info = open(path, O_RDONLY);
	TEST_ASSERT(read(info, text, sizeof(text) - 1) > 0, "Can't read %s", path);
	close(info);

	snprintf(line, sizeof(line), format, value);
	return strstr(text, line);
}

TEST(fdinfo)
{
	struct perf_event_attr host_only = { .exclude_guest = 1 };

	ASSERT_TRUE(fdinfo_has(open_event(ANY), "\ninclude_guest_pid:\t%d\n", -1));
	ASSERT_TRUE(fdinfo_has(open_event(SELF), "\ninclude_guest_pid:\t%d\n", getpid()));
	ASSERT_FALSE(fdinfo_has(host_event_open(&host_only, ANY, cpu, -1), "include_guest", 0));
}

/* Perf works out the time in the page in another way than that of read(). */
TEST(time_in_user_page)
{
	struct perf_event_attr attr = {
		.read_format = guest_branches.read_format,
		.exclude_guest = 1,
	};
	struct perf_event_mmap_page *page;
	struct kvm_vcpu *vcpu;
	u64 in_page;
	int fd;

	vpmu_require_mode(true);
	vcpu = vpmu_create(guest_code);
	fd = host_event_open(&attr, SELF, -1, -1);
	page = kvm_mmap(PAGE_SIZE, PROT_READ, MAP_SHARED, fd);

	for (int i = 0; i < 10; i++)
		run(vcpu);

	/* This updates the page. */
	usleep(1000);
	in_page = READ_ONCE(page->time_enabled);
	ASSERT_GT(in_page, 0);
	ASSERT_LE(in_page, read_event(fd).enabled);
}

static void set_skip_guests(char value)
{
	int fd = open(SKIP_GUESTS, O_WRONLY);

	TEST_ASSERT(fd >= 0 && write(fd, &value, 1) == 1, "Can't change " SKIP_GUESTS);
	close(fd);
}

/* Returns the leader, a software event whose times are those of the group. */
static int open_group(void)
{
	struct perf_event_attr member = guest_branches, clock = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.read_format = guest_branches.read_format,
	};
	int leader = host_event_open(&clock, ANY, cpu, -1);

	host_event_open(&member, ANY, cpu, leader);
	return leader;
}

static void stop_skipping(void)
{
	set_skip_guests('0');
}

TEST(admitted)
{
	struct kvm_vcpu *mediated, *perf_backed = create(false), *none = create_without_pmu();
	int fds[3], leader;

	fds[0] = open_event(ANY);
	set_skip_guests('1');
	atexit(stop_skipping);
	mediated = create(true);
	fds[1] = open_event(ANY);
	fds[2] = open_event(SELF);
	leader = open_group();
	stop_skipping();

	for (int i = 0; i < 3; i++) {
		run(mediated);
		run(perf_backed);
		run(none);
	}
	for (int i = 0; i < ARRAY_SIZE(fds); i++)
		assert_counted(fds[i], 2 * 3);
	assert_unscaled(read_event(leader));

	/* What was admitted lets no one else in, but a running VM can still grow. */
	ASSERT_EQ(try_event(ANY), -EOPNOTSUPP);
	ASSERT_EQ(try_event(SELF), -EOPNOTSUPP);
	finish(start(fail_to_mediate));
	vm_vcpu_add(mediated->vm, 1, guest_code);
}

int main(int argc, char *argv[])
{
	int fd;

	vpmu_require(4);
	vpmu_require_mode(true);
	cpu = vpmu_pin();

	fd = open(SKIP_GUESTS, O_RDONLY);
	if (fd >= 0) {
		char value;

		__TEST_REQUIRE(read(fd, &value, 1) == 1 && value == '0', SKIP_GUESTS " must be 0");
		close(fd);
	}

	fd = try_event(ANY);
	__TEST_REQUIRE(fd >= 0, "Can't open a system-wide event that counts guests");
	close(fd);

	return test_harness_run(argc, argv);
}
