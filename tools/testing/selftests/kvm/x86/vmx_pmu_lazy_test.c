// SPDX-License-Identifier: GPL-2.0-only
/*
 * Test that a guest can't tell when KVM puts off work: when it leaves an unused
 * PMU out of hardware, or keeps the event of a stopped counter running.
 */
#include "apic.h"
#include "vpmu_harness.h"

#define NR_BRANCHES	10000
#define BRANCHES	EVENTSEL_COUNT(INTEL_ARCH_BRANCHES_RETIRED)
#define MAX_COUNTERS	8

static int nr_counters(void)
{
	static int nr;

	if (!nr)
		nr = min_t(int, this_cpu_property(X86_PROPERTY_PMU_NR_GP_COUNTERS), MAX_COUNTERS);
	return nr;
}

static u64 guest_read_counter(int i)
{
	u64 value;

	GUEST_ASSERT(!rdpmc_safe(i, &value));
	return value;
}

/* Count this thread's branches, which only general purpose counters can do. */
static int host_count_branches(bool pinned)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_RAW,
		.config = INTEL_ARCH_BRANCHES_RETIRED,
		.pinned = pinned,
		.exclude_guest = 1,
	};
	int cpu = vpmu_pin();

	return host_event_open(&attr, pinned ? -1 : 0, pinned ? cpu : -1, -1);
}

static u64 host_read(int fd)
{
	u64 count;

	TEST_ASSERT_EQ(read(fd, &count, sizeof(count)), sizeof(count));
	return count;
}

static void guest_dirty_counters(void)
{
	int i;

	for (;;) {
		for (i = 0; i < nr_counters(); i++)
			wrmsr(MSR_P6_EVNTSEL0 + i, BRANCHES);
		guest_loop(NR_BRANCHES);
		GUEST_SYNC(0);
	}
}

static void guest_assert_counters(u64 value)
{
	int i;

	/* Let the host and another guest have all counters. */
	GUEST_SYNC(0);

	for (i = 0; i < nr_counters(); i++) {
		GUEST_ASSERT_EQ(guest_read_counter(i), value);
		guest_assert_msr(MSR_IA32_PERFCTR0 + i, value);
	}
	guest_assert_msr(MSR_GLOBAL_STATUS, 0);
}

static void guest_comes_and_goes(void)
{
	int i, round;

	guest_pmi_init();
	guest_assert_counters(0);

	for (round = 1; round <= 2; round++) {
		for (i = 0; i < nr_counters(); i++)
			wrmsr(MSR_IA32_PERFCTR0 + i, round);
		guest_assert_counters(round);

		wrmsr(MSR_CORE_PERF_FIXED_CTR0, 0);
		wrmsr(MSR_CORE_PERF_FIXED_CTR_CTRL, FIXED_COUNT(0));
		wrmsr(MSR_GLOBAL_CTRL, GLOBAL_FIXED(0));
		guest_loop(NR_BRANCHES);
		guest_assert_about(rdmsr(MSR_CORE_PERF_FIXED_CTR0), NR_BRANCHES);
		guest_assert_counters(round);

		wrmsr(MSR_CORE_PERF_FIXED_CTR_CTRL, 0);
		guest_disturb(VPMU_PREEMPT);
		guest_assert_counters(round);
	}
	GUEST_DONE();
}

static void l1_comes_and_goes(void)
{
	/* L2 can't execute CPUID, which would exit to L1. */
	GUEST_ASSERT(nr_counters());
	guest_l2_init(guest_comes_and_goes);
	guest_l2_run();
}

static void run_beside_other_users(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu *other = vpmu_create(guest_dirty_counters);
	int i, fds[MAX_COUNTERS];

	while (vpmu_run(&vcpu) != VPMU_DONE) {
		vpmu_run_to(&other, 0);
		for (i = 0; i < nr_counters(); i++)
			fds[i] = host_count_branches(false);
		for (i = 0; i < nr_counters(); i++)
			close(fds[i]);
	}
	kvm_vm_free(other->vm);
	kvm_vm_free(vcpu->vm);
}

TEST(first_read)
{
	run_beside_other_users(vpmu_create(guest_comes_and_goes));
}

TEST(first_read_in_l2)
{
	struct kvm_vcpu *vcpu = vpmu_create(l1_comes_and_goes);

	vpmu_enable_nested(vcpu);
	run_beside_other_users(vcpu);
}

static void guest_stops_one(void)
{
	u64 stopped;

	wrmsr(MSR_P6_EVNTSEL0, BRANCHES);
	wrmsr(MSR_P6_EVNTSEL0 + 1, BRANCHES);
	wrmsr(MSR_GLOBAL_CTRL, BIT_ULL(0) | BIT_ULL(1));
	guest_loop(NR_BRANCHES);

	wrmsr(MSR_GLOBAL_CTRL, BIT_ULL(1));
	stopped = guest_read_counter(0);
	guest_loop(NR_BRANCHES);
	GUEST_ASSERT_EQ(guest_read_counter(0), stopped);
	guest_assert_about(guest_read_counter(1), 2 * NR_BRANCHES);

	wrmsr(MSR_GLOBAL_CTRL, BIT_ULL(0));
	guest_loop(NR_BRANCHES);
	guest_assert_about(guest_read_counter(0), 2 * NR_BRANCHES);
	guest_assert_about(guest_read_counter(1), 2 * NR_BRANCHES);
	GUEST_DONE();
}

/* The host's event pushes the guest's onto counters with other numbers. */
TEST(stopped_counter_stands)
{
	int fd = host_count_branches(true);

	vpmu_finish(vpmu_create(guest_stops_one));
	close(fd);
}

static void guest_writes_running(void)
{
	guest_pmi_init();
	wrmsr(MSR_P6_EVNTSEL0, BRANCHES | ARCH_PERFMON_EVENTSEL_INT);
	guest_loop(4 * NR_BRANCHES);

	wrmsr(MSR_IA32_PERFCTR0, -NR_BRANCHES);
	guest_loop(NR_BRANCHES / 2);
	guest_assert_msr(MSR_GLOBAL_STATUS, 0);
	guest_loop(NR_BRANCHES);
	GUEST_ASSERT_EQ(READ_ONCE(guest_pmi.count), 1);
	guest_assert_msr(MSR_GLOBAL_STATUS, BIT_ULL(0));

	/* The PMI has masked itself, and the next one must wait for this write. */
	wrmsr(MSR_IA32_PERFCTR0, -NR_BRANCHES);
	x2apic_write_reg(APIC_LVTPC, APIC_DM_NMI);
	guest_loop(2 * NR_BRANCHES);
	GUEST_ASSERT_EQ(READ_ONCE(guest_pmi.count), 2);

	wrmsr(MSR_IA32_PERFCTR0, -NR_BRANCHES);
	x2apic_write_reg(APIC_LVTPC, APIC_DM_NMI);
	x2apic_write_reg(APIC_LVTPC, APIC_DM_NMI | APIC_LVT_MASKED);
	guest_loop(2 * NR_BRANCHES);
	GUEST_ASSERT_EQ(READ_ONCE(guest_pmi.count), 2);
	GUEST_DONE();
}

TEST(overflow_after_write)
{
	vpmu_finish(vpmu_create(guest_writes_running));
}

static void guest_stops_all(void)
{
	int i;

	guest_pmi_init();
	for (i = 0; i < nr_counters(); i++)
		wrmsr(MSR_P6_EVNTSEL0 + i, BRANCHES);
	wrmsr(MSR_GLOBAL_CTRL, 0);
	guest_disturb(VPMU_HALT);
	GUEST_DONE();
}

TEST(stopped_counters_return_to_host)
{
	struct kvm_vcpu *vcpu = vpmu_create(guest_stops_all);
	int fd;

	vpmu_run_to(&vcpu, VPMU_DONE);
	fd = host_count_branches(false);
	TEST_ASSERT(host_read(fd), "The host's event got no counter");
	close(fd);
	kvm_vm_free(vcpu->vm);
}

static void guest_stops_and_waits(void)
{
	u64 stopped;

	wrmsr(MSR_P6_EVNTSEL0, BRANCHES);
	guest_loop(NR_BRANCHES);
	wrmsr(MSR_GLOBAL_CTRL, 0);
	stopped = guest_read_counter(0);
	GUEST_SYNC(0);
	GUEST_ASSERT_EQ(guest_read_counter(0), stopped);
	GUEST_DONE();
}

TEST(stopped_counter_ignores_other_vcpu)
{
	struct kvm_vcpu *vcpu = vpmu_create(guest_stops_and_waits);

	vpmu_run_to(&vcpu, 0);
	vpmu_finish(vpmu_create(guest_stops_one));
	vpmu_finish(vcpu);
}

int main(int argc, char *argv[])
{
	vpmu_require(2);
	return test_harness_run(argc, argv);
}
