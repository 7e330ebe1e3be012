// SPDX-License-Identifier: GPL-2.0-only
/* Test that GLOBAL_CTRL and the PMU's intercepts hold across nested transitions. */
#include "vpmu_harness.h"

#define NR_INSNS	2000

VPMU_FIXTURE(2);

/* The counters that run are those in @ctrl, and GLOBAL_CTRL says so. */
static void guest_assert_ctrl(u64 ctrl)
{
	int i;

	for (i = 0; i < 2; i++) {
		u64 before = rdmsr(MSR_IA32_PERFCTR0 + i);

		guest_loop(NR_INSNS);
		guest_assert_about(rdmsr(MSR_IA32_PERFCTR0 + i) - before,
				   ctrl & BIT_ULL(i) ? NR_INSNS : 0);
	}
	guest_assert_msr(MSR_GLOBAL_CTRL, ctrl);
}

static void guest_start(void *l2_code)
{
	wrmsr(MSR_P6_EVNTSEL0, EVENTSEL_INSNS);
	wrmsr(MSR_P6_EVNTSEL1, EVENTSEL_INSNS);
	wrmsr(MSR_GLOBAL_CTRL, 1);
	guest_l2_init(l2_code);
}

static void l2_shares(void)
{
	guest_assert_ctrl(1);
	wrmsr(MSR_GLOBAL_CTRL, 2);
	vmcall();

	guest_assert_ctrl(3);
	vmcall();
}

static void l1_shares(void)
{
	guest_start(l2_shares);
	guest_l2_run();
	guest_assert_ctrl(2);
	wrmsr(MSR_GLOBAL_CTRL, 3);
	guest_l2_run();
	guest_assert_ctrl(3);
	GUEST_DONE();
}

/* Without the VMCS's load controls, L1 and L2 have one GLOBAL_CTRL. */
VPMU_NESTED_TEST(shared_global_ctrl, l1_shares);

static void guest_start_switching(void *l2_code)
{
	guest_start(l2_code);
	guest_vmcs_change(VM_ENTRY_CONTROLS, VM_ENTRY_LOAD_IA32_PERF_GLOBAL_CTRL, 0);
	guest_vmcs_change(VM_EXIT_CONTROLS, VM_EXIT_LOAD_IA32_PERF_GLOBAL_CTRL, 0);
	vmwrite(GUEST_IA32_PERF_GLOBAL_CTRL, 2);
	vmwrite(HOST_IA32_PERF_GLOBAL_CTRL, 1);
}

static enum vpmu_disturbance in_l2;

static void l2_switches(void)
{
	for (;;) {
		guest_assert_ctrl(2);
		guest_disturb(READ_ONCE(in_l2));
		guest_assert_ctrl(2);
		vmcall();
	}
}

static void guest_assert_switch(enum vpmu_disturbance how)
{
	WRITE_ONCE(in_l2, how);
	guest_l2_run();
	guest_assert_ctrl(1);
}

static void l1_switches(void)
{
	guest_start_switching(l2_switches);
	guest_assert_switch(VPMU_EXIT);
	guest_assert_switch(VPMU_EXIT);
	GUEST_DONE();
}

VPMU_NESTED_TEST(switched_global_ctrl, l1_switches);

static void l1_migrates(void)
{
	guest_start_switching(l2_switches);
	guest_assert_switch(VPMU_MIGRATE_FORWARD);
	guest_assert_switch(VPMU_MIGRATE_NESTED_FIRST);
	GUEST_DONE();
}

/* The new vCPU first runs with L2 active, yet KVM must set up L1's VMCS too. */
VPMU_NESTED_TEST(l1_counts_after_migration, l1_migrates);

static void l2_reads_pmc(void)
{
	u64 val;

	guest_disturb(VPMU_MIGRATE_FORWARD);
	rdpmc_safe(0, &val);
	vmcall();
}

static void l1_intercepts_rdpmc(void)
{
	guest_start(l2_reads_pmc);
	guest_vmcs_change(CPU_BASED_VM_EXEC_CONTROL, CPU_BASED_RDPMC_EXITING, 0);
	GUEST_ASSERT(!vmlaunch());
	GUEST_ASSERT_EQ(vmreadz(VM_EXIT_REASON), EXIT_REASON_RDPMC);
	GUEST_DONE();
}

VPMU_NESTED_TEST(rdpmc_exits_after_migration, l1_intercepts_rdpmc);

TEST_HARNESS_MAIN
