// SPDX-License-Identifier: GPL-2.0-only
/* Which values the PEBS MSRs take, and for how long they keep them. */
#include "kselftest_harness.h"
#include "pebs_format.h"

static struct pebs_msrs msrs;

static void list_msrs(struct kvm_vcpu *vcpu, u64 counters)
{
	msrs.nr = 0;
	pebs_format->list_msrs(vcpu, counters, &msrs);
	sync_global_to_guest(vcpu->vm, msrs);
}

static void guest_reserved_bits(u64 counters)
{
	u64 bit, last;
	u32 i;

	if (pebs_is_architectural()) {
		for_each_counter(i, PROBED_COUNTERS & ~counters)
			guest_assert_msr_faults(MSR_V6_CFG_C(i), 1);
		guest_assert_msr_absent(MSR_IA32_PEBS_ENABLE);
		guest_assert_msr_faults(MSR_PEBS_DATA_CFG, 1);
	}

	/* With the PMU in hardware, but nothing running. */
	wrmsr(MSR_GLOBAL_CTRL, 0);
	wrmsr(MSR_P6_EVNTSEL0, EVENTSEL_INSNS);

	for (i = 0; i < msrs.nr; i++) {
		for (bit = 1, last = 0; bit; bit <<= 1) {
			guest_assert_wrmsr_vector(msrs.at[i].index, bit,
						  bit & msrs.at[i].valid ? 0 : GP_VECTOR);
			last = bit & msrs.at[i].valid ?: last;
			guest_assert_msr(msrs.at[i].index, last);
		}
		guest_assert_wrmsr(msrs.at[i].index, msrs.at[i].valid);
	}

	/* All that's valid must also be safe to load into hardware. */
	wrmsr(MSR_GLOBAL_CTRL, counters & BIT_ULL(0));
	guest_disturb(VPMU_EXIT);
	for (i = 0; i < msrs.nr; i++)
		guest_assert_msr(msrs.at[i].index, msrs.at[i].valid);
	GUEST_DONE();
}

/* @counters are those that should have PEBS. */
static void test_reserved_bits(struct kvm_vcpu *vcpu, u64 counters)
{
	u64 bit;
	u32 i;

	list_msrs(vcpu, counters);
	for (i = 0; i < msrs.nr; i++) {
		for (bit = 1; bit; bit <<= 1) {
			if (bit & msrs.at[i].valid)
				vcpu_set_msr(vcpu, msrs.at[i].index, bit);
			else
				vcpu_assert_msr_refused(vcpu, msrs.at[i].index, bit);
		}
		vcpu_set_msr(vcpu, msrs.at[i].index, 0);
	}

	for_each_counter(i, pebs_is_architectural() ? PROBED_COUNTERS & ~counters : 0)
		TEST_ASSERT_EQ(_vcpu_set_msr(vcpu, MSR_V6_CFG_C(i), ARCH_PEBS_EN), 0);

	vcpu_args_set(vcpu, 1, counters);
	vpmu_finish(vcpu);
}

TEST(reserved_bits)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_reserved_bits);

	/* The VMM claims all, and gets what KVM has. */
	if (pebs_is_architectural()) {
		vcpu_set_cpuid_property(vcpu, X86_PROPERTY_PEBS_GROUPS, ~0);
		vcpu_set_cpuid_property(vcpu, X86_PROPERTY_PEBS_GP_MASK, ~0);
		vcpu_set_cpuid_property(vcpu, X86_PROPERTY_PEBS_FIXED_MASK, ~0);
	}
	test_reserved_bits(vcpu, pebs_format->counters());
}

/* The vCPU has fewer counters than the host, whose others are reserved too. */
TEST(reserved_by_vmm)
{
	u64 counters = GENMASK_ULL(2, 0) | GLOBAL_FIXED(0) | GLOBAL_FIXED(1);
	struct kvm_vcpu *vcpu = pebs_create(guest_reserved_bits);

	pebs_format->limit_counters(vcpu, counters);

	/* Counter 1 has no PEBS, and counter 3 has PEBS but doesn't exist. */
	if (pebs_is_architectural()) {
		counters &= ~BIT_ULL(1);
		vcpu_set_cpuid_property(vcpu, X86_PROPERTY_PEBS_GP_MASK, (u32)counters | BIT(3));
		vcpu_set_cpuid_property(vcpu, X86_PROPERTY_PEBS_GROUPS, ARCH_PEBS_GPR >> 32);
		vcpu_set_cpuid_property(vcpu, X86_PROPERTY_MAX_PHY_ADDR, 36);
	}
	test_reserved_bits(vcpu, counters);
}

/* Different for each MSR and each round, and with about half of its valid bits. */
static u64 pattern(u32 i, u32 how)
{
	return (0x9e3779b97f4a7c15ull * (ARRAY_SIZE(msrs.at) * how + i + 1)) & msrs.at[i].valid;
}

static void guest_keeps_state(bool loaded)
{
	u32 how, i;

	guest_pmi_init();
	wrmsr(MSR_GLOBAL_CTRL, 0);
	wrmsr(MSR_P6_EVNTSEL0, loaded ? EVENTSEL_INSNS : 0);
	wrmsr(MSR_GLOBAL_STATUS_SET, pebs_format->threshold);

	for (how = 0; how <= VPMU_INIT; how++) {
		if (how == NR_VPMU_DISTURBANCES)
			continue;

		for (i = 0; i < msrs.nr; i++)
			wrmsr(msrs.at[i].index, pattern(i, how));
		guest_disturb(how);
		for (i = 0; i < msrs.nr; i++)
			guest_assert_msr(msrs.at[i].index, pattern(i, how));
		guest_assert_msr(MSR_GLOBAL_STATUS, pebs_format->threshold);
	}
	GUEST_DONE();
}

/* Both while KVM has the PMU in hardware, and while no counter gives it a reason to. */
TEST(state_survives)
{
	for (int loaded = 0; loaded < 2; loaded++) {
		struct kvm_vcpu *vcpu = pebs_create(guest_keeps_state);

		list_msrs(vcpu, pebs_format->counters());
		vcpu_args_set(vcpu, 1, loaded);
		vpmu_finish(vcpu);
	}
}

/* A vCPU that loses PEBS must not keep values that nobody can see or clear. */
TEST(refresh_clears_msrs)
{
	struct kvm_vcpu *vcpu = pebs_create(NULL);
	u32 i;

	list_msrs(vcpu, pebs_format->counters());
	for (i = 0; i < msrs.nr; i++)
		vcpu_set_msr(vcpu, msrs.at[i].index, msrs.at[i].valid);

	vcpu_set_msr(vcpu, MSR_IA32_PERF_CAPABILITIES, kvm_perf_caps() & ~PERF_CAP_PEBS_MASK);
	vcpu_set_msr(vcpu, MSR_IA32_PERF_CAPABILITIES, kvm_perf_caps());

	for (i = 0; i < msrs.nr; i++)
		vcpu_assert_msr(vcpu, msrs.at[i].index, 0);
	kvm_vm_free(vcpu->vm);
}

int main(int argc, char *argv[])
{
	pebs_format_require();
	return test_harness_run(argc, argv);
}
