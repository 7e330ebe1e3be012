// SPDX-License-Identifier: GPL-2.0-only
/* Test the streamlined Freeze_PerfMon_On_PMI of PerfMon version 4. */
#include "vpmu_harness.h"

#define CTR_FRZ		GLOBAL_STATUS_CTR_FRZ
#define FREEZE_ON_PMI	DEBUGCTLMSR_FREEZE_PERFMON_ON_PMI

/* Counter 0 overflows.  These two show whether counters run. */
#define WITNESSES	(BIT_ULL(1) | GLOBAL_FIXED(0))
#define ALL_ENABLED	(WITNESSES | BIT_ULL(0))
#define NR_INSNS	2000

VPMU_FIXTURE(4);

static void guest_start(u64 debugctl)
{
	guest_pmi_init();
	guest_assert_wrmsr(MSR_IA32_DEBUGCTLMSR, debugctl);
	wrmsr(MSR_P6_EVNTSEL1, EVENTSEL_INSNS);
	wrmsr(MSR_CORE_PERF_FIXED_CTR_CTRL, FIXED_COUNT(0));
	wrmsr(MSR_GLOBAL_CTRL, ALL_ENABLED);
}

static u64 guest_witnesses(void)
{
	return rdmsr(MSR_IA32_PERFCTR1) + rdmsr(MSR_CORE_PERF_FIXED_CTR0);
}

/* Instructions count, or don't, whether the CPU or KVM executes them. */
static void guest_assert_frozen(bool frozen)
{
	u64 before = guest_witnesses();

	guest_loop(NR_INSNS);
	/* Unlike CPUID, this exits to KVM but not to an L1. */
	rdmsr(MSR_IA32_MISC_ENABLE);
	if (frozen)
		GUEST_ASSERT_EQ(guest_witnesses(), before);
	else
		guest_assert_about(guest_witnesses() - before, 2 * NR_INSNS);

	GUEST_ASSERT_EQ(rdmsr(MSR_GLOBAL_STATUS) & CTR_FRZ, frozen ? CTR_FRZ : 0);
	guest_assert_msr(MSR_GLOBAL_CTRL, ALL_ENABLED);
}

static void guest_thaw(void)
{
	guest_assert_frozen(true);
	wrmsr(MSR_GLOBAL_STATUS_RESET, CTR_FRZ | BIT_ULL(0));
	guest_assert_frozen(false);
}

static u64 count_in_handler;

static void guest_note_count(struct ex_regs *regs)
{
	count_in_handler = guest_witnesses();
}

static void guest_pmi_freezes(void)
{
	int i;

	guest_start(FREEZE_ON_PMI);
	guest_pmi.hook = guest_note_count;

	for (i = 0; i < 4; i++) {
		if (i & 1)
			guest_overflow_emulated();
		else
			guest_overflow();

		/* The freeze came before the handler, and left the LBRs alone. */
		GUEST_ASSERT_EQ(guest_pmi.status, CTR_FRZ | BIT_ULL(0));
		GUEST_ASSERT_EQ(guest_witnesses(), count_in_handler);
		guest_assert_msr(MSR_IA32_DEBUGCTLMSR, FREEZE_ON_PMI);
		guest_thaw();
	}
	GUEST_DONE();
}

VPMU_GUEST_TEST(on_pmi, guest_pmi_freezes);

static void guest_needs_both_bits(void)
{
	guest_start(0);
	guest_overflow();
	guest_overflow_emulated();
	guest_assert_frozen(false);

	/* Neither an old overflow nor one that asks for no PMI freezes. */
	guest_assert_wrmsr(MSR_IA32_DEBUGCTLMSR, FREEZE_ON_PMI);
	wrmsr(MSR_GLOBAL_STATUS_RESET, BIT_ULL(0));
	wrmsr(MSR_IA32_PERFCTR0, -100u);
	wrmsr(MSR_P6_EVNTSEL0, EVENTSEL_INSNS);
	guest_loop(NR_INSNS);
	guest_assert_frozen(false);
	guest_assert_msr(MSR_GLOBAL_STATUS, BIT_ULL(0));
	GUEST_DONE();
}

VPMU_GUEST_TEST(only_on_request, guest_needs_both_bits);

static void guest_only_reset_thaws(void)
{
	guest_start(FREEZE_ON_PMI);
	wrmsr(MSR_GLOBAL_STATUS_SET, CTR_FRZ);
	guest_assert_frozen(true);

	wrmsr(MSR_IA32_DEBUGCTLMSR, 0);
	wrmsr(MSR_GLOBAL_CTRL, 0);
	wrmsr(MSR_P6_EVNTSEL1, 0);
	wrmsr(MSR_IA32_PERFCTR1, 42);
	wrmsr(MSR_P6_EVNTSEL1, EVENTSEL_INSNS);
	wrmsr(MSR_GLOBAL_CTRL, ALL_ENABLED);
	wrmsr(MSR_GLOBAL_STATUS_RESET, GLOBAL_STATUS_LBR_FRZ | ALL_ENABLED);
	guest_assert_msr(MSR_IA32_PERFCTR1, 42);
	guest_thaw();

	/* A thaw doesn't start what the guest stopped in the meantime. */
	wrmsr(MSR_GLOBAL_STATUS_SET, CTR_FRZ);
	wrmsr(MSR_GLOBAL_CTRL, 0);
	wrmsr(MSR_IA32_PERFCTR1, 42);
	wrmsr(MSR_GLOBAL_STATUS_RESET, CTR_FRZ);
	guest_loop(NR_INSNS);
	guest_assert_msr(MSR_IA32_PERFCTR1, 42);
	GUEST_DONE();
}

VPMU_GUEST_TEST(only_reset_thaws, guest_only_reset_thaws);

/*
 * The overflow and the freeze are one event, so a guest that clears both bits
 * while the PMI is still on its way must not end up with the freeze alone.
 */
static void guest_early_ack(void)
{
	u32 period;

	guest_start(FREEZE_ON_PMI);
	for (period = 1; period <= 16; period++) {
		u64 count = guest_pmi.count;

		guest_pmi_init();
		wrmsr(MSR_IA32_PERFCTR0, -period);
		wrmsr(MSR_P6_EVNTSEL0, EVENTSEL_INSNS | ARCH_PERFMON_EVENTSEL_INT);
		guest_loop(4);
		wrmsr(MSR_GLOBAL_STATUS_RESET, CTR_FRZ | BIT_ULL(0));
		guest_pmi_wait(count + 1);
		wrmsr(MSR_P6_EVNTSEL0, 0);

		__GUEST_ASSERT(rdmsr(MSR_GLOBAL_STATUS) != CTR_FRZ,
			       "Frozen again after the acknowledgment, period %u", period);
		wrmsr(MSR_GLOBAL_STATUS_RESET, CTR_FRZ | BIT_ULL(0));
	}
	GUEST_DONE();
}

VPMU_GUEST_TEST(early_ack, guest_early_ack);

static void guest_assert_survives(enum vpmu_disturbance how)
{
	u64 before;

	guest_overflow();
	before = guest_witnesses();
	guest_disturb(how);
	GUEST_ASSERT_EQ(guest_witnesses(), before);
	guest_assert_msr(MSR_IA32_DEBUGCTLMSR, FREEZE_ON_PMI);
	guest_thaw();
}

static void guest_survives(void)
{
	enum vpmu_disturbance how;

	guest_start(FREEZE_ON_PMI);
	for (how = 0; how < VPMU_MIGRATE_NESTED_FIRST; how++)
		guest_assert_survives(how);
	guest_assert_survives(VPMU_INIT);
	GUEST_DONE();
}

VPMU_GUEST_TEST(survives, guest_survives);

static void l2_freezes(void)
{
	guest_thaw();
	vmcall();

	guest_assert_frozen(false);
	guest_assert_survives(VPMU_MIGRATE_REVERSE);
	guest_assert_survives(VPMU_MIGRATE_NESTED_FIRST);
	guest_overflow();
	vmcall();
}

static void l1_freezes(void)
{
	guest_start(FREEZE_ON_PMI);
	guest_l2_init(l2_freezes);
	vmwrite(GUEST_IA32_DEBUGCTL, FREEZE_ON_PMI);

	/* The freeze belongs to the CPU, and so crosses VM-Enter and VM-Exit. */
	guest_overflow();
	guest_l2_run();
	guest_assert_frozen(false);
	guest_l2_run();
	guest_thaw();

	/* The VM-Exit cleared L1's DEBUGCTL. */
	guest_overflow();
	guest_assert_frozen(false);
	GUEST_DONE();
}

VPMU_NESTED_TEST(nested, l1_freezes);

static void guest_obeys_vmm(void)
{
	guest_start(FREEZE_ON_PMI);
	GUEST_SYNC(0);
	guest_assert_frozen(true);
	GUEST_SYNC(1);
	guest_assert_frozen(false);
	GUEST_DONE();
}

TEST_F(vpmu, by_vmm)
{
	struct kvm_vcpu *vcpu = vpmu_fixture_vcpu(guest_obeys_vmm);

	vpmu_run_to(&vcpu, 0);
	vcpu_set_msr(vcpu, MSR_GLOBAL_STATUS, CTR_FRZ);
	vpmu_run_to(&vcpu, 1);
	vcpu_assert_msr(vcpu, MSR_GLOBAL_CTRL, ALL_ENABLED);
	vcpu_set_msr(vcpu, MSR_GLOBAL_STATUS, 0);
	vpmu_finish(vcpu);
}

static void guest_stays_frozen(void)
{
	guest_start(FREEZE_ON_PMI);
	guest_overflow();
	GUEST_SYNC(0);
	guest_thaw();
	GUEST_DONE();
}

TEST_F(vpmu, spares_host)
{
	struct kvm_vcpu *vcpu = vpmu_fixture_vcpu(guest_stays_frozen);
	struct perf_event_attr attr = {
		.type = PERF_TYPE_RAW,
		.config = INTEL_ARCH_BRANCHES_RETIRED,
		.exclude_guest = 1,
		.exclude_kernel = 1,
	};
	int fd = host_event_open(&attr, 0, -1, -1);
	u64 before, after;

	vpmu_run_to(&vcpu, 0);
	TEST_ASSERT_EQ(read(fd, &before, sizeof(before)), sizeof(before));
	guest_loop(NR_INSNS);
	TEST_ASSERT_EQ(read(fd, &after, sizeof(after)), sizeof(after));
	TEST_ASSERT(after - before >= NR_INSNS, "The host counted %lu branches", after - before);
	vpmu_finish(vcpu);
}

TEST_HARNESS_MAIN
