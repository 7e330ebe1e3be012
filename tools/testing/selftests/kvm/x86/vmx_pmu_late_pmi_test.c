// SPDX-License-Identifier: GPL-2.0-only
/*
 * A PMI must reach its owner exactly once, also if a VM-Enter or a VM-Exit comes
 * between the overflow and the interrupt.
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "pebs_format.h"
#include "vpmu_harness.h"

#define NR_TRIES	32
#define PERIOD		16
/* Longer than any PMI takes. */
#define GRACE		10000

#define HOST_PERIOD	20011
#define HOST_PAGES	8
#define NR_EXITS	2000

/* How long perf waits for a PMI. */
#define WAIT_NS		100000

VPMU_FIXTURE(2);

/* Overflow a few branches before an exit, and stop the counter soon after. */
static void guest_overflow_and_exit(int try)
{
	guest_pmi_init();
	wrmsr(MSR_GLOBAL_CTRL, BIT_ULL(0));
	guest_loop(PERIOD + 4 + try / 4);

	if (try & 1)
		outl(PEBS_PORT_VMM, 0);
	else
		guest_cpuids(1);

	if (try & 2)
		wrmsr(MSR_GLOBAL_CTRL, 0);
}

static void guest_assert_one_pmi(u64 status)
{
	guest_pmi_wait(1);
	GUEST_ASSERT_EQ(guest_pmi.status, status);

	wrmsr(MSR_GLOBAL_CTRL, 0);
	wrmsr(MSR_GLOBAL_STATUS_RESET, status);
	guest_pmi_init();
	guest_loop(GRACE);
	GUEST_ASSERT_EQ(guest_pmi.count, 1);
	guest_pmi.count = 0;
}

static void run_tries(struct kvm_vcpu *vcpu)
{
	struct ucall uc;

	do {
		/* A stale EACCES would turn a failed assertion into a skip. */
		errno = 0;
		vcpu_run(vcpu);
	} while (vcpu->run->exit_reason == KVM_EXIT_IO && vcpu->run->io.port == PEBS_PORT_VMM);

	TEST_ASSERT_EQ(get_ucall(vcpu, &uc), UCALL_DONE);
	kvm_vm_free(vcpu->vm);
}

static void guest_counter(void)
{
	int try;

	wrmsr(MSR_GLOBAL_CTRL, 0);
	wrmsr(MSR_P6_EVNTSEL0, EVENTSEL_BRANCHES | ARCH_PERFMON_EVENTSEL_INT);
	for (try = 0; try < NR_TRIES; try++) {
		wrmsr(MSR_IA32_PERFCTR0, -PERIOD);
		guest_overflow_and_exit(try);
		guest_assert_one_pmi(BIT_ULL(0));
	}
	GUEST_DONE();
}

TEST_F(vpmu, counter)
{
	run_tries(vpmu_fixture_vcpu(guest_counter));
}

static void guest_debug_store(void)
{
	int try;

	for (try = 0; try < NR_TRIES; try++) {
		guest_pebs_init(pebs_store, 0);
		guest_pebs_program(0, EVENTSEL_BRANCHES, PERIOD);
		pebs_store->reload[0] = 0;
		pebs_store->threshold = pebs_store->base + 1;
		guest_assert_msr(MSR_GLOBAL_STATUS, 0);
		guest_overflow_and_exit(try);
		guest_assert_one_pmi(GLOBAL_STATUS_OVF_BUF);
		GUEST_ASSERT_EQ(guest_pebs_format_count(0), 1);
	}
	GUEST_DONE();
}

TEST(debug_store)
{
	pebs_require();
	run_tries(pebs_create(guest_debug_store));
}

static void guest_arch_buffer(void)
{
	int try;

	for (try = 0; try < NR_TRIES; try++) {
		guest_arch_pebs_init(ARCH_PEBS_BUFFER);
		guest_arch_pebs_program(BIT_ULL(0), EVENTSEL_BRANCHES, INT_MAX, 0);
		wrmsr(MSR_IA32_PERFCTR0, -PERIOD);
		wrmsr(MSR_IA32_PEBS_INDEX, PEBS_INDEX_THRESHOLD(16) | PEBS_INDEX_PMI);
		guest_overflow_and_exit(try);
		guest_assert_one_pmi(GLOBAL_STATUS_THRESHOLD);
		GUEST_ASSERT_EQ(guest_pebs_format_count(0), 1);
	}
	GUEST_DONE();
}

TEST(arch_buffer)
{
	TEST_REQUIRE(host_has_guest_arch_pebs());
	run_tries(pebs_create(guest_arch_buffer));
}

static void guest_only_exits(void)
{
	int i;

	guest_pmi_init();
	wrmsr(MSR_GLOBAL_CTRL, BIT_ULL(0));
	wrmsr(MSR_P6_EVNTSEL0, EVENTSEL_BRANCHES | ARCH_PERFMON_EVENTSEL_INT);
	for (i = 0; i < NR_EXITS; i++) {
		guest_cpuids(1);
		guest_loop(GRACE / 4);
	}
	GUEST_ASSERT_EQ(guest_pmi.count, 0);
	GUEST_DONE();
}

/* The host samples KVM, so some of its overflows come just before a VM-Enter. */
TEST_F(vpmu, host)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_INSTRUCTIONS,
		.sample_period = HOST_PERIOD,
		.pinned = 1,
		.exclude_guest = 1,
	};
	struct kvm_vcpu *vcpu = vpmu_fixture_vcpu(guest_only_exits);
	int fd = host_event_open(&attr, 0, -1, -1);
	struct perf_event_mmap_page *ring;
	u64 before, count, samples;

	ring = kvm_mmap((1 + HOST_PAGES) * PAGE_SIZE, PROT_READ, MAP_SHARED, fd);
	ASSERT_EQ(sizeof(before), read(fd, &before, sizeof(before)));
	vpmu_run_to(&vcpu, VPMU_DONE);
	ASSERT_EQ(0, ioctl(fd, PERF_EVENT_IOC_DISABLE, 0));
	ASSERT_EQ(sizeof(count), read(fd, &count, sizeof(count)));

	samples = ring->data_head / sizeof(struct perf_event_header);
	ASSERT_GT(samples, 0);
	ASSERT_GE(samples + 1, (count - before) / HOST_PERIOD);
	kvm_vm_free(vcpu->vm);
}

static void host_set_status(u64 bits)
{
	char path[32];
	int fd;

	snprintf(path, sizeof(path), "/dev/cpu/%d/msr", vpmu_pin());
	fd = open_path_or_exit(path, O_WRONLY);
	TEST_ASSERT_EQ(pwrite(fd, &bits, sizeof(bits), MSR_GLOBAL_STATUS_SET), sizeof(bits));
	close(fd);
}

/* The host can leave a status bit behind, and no PMI follows that. */
TEST(stale_overflow)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_RAW,
		.config = INTEL_ARCH_BRANCHES_RETIRED,
		.exclude_guest = 1,
	};
	struct timespec start;
	int fd, i;

	vpmu_require(4);
	if (host_has_guest_pebs()) {
		host_set_status(GLOBAL_STATUS_OVF_BUF);
		run_tries(pebs_create(guest_debug_store));
	}

	host_event_open(&attr, 0, -1, -1);
	fd = host_event_open(&attr, 0, -1, -1);
	host_set_status(BIT_ULL(this_cpu_property(X86_PROPERTY_PMU_NR_GP_COUNTERS)) - 1);

	clock_gettime(CLOCK_MONOTONIC, &start);
	for (i = 0; i < NR_EXITS; i++)
		ioctl(fd, i & 1 ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
	ASSERT_LT(timespec_to_ns(timespec_elapsed(start)), NR_EXITS * WAIT_NS / 2);
}

int main(int argc, char *argv[])
{
	vpmu_require(2);
	return test_harness_run(argc, argv);
}
