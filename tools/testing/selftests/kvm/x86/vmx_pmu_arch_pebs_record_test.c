// SPDX-License-Identifier: GPL-2.0-only
/* What only architectural PEBS has in its records and its buffer. */
#include "pebs_format.h"
#include "vpmu_harness.h"

#define COUNTER		BIT_ULL(1)
#define FEW_COUNTERS	(BIT_ULL(0) | BIT_ULL(1) | GLOBAL_FIXED(0))
#define SHORT_ROUNDS	(2 * PEBS_PERIOD + PEBS_PERIOD / 4)
#define VALUE_GROUPS	(ARCH_PEBS_CNTR_GP | ARCH_PEBS_CNTR_FIXED)

static int cpu;

static void guest_run(u64 counters, u64 rounds)
{
	guest_pebs_loop(&(struct pebs_loop) { .counters = counters, .rounds = rounds });
}

static void guest_enable_per_counter(void)
{
	guest_arch_pebs_prepare(COUNTER | BIT_ULL(2), 0);
	wrmsr(MSR_V6_CFG_C(2), rdmsr(MSR_V6_CFG_C(2)) & ~ARCH_PEBS_EN);

	guest_run(COUNTER | BIT_ULL(2), PEBS_ROUNDS);
	guest_pebs_format_verify(&(struct pebs_loop) { COUNTER, .done = PEBS_ROUNDS });

	guest_assert_msr(MSR_GLOBAL_STATUS, BIT_ULL(2));
	guest_assert_about(rdmsr(MSR_V6_CTR(2)), PEBS_ROUNDS - PEBS_PERIOD);
	GUEST_DONE();
}

/* A counter without the enable bit overflows as ever. */
TEST(enable_per_counter)
{
	vpmu_finish(pebs_create(guest_enable_per_counter));
}

/* Have the host's records take the values of all of its counters, on this CPU. */
static void snapshot_host_counters(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
		.sample_period = 100003,
		.sample_type = PERF_SAMPLE_READ,
		.read_format = PERF_FORMAT_GROUP,
		.precise_ip = 2,
		.exclude_guest = 1,
	};
	int leader = host_event_open(&attr, -1, cpu, -1), i;

	attr.sample_period = 0;
	attr.precise_ip = 0;
	for (i = 1; i < this_cpu_property(X86_PROPERTY_PMU_NR_GP_COUNTERS); i++)
		host_event_open(&attr, -1, cpu, leader);

	attr.config = PERF_COUNT_HW_INSTRUCTIONS;
	host_event_open(&attr, -1, cpu, leader);
	attr.config = PERF_COUNT_HW_CPU_CYCLES;
	host_event_open(&attr, -1, cpu, leader);
}

#define PARKED_VALUE	0x5eed5eed5eedul

static void guest_counter_values(void)
{
	struct pebs_loop loop = PEBS_LOOP_WITH_EXITS(PEBS_PORT_VMM);
	u64 last = 0, n = 0;

	/* Counter 0 is off, and fixed counter 0 only counts. */
	guest_arch_pebs_prepare(COUNTER, VALUE_GROUPS);
	wrmsr(MSR_V6_CTR(0), PARKED_VALUE);
	wrmsr(MSR_V6_CFG_C(0), ARCH_PEBS_CNTR_ALLOW);
	wrmsr(MSR_V6_CFG_C(FIRST_FIXED), ARCH_PEBS_CNTR_ALLOW);
	wrmsr(MSR_CORE_PERF_FIXED_CTR_CTRL, FIXED_COUNT(0));

	loop.counters = COUNTER | GLOBAL_FIXED(0);
	guest_pebs_loop(&loop);

	for (struct arch_pebs_record r = {}; guest_arch_pebs_next(&r); n++) {
		GUEST_ASSERT_EQ(r.basic->counters, COUNTER);
		GUEST_ASSERT(r.values);
		GUEST_ASSERT_EQ(r.values->counters, BIT_ULL(0) | GLOBAL_FIXED(0));
		GUEST_ASSERT_EQ(r.values->values[0], PARKED_VALUE);
		guest_assert_about(r.values->values[1] - last, PEBS_PERIOD * PEBS_ROUND_INSNS);
		last = r.values->values[1];
	}
	GUEST_ASSERT_EQ(n, PEBS_SAMPLES);
	GUEST_DONE();
}

/* A record has the counters that the guest chose: none that the host did, or that it lacks. */
TEST(counter_values)
{
	int few, i;

	TEST_REQUIRE(!((VALUE_GROUPS | ARCH_PEBS_CNTR_ALLOW) >> 32 &
		       ~this_cpu_property(X86_PROPERTY_PEBS_GROUPS)));
	snapshot_host_counters();

	for (few = 0; few < 2; few++) {
		struct kvm_vcpu *vcpu = pebs_create(guest_counter_values);

		if (few)
			vcpu_limit_counters(vcpu, FEW_COUNTERS);
		for (i = 0; i < PEBS_NR_EXITS; i++)
			pebs_run_to_exit(vcpu);
		vpmu_finish(vcpu);
	}
}

static void guest_threshold_status(void)
{
	struct pebs_loop loop = PEBS_LOOP_WITH_EXITS(PEBS_PORT_KVM);

	/* A threshold does nothing until it is enabled. */
	guest_pmi_init();
	guest_arch_pebs_prepare(COUNTER, 0);
	wrmsr(MSR_IA32_PEBS_INDEX, PEBS_INDEX_THRESHOLD(ARCH_PEBS_BASIC_SIZE));
	loop.counters = COUNTER;
	guest_pebs_loop(&loop);
	guest_pmi_wait(0);
	guest_pebs_format_verify(&loop);

	/* The bit stays until the guest clears it, and the PMI freezes like any other. */
	guest_arch_pebs_prepare(COUNTER, 0);
	wrmsr(MSR_IA32_DEBUGCTLMSR, DEBUGCTLMSR_FREEZE_PERFMON_ON_PMI);
	wrmsr(MSR_IA32_PEBS_INDEX, PEBS_INDEX_THRESHOLD(ARCH_PEBS_BASIC_SIZE) | PEBS_INDEX_PMI);
	guest_run(COUNTER, PEBS_ROUNDS);
	guest_pmi_wait(1);
	GUEST_ASSERT_EQ(guest_pebs_format_count(__builtin_ctzll(COUNTER)), 1);

	guest_disturb(VPMU_MIGRATE_REVERSE);
	guest_assert_msr(MSR_GLOBAL_STATUS, GLOBAL_STATUS_THRESHOLD | GLOBAL_STATUS_CTR_FRZ);
	wrmsr(MSR_GLOBAL_STATUS_RESET, GLOBAL_STATUS_THRESHOLD);
	guest_disturb(VPMU_EXIT);
	guest_assert_msr(MSR_GLOBAL_STATUS, GLOBAL_STATUS_CTR_FRZ);
	GUEST_DONE();
}

TEST(threshold_status)
{
	vpmu_finish(pebs_create(guest_threshold_status));
}

/* KVM emulates the global MSRs for a vCPU that lacks some counters. */
TEST(threshold_status_with_few_counters)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_threshold_status);

	vcpu_limit_counters(vcpu, FEW_COUNTERS);
	vpmu_finish(vcpu);
}

static void guest_full_buffer(void)
{
	u64 *beyond = (u64 *)(ARCH_PEBS_GVA + PAGE_SIZE);

	guest_arch_pebs_prepare(COUNTER, ARCH_PEBS_GPR);
	wrmsr(MSR_IA32_PEBS_BASE, ARCH_PEBS_GPA);
	guest_run(COUNTER, 2 * PEBS_ROUNDS);
	guest_disturb(VPMU_MIGRATE_FORWARD);
	GUEST_ASSERT(rdmsr(MSR_IA32_PEBS_INDEX) & PEBS_INDEX_FULL);

	/* Nor does an offset beyond the end get a record there. */
	wrmsr(MSR_IA32_PEBS_INDEX, PAGE_SIZE);
	guest_run(COUNTER, SHORT_ROUNDS);
	GUEST_ASSERT(!beyond[0] && !beyond[2]);

	guest_pebs_format_start(COUNTER, EVENTSEL_BRANCHES, PEBS_PERIOD, 0);
	guest_pebs_format_run(COUNTER, PEBS_LOOP);
	GUEST_DONE();
}

TEST(full_buffer)
{
	vpmu_finish(pebs_create(guest_full_buffer));
}

int main(int argc, char *argv[])
{
	vpmu_require(6);
	TEST_REQUIRE(host_has_guest_arch_pebs());
	cpu = vpmu_pin();
	return test_harness_run(argc, argv);
}
