// SPDX-License-Identifier: GPL-2.0-only
/* LBR version 2 in a guest, and beside the host's use of it. */
#include <sys/ioctl.h>

#include "smm.h"
#include "svm_pmu.h"
#include "vpmu_harness.h"

#define FROZEN		(GLOBAL_STATUS_LBR_FRZ | GLOBAL_STATUS_CTR_FRZ)
#define SMRAM_GPA	0x1000000
#define NR_ROUNDS	2000
#define NR_EXITS	40

/* What the selftests' struct vmcb lacks. */
#define VMCB_DBG_EXTN_CFG(vmcb)	(*(u64 *)((void *)&(vmcb)->save + 0x298))
#define VMCB_LBRS(vmcb)		((u64 *)((void *)&(vmcb)->save + 0x670))
#define VMCB_LBR_SELECT(vmcb)	(*(u64 *)((void *)&(vmcb)->save + 0x770))

static void guest_check_msrs(void)
{
	wrmsr(MSR_AMD64_LBR_SELECT, ~0ull);
	guest_assert_msr(MSR_AMD64_LBR_SELECT, 0x1ff);

	wrmsr(AMD_LBR_FROM(15), BIT_ULL(63) | 0x1234);
	wrmsr(AMD_LBR_TO(15), BIT_ULL(63) | 0x5678);
	guest_assert_msr(AMD_LBR_FROM(15), BIT_ULL(63) | 0x1234);
	guest_assert_msr(AMD_LBR_TO(15), BIT_ULL(63) | 0x5678);
	guest_assert_rdmsr_gp(AMD_LBR_FROM(AMD_LBR_DEPTH));

	for (int bit = 0; bit < 64; bit++) {
		if (BIT_ULL(bit) != DBG_EXTN_CFG_LBRV2EN)
			guest_assert_wrmsr_gp(MSR_AMD_DBG_EXTN_CFG, BIT_ULL(bit));
	}
}

static void guest_msrs(void)
{
	for (int i = 0; i < 2 * AMD_LBR_DEPTH; i++)
		guest_assert_msr(MSR_AMD_SAMP_BR_FROM + i, 0);

	/* First as KVM emulates them, and then in hardware. */
	guest_check_msrs();
	wrmsr(MSR_AMD_DBG_EXTN_CFG, DBG_EXTN_CFG_LBRV2EN);
	guest_check_msrs();
	GUEST_DONE();
}

TEST(msrs)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_msrs);

	vcpu_assert_msr_refused(vcpu, MSR_AMD_DBG_EXTN_CFG, 1);
	vpmu_finish(vcpu);
}

static void guest_lacks_lbrs(void)
{
	GUEST_ASSERT(!this_cpu_has(X86_FEATURE_LBR_V2));
	guest_assert_wrmsr_gp(MSR_AMD_DBG_EXTN_CFG, DBG_EXTN_CFG_LBRV2EN);
	GUEST_DONE();
}

TEST(other_depth)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_lacks_lbrs);

	vcpu_set_cpuid_property(vcpu, X86_PROPERTY_LBR_DEPTH, 0);
	vpmu_finish(vcpu);
}

static void guest_survive(void)
{
	guest_pmi_init();
	guest_amd_lbr_enable();

	for (int how = 0; how < NR_VPMU_DISTURBANCES; how++) {
		guest_run_track(TRACK_A);
		guest_disturb(how);
		guest_assert_track_recorded(TRACK_A);

		/* The same with recording off, for long enough that KVM gives up the LBRs. */
		guest_run_track(TRACK_B);
		wrmsr(MSR_AMD_DBG_EXTN_CFG, 0);
		guest_run_track(TRACK_A);
		guest_disturb(how);
		guest_assert_track_recorded(TRACK_B);
		wrmsr(MSR_AMD_DBG_EXTN_CFG, DBG_EXTN_CFG_LBRV2EN);
	}
	GUEST_DONE();
}

TEST(records)
{
	vpmu_finish(svm_pmu_create(guest_survive));
}

static void guest_read_filtered(void)
{
	guest_amd_lbr_enable();
	GUEST_SYNC(0);
	guest_assert_rdmsr_gp(AMD_LBR_FROM(0));
	GUEST_DONE();
}

TEST(msr_filter)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_read_filtered);
	u8 none = 0;
	struct kvm_msr_filter filter = {
		.ranges[0] = { KVM_MSR_FILTER_READ, 1, AMD_LBR_FROM(0), &none },
	};

	vpmu_run_to(&vcpu, 0);
	vm_ioctl(vcpu->vm, KVM_X86_SET_MSR_FILTER, &filter);
	vpmu_finish(vcpu);
}

static void guest_freeze_once(bool emulated, enum vpmu_disturbance how)
{
	u64 count = guest_pmi.count, frozen_at;

	guest_run_track(TRACK_A);
	wrmsr(AMD_CTR(0), (emulated ? -12 : -100) & AMD_COUNTER_MASK);
	wrmsr(AMD_CTL(0), AMD_INSNS | ARCH_PERFMON_EVENTSEL_INT);
	if (emulated)
		guest_cpuids(16);
	guest_pmi_wait(count + 1);
	guest_assert_msr(AMD_STATUS, FROZEN | 1);

	frozen_at = rdpmc(1);
	guest_disturb(how);
	guest_run_track(TRACK_B);
	guest_assert_track_recorded(TRACK_A);
	GUEST_ASSERT_EQ(rdpmc(1), frozen_at);

	wrmsr(AMD_CTL(0), 0);
	wrmsr(AMD_STATUS_CLR, ~0ull);
	guest_run_track(TRACK_B);
	guest_assert_track_recorded(TRACK_B);
	GUEST_ASSERT(rdpmc(1) > frozen_at);
}

static void guest_freeze(void)
{
	guest_pmi_init();
	guest_amd_lbr_enable();
	wrmsr(MSR_IA32_DEBUGCTLMSR,
	      DEBUGCTLMSR_FREEZE_LBRS_ON_PMI | DEBUGCTLMSR_FREEZE_PERFMON_ON_PMI);
	wrmsr(AMD_CTL(1), AMD_BRANCHES);

	for (int how = 0; how < NR_VPMU_DISTURBANCES; how++) {
		guest_freeze_once(false, how);
		guest_freeze_once(true, how);
	}

	/* Software can freeze too, also with no counter enabled. */
	wrmsr(AMD_CTL(1), 0);
	guest_disturb(VPMU_HALT);
	wrmsr(AMD_STATUS_SET, GLOBAL_STATUS_LBR_FRZ);
	guest_run_track(TRACK_A);
	guest_assert_track_recorded(TRACK_B);
	GUEST_DONE();
}

static void guest_lacks_freeze(void)
{
	GUEST_ASSERT(!this_cpu_has(X86_FEATURE_LBR_PMC_FREEZE));
	guest_assert_wrmsr_gp(MSR_IA32_DEBUGCTLMSR, DEBUGCTLMSR_FREEZE_LBRS_ON_PMI);
	GUEST_DONE();
}

TEST(freeze)
{
	bool has_freeze = this_cpu_has(X86_FEATURE_LBR_PMC_FREEZE);

	vpmu_finish(svm_pmu_create(has_freeze ? guest_freeze : guest_lacks_freeze));
}

static void guest_ask_for_counter_freeze(void)
{
	wrmsr(MSR_IA32_DEBUGCTLMSR, DEBUGCTLMSR_FREEZE_PERFMON_ON_PMI);
	wrmsr(AMD_CTL(0), AMD_BRANCHES);
	guest_loop(100 * NR_ROUNDS);
	guest_assert_msr(AMD_STATUS, 0);
	__GUEST_ASSERT(rdpmc(0) >= 100 * NR_ROUNDS, "The host's PMIs froze the guest's counter");
	GUEST_DONE();
}

/* The host's overflows must neither freeze the guest's counters nor its own. */
TEST(freeze_beside_host)
{
	struct perf_event_attr attr = {
		.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
		.sample_period = 10007,
	};
	struct kvm_vcpu *vcpu;
	int fd;

	if (!this_cpu_has(X86_FEATURE_LBR_PMC_FREEZE))
		return vpmu_finish(svm_pmu_create(guest_lacks_freeze));

	vpmu_require_mode(false);
	vcpu = svm_pmu_create(guest_ask_for_counter_freeze);
	fd = host_event_open(&attr, 0, -1, -1);
	vpmu_finish(vcpu);
	close(fd);
}

static void guest_db_handler(struct ex_regs *regs)
{
	regs->rflags &= ~X86_EFLAGS_TF;
}

static void guest_debug(void)
{
	guest_amd_lbr_enable();
	asm volatile("pushf; orl %0, (%%rsp); popf; nop" : : "i"(X86_EFLAGS_TF) : "memory");
	guest_assert_msr(MSR_AMD_DBG_EXTN_CFG, 0);

	guest_amd_lbr_enable();
	asm volatile(".byte 0xf1");
	guest_assert_msr(MSR_AMD_DBG_EXTN_CFG, 0);

	/* The VMM's own #DB is none of the guest's business. */
	guest_amd_lbr_enable();
	GUEST_SYNC(0);
	guest_assert_msr(MSR_AMD_DBG_EXTN_CFG, DBG_EXTN_CFG_LBRV2EN);
	GUEST_DONE();
}

TEST(debug_exception)
{
	struct kvm_guest_debug step = { KVM_GUESTDBG_ENABLE | KVM_GUESTDBG_SINGLESTEP }, off = {};
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_debug);

	vm_install_exception_handler(vcpu->vm, DB_VECTOR, guest_db_handler);
	vpmu_run_to(&vcpu, 0);

	vcpu_guest_debug_set(vcpu, &step);
	for (int i = 0; i < 3; i++) {
		vcpu_run(vcpu);
		TEST_ASSERT_KVM_EXIT_REASON(vcpu, KVM_EXIT_DEBUG);
	}
	vcpu_guest_debug_set(vcpu, &off);
	vpmu_finish(vcpu);
}

static void l2_shares(void)
{
	guest_assert_track_recorded(TRACK_A);
	guest_run_track(TRACK_B);
	vmmcall();
}

/* Takes an SMI, and each kind of migration, between a track and its check. */
static void l2_has_its_own(void)
{
	guest_assert_msr(AMD_LBR_FROM(0), 0x1234);
	guest_assert_msr(MSR_AMD64_LBR_SELECT, AMD_LBR_TRACKS_ONLY);

	guest_run_track(TRACK_A);
	GUEST_SYNC(0);
	guest_assert_track_recorded(TRACK_A);

	for (int how = VPMU_MIGRATE_FORWARD; how < NR_VPMU_DISTURBANCES; how++) {
		guest_run_track(how % 2);
		guest_disturb(how);
		guest_assert_track_recorded(how % 2);
	}

	guest_run_track(TRACK_B);
	wrmsr(MSR_AMD_DBG_EXTN_CFG, 0);
	guest_disturb(VPMU_MIGRATE_FORWARD);
	vmmcall();
}

static void guest_nested(void)
{
	struct vmcb *vmcb;

	guest_amd_lbr_enable();
	guest_run_track(TRACK_A);
	guest_svm_l2_init(l2_shares);
	guest_svm_l2_run();
	guest_assert_track_recorded(TRACK_B);

	vmcb = guest_svm_l2_init(l2_has_its_own);
	vmcb->control.misc_ctl2 = SVM_MISC2_ENABLE_V_LBR;
	VMCB_DBG_EXTN_CFG(vmcb) = ~0ull;
	VMCB_LBR_SELECT(vmcb) = AMD_LBR_TRACKS_ONLY | BIT(20);
	VMCB_LBRS(vmcb)[0] = 0x1234;
	guest_svm_l2_run();

	GUEST_ASSERT_EQ(VMCB_DBG_EXTN_CFG(vmcb), 0);
	GUEST_ASSERT_EQ(amd_track_of(VMCB_LBRS(vmcb)[0]), TRACK_B);
	guest_assert_msr(MSR_AMD_DBG_EXTN_CFG, DBG_EXTN_CFG_LBRV2EN);
	guest_run_track(TRACK_A);
	guest_assert_track_recorded(TRACK_A);
	GUEST_DONE();
}

TEST(nested)
{
	static const u8 rsm[] = { 0x0f, 0xaa };
	struct kvm_vcpu *vcpu = svm_pmu_create_nested(guest_nested);
	bool has_smm = kvm_has_cap(KVM_CAP_X86_SMM);

	if (has_smm)
		setup_smram(vcpu->vm, vcpu, SMRAM_GPA, rsm, sizeof(rsm));
	vpmu_run_to(&vcpu, 0);
	if (has_smm)
		inject_smi(vcpu);
	vpmu_finish(vcpu);
}

static void guest_run_tracks(bool has_stack, u64 debugctl)
{
	if (has_stack)
		guest_amd_lbr_enable();
	wrmsr(MSR_IA32_DEBUGCTLMSR, debugctl);

	for (;;) {
		GUEST_SYNC(0);
		for (int i = 0; i < NR_EXITS; i++) {
			guest_run_track(TRACK_A);
			guest_slow_exit();
			if (has_stack)
				guest_assert_track_recorded(TRACK_A);
		}
	}
}

/* Sample in KVM too, but record only the thread's tracks. */
static void start_host_lbrs(struct host_sampler *sampler)
{
	struct perf_event_attr attr = {
		.config = PERF_COUNT_HW_INSTRUCTIONS,
		.sample_period = 20011,
		.sample_type = PERF_SAMPLE_BRANCH_STACK,
		.branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_IND_JUMP,
		.exclude_guest = 1,
	};

	host_sampler_start(sampler, &attr);
}

/* Returns the percentage of the samples that mostly hold the host's track. */
static int check_host_lbrs(struct host_sampler *sampler)
{
	u64 *sample, nr_samples = 0, nr_own = 0;

	host_sampler_stop(sampler);
	while ((sample = host_sampler_next(sampler))) {
		struct perf_branch_entry *entries = (void *)&sample[2];
		u32 own = 0;

		for (int i = 0; i < sample[1]; i++) {
			TEST_ASSERT(amd_track_of(entries[i].from) != TRACK_A,
				    "A host sample holds the guest's branch");
			own += amd_track_of(entries[i].from) == TRACK_HOST;
		}
		nr_own += own > AMD_LBR_DEPTH / 2;
		nr_samples++;
	}
	host_sampler_close(sampler);

	TEST_ASSERT(nr_samples >= 10, "The host took only %lu samples", nr_samples);
	return 100 * nr_own / nr_samples;
}

static void run_beside_host(bool has_stack, u64 debugctl)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_run_tracks);
	struct host_sampler sampler;
	int percent;

	vcpu_args_set(vcpu, 2, has_stack, debugctl);
	vpmu_run_to(&vcpu, 0);
	start_host_lbrs(&sampler);

	/* A task switch empties the host's stack, so fill it often. */
	for (int i = 0; i < NR_ROUNDS / NR_EXITS; i++) {
		amd_run_track(TRACK_HOST);
		vpmu_run_to(&vcpu, 0);
	}
	percent = check_host_lbrs(&sampler);

	/* A mediated PMU schedules the host's event out, which may empty its stack. */
	TEST_ASSERT(percent >= 50 || kvm_is_mediated_pmu_enabled(),
		    "Only %d%% of the host's samples have kept its branches", percent);
	kvm_vm_free(vcpu->vm);
}

TEST(host_beside_plain_guest)
{
	run_beside_host(false, 0);
}

TEST(host_beside_last_branch)
{
	run_beside_host(false, DEBUGCTLMSR_LBR);
}

/* The host's overflows just before a VMRUN must not freeze the guest's LBRs. */
TEST(host_beside_stack)
{
	run_beside_host(true, 0);
}

/* An event that has run before, and comes back with no task switch in between. */
TEST(host_after_guest)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_run_tracks);
	struct host_sampler sampler;

	vcpu_args_set(vcpu, 2, true, 0);
	vpmu_run_to(&vcpu, 0);
	start_host_lbrs(&sampler);
	amd_run_track(TRACK_HOST);
	host_sampler_stop(&sampler);

	vpmu_run_to(&vcpu, 0);
	ASSERT_EQ(ioctl(sampler.fd, PERF_EVENT_IOC_ENABLE, 0), 0);
	guest_loop(1000000);
	check_host_lbrs(&sampler);
	kvm_vm_free(vcpu->vm);
}

int main(int argc, char *argv[])
{
	svm_pmu_require();
	TEST_REQUIRE(this_cpu_has(X86_FEATURE_LBR_V2));
	return test_harness_run(argc, argv);
}
