// SPDX-License-Identifier: GPL-2.0-only
/* When KVM offers PEBS with a debug store, and what only that format has. */
#include "kselftest_harness.h"
#include "pebs_format.h"

#define NO_BTS		MSR_IA32_MISC_ENABLE_BTS_UNAVAIL
#define NO_PEBS		MSR_IA32_MISC_ENABLE_PEBS_UNAVAIL

static const u32 pebs_msrs[] = { MSR_IA32_PEBS_ENABLE, MSR_IA32_DS_AREA, MSR_PEBS_DATA_CFG };

static void hide_pebs(struct kvm_vcpu *vcpu)
{
	vcpu_set_msr(vcpu, MSR_IA32_PERF_CAPABILITIES, kvm_perf_caps() & ~PERF_CAP_PEBS_MASK);
}

static void guest_no_pebs(void)
{
	guest_assert_msr_absent(MSR_IA32_PEBS_ENABLE);
	guest_assert_rdmsr_gp(MSR_PEBS_DATA_CFG);
	guest_assert_wrmsr_gp(MSR_PEBS_DATA_CFG, PEBS_GPRS);
	guest_assert_wrmsr_gp(MSR_P6_EVNTSEL0, EVENTSEL_ADAPTIVE);
	guest_assert_wrmsr_gp(MSR_CORE_PERF_FIXED_CTR_CTRL, FIXED_ADAPTIVE(0));
	GUEST_DONE();
}

/* If, and only if, the CPU has EPT-friendly PEBS with a debug store, and EPT is on. */
TEST(offered)
{
	u64 host = host_read_msr(0, MSR_IA32_PERF_CAPABILITIES) & PERF_CAP_PEBS_MASK;
	bool wanted = host_has_guest_pebs();
	struct kvm_vcpu *vcpu;

	TEST_ASSERT_EQ(kvm_cpu_has(X86_FEATURE_DS), wanted);
	TEST_ASSERT_EQ(kvm_cpu_has(X86_FEATURE_DTES64), wanted);

	/* The highest format has no debug store, and isn't this test's business. */
	if (PEBS_FORMAT(host & kvm_perf_caps()) == PEBS_FORMAT(~0))
		return;

	TEST_ASSERT_EQ(PEBS_FORMAT(kvm_perf_caps()), wanted ? PEBS_FORMAT(host) : 0);
	if (wanted)
		return;

	/* The VMM can't insist. */
	vcpu = vpmu_create(guest_no_pebs);
	vcpu_set_cpuid_feature(vcpu, X86_FEATURE_DS);
	vcpu_set_cpuid_feature(vcpu, X86_FEATURE_DTES64);
	if (host)
		vcpu_assert_msr_refused(vcpu, MSR_IA32_PERF_CAPABILITIES, kvm_perf_caps() | host);
	vpmu_finish(vcpu);
}

TEST(adaptive_offered)
{
	int i;

	pebs_require();
	TEST_ASSERT_EQ(kvm_perf_caps() & PERF_CAP_PEBS_MASK,
		       host_read_msr(0, MSR_IA32_PERF_CAPABILITIES) & PERF_CAP_PEBS_MASK);

	for (i = 0; i < ARRAY_SIZE(pebs_msrs); i++)
		TEST_ASSERT(kvm_msr_is_in_save_restore_list(pebs_msrs[i]),
			    "MSR 0x%x isn't listed", pebs_msrs[i]);
}

TEST(hidden)
{
	struct kvm_vcpu *vcpu;

	pebs_require();
	vcpu = pebs_create(guest_no_pebs);
	hide_pebs(vcpu);

	vcpu_assert_msr_refused(vcpu, MSR_IA32_PEBS_ENABLE, 1);
	vcpu_assert_msr_refused(vcpu, MSR_PEBS_DATA_CFG, PEBS_GPRS);
	vcpu_set_msr(vcpu, MSR_IA32_PEBS_ENABLE, 0);
	vcpu_set_msr(vcpu, MSR_PEBS_DATA_CFG, 0);
	vpmu_finish(vcpu);
}

static void guest_valid_values(void)
{
	guest_assert_wrmsr(MSR_IA32_DS_AREA, -PAGE_SIZE);
	guest_assert_wrmsr_gp(MSR_IA32_DS_AREA, NONCANONICAL);
	guest_assert_msr(MSR_IA32_DS_AREA, -PAGE_SIZE);

	guest_assert_wrmsr(MSR_CORE_PERF_FIXED_CTR_CTRL, FIXED_ADAPTIVE(1));
	guest_assert_wrmsr_gp(MSR_CORE_PERF_FIXED_CTR_CTRL, FIXED_ADAPTIVE(2));

	/* They must also be safe to load into hardware. */
	guest_assert_wrmsr(MSR_IA32_PEBS_ENABLE, BIT_ULL(0) | GLOBAL_FIXED(1));
	guest_assert_wrmsr(MSR_P6_EVNTSEL0, EVENTSEL_BRANCHES | EVENTSEL_ADAPTIVE);
	guest_disturb(VPMU_EXIT);
	GUEST_DONE();
}

/* Any canonical address, and the adaptive bit of each counter that the vCPU has. */
TEST(valid_values)
{
	struct kvm_vcpu *vcpu;

	pebs_require();
	vcpu = pebs_create(guest_valid_values);
	vcpu_set_cpuid_property(vcpu, X86_PROPERTY_PMU_NR_FIXED_COUNTERS, 2);
	vcpu_set_cpuid_property(vcpu, X86_PROPERTY_PMU_FIXED_COUNTERS_BITMASK, 0);
	vcpu_assert_msr_refused(vcpu, MSR_IA32_DS_AREA, NONCANONICAL);
	vpmu_finish(vcpu);
}

static void guest_adaptive_bit(void)
{
	/* A record has groups only if both its counter and PEBS_DATA_CFG ask. */
	for (int adaptive = 0; adaptive < 2; adaptive++) {
		guest_pebs_init(pebs_store, adaptive ? 0 : PEBS_GPRS);
		guest_pebs_program(0, EVENTSEL_BRANCHES | (adaptive ? EVENTSEL_ADAPTIVE : 0),
				   PEBS_PERIOD);
		guest_pebs_loop(&(struct pebs_loop) { BIT_ULL(0), .rounds = PEBS_ROUNDS });

		GUEST_ASSERT_EQ(guest_pebs_format_count(0), PEBS_SAMPLES);
		for (struct pebs_sample s = {}; pebs_format->guest_next(&s);)
			GUEST_ASSERT_EQ(s.groups, 0);
	}
	GUEST_DONE();
}

TEST(adaptive_bit)
{
	pebs_require();
	vpmu_finish(pebs_create(guest_adaptive_bit));
}

static void guest_no_debug_store(void)
{
	guest_pebs_init(pebs_store, 0);
	guest_pebs_program(0, EVENTSEL_BRANCHES, PEBS_PERIOD);
	GUEST_SYNC(0);

	/* Nothing is mapped at address zero, so a record would fault. */
	guest_pebs_loop(&(struct pebs_loop) { BIT_ULL(0), .rounds = PEBS_ROUNDS });

	guest_pebs_format_start(BIT_ULL(0), EVENTSEL_BRANCHES, PEBS_PERIOD, 0);
	guest_pebs_format_run(BIT_ULL(0), PEBS_LOOP);
	GUEST_DONE();
}

/* What is left of a guest whose VMM doesn't migrate IA32_DS_AREA. */
TEST(no_debug_store)
{
	struct kvm_vcpu *vcpu;

	pebs_require();
	vcpu = pebs_create(guest_no_debug_store);
	vpmu_run_to(&vcpu, 0);
	vcpu_set_msr(vcpu, MSR_IA32_DS_AREA, 0);
	vpmu_run_to(&vcpu, VPMU_DONE);
	ASSERT_GT(vcpu_get_stat(vcpu, pmu_counter_lost), 0);
	kvm_vm_free(vcpu->vm);
}

static void guest_plain_overflow(void)
{
	guest_overflow();
	GUEST_ASSERT_EQ(guest_pmi.status, BIT_ULL(0));
	GUEST_DONE();
}

/* A vCPU that loses PEBS must not keep a PEBS_ENABLE that nobody can see or clear. */
TEST(refresh_disables_pebs)
{
	struct kvm_vcpu *vcpu;

	pebs_require();
	vcpu = pebs_create(guest_plain_overflow);
	vcpu_set_msr(vcpu, MSR_IA32_PEBS_ENABLE, 1);
	hide_pebs(vcpu);
	vpmu_finish(vcpu);
}

static void guest_misc_enable(u64 unavailable)
{
	u64 val = rdmsr(MSR_IA32_MISC_ENABLE);

	GUEST_ASSERT_EQ(val & (NO_BTS | NO_PEBS), unavailable);

	/* What was read can be written, as for turning another bit on or off. */
	val ^= MSR_IA32_MISC_ENABLE_FAST_STRING;
	guest_assert_wrmsr(MSR_IA32_MISC_ENABLE, val);
	guest_assert_msr(MSR_IA32_MISC_ENABLE, val);

	/* The two bits are read-only, whether or not a write faults. */
	wrmsr_safe(MSR_IA32_MISC_ENABLE, val ^ NO_BTS);
	guest_assert_msr(MSR_IA32_MISC_ENABLE, val);
	wrmsr_safe(MSR_IA32_MISC_ENABLE, val ^ NO_PEBS);
	guest_assert_msr(MSR_IA32_MISC_ENABLE, val);
	GUEST_DONE();
}

/* QEMU clears both bits, which would promise a guest with DS what KVM lacks. */
TEST(misc_enable)
{
	int has_pebs;

	pebs_require();
	for (has_pebs = 0; has_pebs < 2; has_pebs++) {
		struct kvm_vcpu *vcpu = pebs_create(guest_misc_enable);

		if (!has_pebs)
			hide_pebs(vcpu);

		vcpu_set_msr(vcpu, MSR_IA32_MISC_ENABLE, MSR_IA32_MISC_ENABLE_FAST_STRING);
		vcpu_args_set(vcpu, 1, has_pebs ? NO_BTS : NO_BTS | NO_PEBS);
		vpmu_run_to(&vcpu, VPMU_DONE);
		vcpu_assert_msr(vcpu, MSR_IA32_MISC_ENABLE, 0);
		kvm_vm_free(vcpu->vm);
	}
}

int main(int argc, char *argv[])
{
	vpmu_require(2);
	return test_harness_run(argc, argv);
}
