// SPDX-License-Identifier: GPL-2.0-only
/* Instruction-based sampling in a guest, and beside the host's use of it. */
#include "svm_pmu.h"
#include "vpmu_harness.h"

#define X86_FEATURE_VNMI	KVM_X86_CPU_FEATURE(0x8000000A, 0, EDX, 25)

#define PERIOD			8192
#define NR_SAMPLES		200
#define DATA3_LOAD		BIT_ULL(0)
#define DATA3_HAS_LINEAR	BIT_ULL(17)
#define DATA3_HAS_PHYSICAL	BIT_ULL(18)
#define FETCH_HAS_PHYSICAL	BIT_ULL(52)

static void guest_check_msrs(void)
{
	guest_assert_msr(MSR_AMD64_IBSCTL, 0x100);
	guest_assert_rdmsr_gp(MSR_AMD64_IBSOPDATA4);

	wrmsr(MSR_AMD64_IBSOPRIP, 0x1234);
	guest_assert_msr(MSR_AMD64_IBSOPRIP, 0x1234);

	wrmsr(MSR_AMD64_IBSDCPHYSAD, 0x1000);
	wrmsr(MSR_AMD64_IBSOPDATA3, DATA3_HAS_PHYSICAL | DATA3_LOAD);
	guest_assert_msr(MSR_AMD64_IBSDCPHYSAD, 0);
	guest_assert_msr(MSR_AMD64_IBSFETCHPHYSAD, 0);
	guest_assert_msr(MSR_AMD64_IBSOPDATA3, DATA3_LOAD);
}

static void guest_msrs(void)
{
	guest_pmi_init();
	GUEST_ASSERT(x2apic_read_reg(APIC_LVR) & BIT(31));
	GUEST_ASSERT_EQ(x2apic_read_reg(APIC_EXT_FEATURES), BIT(16));
	guest_assert_msr(MSR_EXT_LVT, APIC_LVT_MASKED);
	guest_assert_rdmsr_gp(MSR_EXT_LVT + 1);

	/* First as KVM emulates them, and then in hardware, with the longest period. */
	guest_check_msrs();
	wrmsr(MSR_EXT_LVT, APIC_DM_NMI);
	wrmsr(MSR_AMD64_IBSFETCHCTL, IBS_FETCH_EN | 0xffff);
	guest_check_msrs();

	x2apic_write_reg(APIC_SPIV, 0xff);
	guest_assert_msr(MSR_EXT_LVT, APIC_DM_NMI | APIC_LVT_MASKED);
	GUEST_DONE();
}

TEST(msrs)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_msrs);

	/* The APIC isn't in x2APIC mode yet. */
	vcpu_assert_msr(vcpu, MSR_EXT_LVT, APIC_LVT_MASKED);
	vcpu_assert_msr_refused(vcpu, MSR_EXT_LVT, BIT(17));
	vpmu_finish(vcpu);
}

static void guest_lacks_ibs(void)
{
	GUEST_ASSERT(!this_cpu_has(X86_FEATURE_IBS));
	guest_assert_rdmsr_gp(MSR_AMD64_IBSOPCTL);
	GUEST_DONE();
}

TEST(without_extended_apic)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_lacks_ibs);

	vcpu_clear_cpuid_feature(vcpu, X86_FEATURE_EXTAPIC);
	ASSERT_EQ(_vcpu_set_msr(vcpu, MSR_EXT_LVT, APIC_LVT_MASKED), 1);
	vcpu_assert_msr_refused(vcpu, MSR_EXT_LVT, APIC_DM_NMI);
	vpmu_finish(vcpu);
}

static u64 target;

static void guest_sample_once(void);

static void guest_check_op(struct ex_regs *regs)
{
	u64 data3 = rdmsr(MSR_AMD64_IBSOPDATA3);

	GUEST_ASSERT(data3 & DATA3_LOAD && data3 & DATA3_HAS_LINEAR);
	GUEST_ASSERT(!(data3 & DATA3_HAS_PHYSICAL));
	guest_assert_msr(MSR_AMD64_IBSDCLINAD, &target);
	guest_assert_msr(MSR_AMD64_IBSDCPHYSAD, 0);
	wrmsr(MSR_AMD64_IBSOPCTL, 0);
}

static void guest_check_fetch(struct ex_regs *regs)
{
	GUEST_ASSERT(rdmsr(MSR_AMD64_IBSFETCHCTL) & IBS_FETCH_VALID);
	GUEST_ASSERT(!(rdmsr(MSR_AMD64_IBSFETCHCTL) & FETCH_HAS_PHYSICAL));
	GUEST_ASSERT(rdmsr(MSR_AMD64_IBSFETCHLINAD) - (u64)guest_sample_once < 4 * PAGE_SIZE);
	wrmsr(MSR_AMD64_IBSFETCHCTL, 0);
}

static void guest_sample_once(void)
{
	u64 loops = 10 * PERIOD;

	guest_pmi_init();
	wrmsr(MSR_EXT_LVT, APIC_DM_NMI);

	guest_pmi.hook = guest_check_op;
	wrmsr(MSR_AMD64_IBSOPCTL, IBS_EVERY_OPS(PERIOD));
	asm volatile("1: .rept 1000; mov %1, %%rax; .endr; sub $1000, %0; jg 1b"
		     : "+r"(loops) : "m"(target) : "rax", "cc", "memory");
	guest_pmi_wait(1);

	guest_pmi.hook = guest_check_fetch;
	wrmsr(MSR_AMD64_IBSFETCHCTL, IBS_FETCH_EN | 0x100);
	guest_loop(10 * PERIOD);
	guest_pmi_wait(2);
	GUEST_DONE();
}

TEST(samples)
{
	vpmu_finish(svm_pmu_create(guest_sample_once));
}

/* A branch is at least one op, and skid only lengthens a period. */
static void guest_assert_sampling(void)
{
	u64 before = guest_pmi.count;

	guest_loop_with_exits(NR_SAMPLES * PERIOD);
	__GUEST_ASSERT(guest_pmi.count - before >= NR_SAMPLES * 3 / 4,
		       "Took %lu samples in %u periods", guest_pmi.count - before, NR_SAMPLES);
}

static void guest_sample(void)
{
	guest_ibs_start_sampling(PERIOD);
	guest_assert_sampling();
	GUEST_DONE();
}

/* Some of the exits come between a sample and its NMI. */
TEST(late_nmi)
{
	vpmu_finish(svm_pmu_create(guest_sample));
}

static void guest_sample_through_all(void)
{
	guest_ibs_start_sampling(PERIOD);
	for (int how = 0; how < NR_VPMU_DISTURBANCES; how++) {
		u64 before;

		/* Take a sample just before the disturbance. */
		wrmsr(MSR_AMD64_IBSOPCTL, IBS_EVERY_OPS(144));
		guest_loop(150);
		guest_disturb(how);

		before = guest_pmi.count;
		guest_loop_with_exits(5 * PERIOD);
		__GUEST_ASSERT(guest_pmi.count >= before + 3, "Sampling stalled in case %d", how);
	}
	GUEST_DONE();
}

TEST(disturbed)
{
	vpmu_finish(svm_pmu_create(guest_sample_through_all));
}

static void guest_stop_and_exit(void)
{
	guest_pmi_init();
	wrmsr(MSR_EXT_LVT, APIC_DM_NMI);

	for (int i = 0; i < NR_SAMPLES; i++) {
		wrmsr(MSR_AMD64_IBSOPCTL, IBS_EVERY_OPS(144));
		while (!(rdmsr(MSR_AMD64_IBSOPCTL) & IBS_OP_VALID))
			;
		wrmsr(MSR_AMD64_IBSOPCTL, 0);
		guest_slow_exit();
	}
	GUEST_DONE();
}

/* The host must know each NMI that it gets of these, or else its log shows it. */
TEST(stopped_before_nmi)
{
	vpmu_finish(svm_pmu_create(guest_stop_and_exit));
}

static void guest_sample_quietly(void)
{
	guest_ibs_start_sampling(PERIOD);
	GUEST_SYNC(0);
	while (READ_ONCE(guest_pmi.count) < NR_SAMPLES)
		;
	GUEST_SYNC(1);
}

TEST(no_exits)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_sample_quietly);
	u64 exits;

	vpmu_run_to(&vcpu, 0);
	exits = vcpu_get_stat(vcpu, exits);
	vpmu_run_to(&vcpu, 1);
	ASSERT_LT(vcpu_get_stat(vcpu, exits) - exits, NR_SAMPLES / 4);
	kvm_vm_free(vcpu->vm);
}

static void guest_assert_no_nmis(void)
{
	u64 before;

	/* Let one come that is on its way. */
	guest_loop(PERIOD);
	before = guest_pmi.count;
	guest_loop_with_exits(5 * PERIOD);
	GUEST_ASSERT_EQ(guest_pmi.count, before);
}

static void guest_mask(void)
{
	guest_ibs_start_sampling(PERIOD);
	wrmsr(MSR_EXT_LVT, APIC_DM_NMI | APIC_LVT_MASKED);
	guest_assert_no_nmis();
	wrmsr(MSR_EXT_LVT, APIC_DM_NMI);
	guest_assert_sampling();
	GUEST_DONE();
}

TEST(masked)
{
	vpmu_finish(svm_pmu_create(guest_mask));
}

static void l2_uses_registers(void)
{
	guest_assert_no_nmis();
	GUEST_ASSERT(rdmsr(MSR_AMD64_IBSOPCTL) & IBS_OP_EN);
	wrmsr(MSR_AMD64_IBSFETCHCTL, 0x123);
	guest_disturb(VPMU_MIGRATE_SHUFFLED);
	vmmcall();
}

/* L1 intercepts no MSR, so L2 runs with L1's own permission map. */
static void guest_nested(void)
{
	guest_ibs_start_sampling(PERIOD);
	guest_svm_l2_init(l2_uses_registers);
	guest_svm_l2_run();
	guest_assert_msr(MSR_AMD64_IBSFETCHCTL, 0x123);
	guest_assert_sampling();
	GUEST_DONE();
}

TEST(nested)
{
	vpmu_finish(svm_pmu_create_nested(guest_nested));
}

static void guest_sample_track(void)
{
	guest_ibs_start_sampling(PERIOD);
	for (;;) {
		u64 before = guest_pmi.count;

		GUEST_SYNC(0);
		for (int i = 0; i < 10 * PERIOD / AMD_TRACK_JUMPS; i++)
			amd_run_track(TRACK_A);
		GUEST_ASSERT(guest_pmi.count >= before + 10);

		/* Hide that there has been a sample. */
		wrmsr(MSR_AMD64_IBSOPRIP, 0);
	}
}

TEST(beside_host)
{
	struct perf_event_attr attr = {
		.type = host_pmu_type("ibs_op"),
		.sample_period = 4 * PERIOD,
		.sample_type = PERF_SAMPLE_RAW,
	};
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_sample_track);
	struct host_sampler sampler;
	u64 *sample, nr_own = 0;

	vpmu_run_to(&vcpu, 0);
	host_sampler_start(&sampler, &attr);
	for (int round = 0; round < 20; round++) {
		vpmu_run_to(&vcpu, 0);
		/* Mostly ops that set no branch target. */
		asm volatile(".rept 40000; nop; .endr");
		for (int i = 0; i < 10 * PERIOD / AMD_TRACK_JUMPS; i++)
			amd_run_track(TRACK_HOST);
	}
	host_sampler_stop(&sampler);

	while ((sample = host_sampler_next(&sampler))) {
		/* The raw data is a size and the capabilities, and then the registers. */
		for (int i = 0; i < (u32)sample[1] / sizeof(u64); i++)
			ASSERT_NE(amd_track_of(sample[2 + i]), TRACK_A);
		nr_own += amd_track_of(sample[0]) == TRACK_HOST;
	}
	ASSERT_GE(nr_own, 10);
	host_sampler_close(&sampler);
	kvm_vm_free(vcpu->vm);
}

int main(int argc, char *argv[])
{
	svm_pmu_require();
	TEST_REQUIRE(this_cpu_has(X86_FEATURE_V_IBS) && this_cpu_has(X86_FEATURE_VNMI));
	return test_harness_run(argc, argv);
}
