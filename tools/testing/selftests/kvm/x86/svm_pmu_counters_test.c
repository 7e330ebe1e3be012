// SPDX-License-Identifier: GPL-2.0-only
/* AMD's core counters in a guest: their counts, their PMIs, and what those cost. */
#include <pthread.h>
#include <signal.h>

#include "svm_pmu.h"
#include "vpmu_harness.h"

#define NR_BRANCHES	20000
#define PERIOD		5003
#define NR_SAMPLES	200
#define PMI_VECTOR	0xe1
#define TIMER_VECTOR	0xe2
#define RDPMC_L3	10

static void guest_count_on_all(void)
{
	wrmsr(AMD_GLOBAL_CTL, 0);
	for (int i = 0; i < AMD_NR_COUNTERS; i++) {
		wrmsr(AMD_CTR(i), 0);
		wrmsr(AMD_CTL(i), AMD_BRANCHES);
	}

	for (u64 enabled = AMD_ALL_COUNTERS; enabled; enabled >>= 1) {
		wrmsr(AMD_GLOBAL_CTL, enabled);
		guest_loop(NR_BRANCHES);
		wrmsr(AMD_GLOBAL_CTL, 0);
		guest_loop(NR_BRANCHES);
	}

	for (int i = 0; i < AMD_NR_COUNTERS; i++)
		guest_assert_about(rdpmc(i), (AMD_NR_COUNTERS - i) * NR_BRANCHES);
	GUEST_DONE();
}

/* With the NMI watchdog on, the host has a counter fewer than the guest. */
TEST(all_counters)
{
	vpmu_finish(svm_pmu_create(guest_count_on_all));
}

static void guest_assert_samples(u64 period)
{
	u64 before = guest_pmi.count, nr;

	guest_loop_with_exits(NR_SAMPLES * period);
	nr = guest_pmi.count - before;
	__GUEST_ASSERT(nr >= NR_SAMPLES - 2 && nr <= NR_SAMPLES + NR_SAMPLES / 8,
		       "Took %lu samples in %u periods", nr, NR_SAMPLES);
}

static void guest_sample(void)
{
	guest_amd_start_sampling(PERIOD);
	guest_assert_samples(PERIOD);
	GUEST_DONE();
}

/* Some of the exits come between an overflow and its PMI. */
TEST(late_pmi)
{
	vpmu_finish(svm_pmu_create(guest_sample));
}

static void guest_sample_through_all(void)
{
	guest_amd_start_sampling(PERIOD);
	for (int how = 0; how < NR_VPMU_DISTURBANCES; how++) {
		u64 before = guest_pmi.count;

		/* Overflow just before the disturbance. */
		wrmsr(AMD_CTR(0), -10 & AMD_COUNTER_MASK);
		guest_loop(10);
		guest_disturb(how);
		guest_loop(3 * PERIOD);
		__GUEST_ASSERT(guest_pmi.count >= before + 3,
			       "Sampling stalled in case %d, with count 0x%lx and status 0x%lx",
			       how, rdpmc(0), rdmsr(AMD_STATUS));
	}
	GUEST_DONE();
}

TEST(disturbed)
{
	vpmu_finish(svm_pmu_create(guest_sample_through_all));
}

static void guest_sample_long(void)
{
	guest_amd_start_sampling(PERIOD);
	for (int i = 0; i < 10; i++)
		guest_assert_samples(PERIOD);
	GUEST_DONE();
}

/* Some of the host's NMIs come while KVM reloads the guest's counter. */
TEST(beside_host_sampler)
{
	struct perf_event_attr attr = {
		.config = PERF_COUNT_HW_INSTRUCTIONS,
		.sample_period = 7919,
		.exclude_guest = 1,
	};
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_sample_long);
	int fd = host_event_open(&attr, 0, -1, -1);

	vpmu_finish(vcpu);
	close(fd);
}

static void guest_ignore_overflows(void)
{
	guest_pmi_init();
	wrmsr(AMD_CTL(0), AMD_BRANCHES | ARCH_PERFMON_EVENTSEL_INT);

	for (u64 i = 1; i <= 20; i++) {
		wrmsr(AMD_STATUS_CLR, ~0ull);
		wrmsr(AMD_CTR(0), -1 & AMD_COUNTER_MASK);
		wrmsr(AMD_GLOBAL_CTL, 1);
		guest_loop(10);
		wrmsr(AMD_GLOBAL_CTL, 0);
		guest_cpuids(8);
		guest_pmi_wait(i);
	}
	GUEST_DONE();
}

/* Each overflow looks like the last one, which the guest has left alone for many exits. */
TEST(ignored_overflows)
{
	vpmu_finish(svm_pmu_create(guest_ignore_overflows));
}

static void guest_overflow_masked(void)
{
	guest_pmi_init();
	x2apic_write_reg(APIC_LVTPC, APIC_DM_NMI | APIC_LVT_MASKED);
	wrmsr(AMD_CTL(0), AMD_BRANCHES | ARCH_PERFMON_EVENTSEL_INT);

	for (int i = 0; i < NR_SAMPLES; i++) {
		wrmsr(AMD_STATUS_CLR, ~0ull);
		wrmsr(AMD_CTR(0), -1 & AMD_COUNTER_MASK);
		guest_loop(1);
		guest_slow_exit();
		guest_loop(PERIOD);
	}
	GUEST_ASSERT(!guest_pmi.count);
	GUEST_DONE();
}

/* Nor may the host get these PMIs, which shows in its log. */
TEST(masked_late_pmi)
{
	vpmu_finish(svm_pmu_create(guest_overflow_masked));
}

static bool is_restored;

static void l2_writes_counter(void)
{
	/* Unlike a ucall, this can be resumed twice. */
	asm volatile("out %%al, $0x80" : : : "memory");
	if (!READ_ONCE(is_restored))
		vmmcall();

	wrmsr(AMD_CTR(1), 0x1234);
	GUEST_SYNC(2);
}

static u8 l1_msr_map[2 * PAGE_SIZE] __aligned(PAGE_SIZE);

static void guest_stop_counting(u64 map_gpa)
{
	struct vmcb *vmcb = guest_svm_l2_init(l2_writes_counter);

	vmcb->control.intercept |= BIT_ULL(INTERCEPT_MSR_PROT);
	vmcb->control.msrpm_base_pa = map_gpa;
	guest_svm_l2_run();

	wrmsr(AMD_CTL(0), AMD_BRANCHES);
	wrmsr(AMD_CTL(0), 0);
	GUEST_SYNC(1);
	cli();
	hlt();
}

static void ignore_signal(int sig)
{
}

/* Go back to a snapshot of L2, just as KVM takes the PMU out of hardware. */
TEST(restore_l2_while_idle)
{
	struct kvm_vcpu *vcpu = svm_pmu_create_nested(guest_stop_counting);
	struct kvm_mp_state runnable = { KVM_MP_STATE_RUNNABLE };
	struct kvm_x86_state *state;

	vcpu_args_set(vcpu, 1, addr_gva2gpa(vcpu->vm, (gva_t)l1_msr_map));
	vcpu_run(vcpu);
	TEST_ASSERT_KVM_EXIT_REASON(vcpu, KVM_EXIT_IO);
	state = vcpu_save_state(vcpu);
	vpmu_run_to(&vcpu, 1);

	/* The harness has its own use for SIGALRM, but only in the parent. */
	signal(SIGALRM, ignore_signal);
	ualarm(20000, 0);
	ASSERT_TRUE(__vcpu_run(vcpu) < 0 && errno == EINTR);

	write_guest_global(vcpu->vm, is_restored, true);
	vcpu_load_state(vcpu, state);
	vcpu_mp_state_set(vcpu, &runnable);
	vpmu_run_to(&vcpu, 2);
	vcpu_assert_msr(vcpu, AMD_CTR(1), 0x1234);
	kvm_x86_state_cleanup(state);
	kvm_vm_free(vcpu->vm);
}

static void l2_sample(void)
{
	guest_assert_samples(PERIOD);
	vmmcall();
}

static void guest_sample_in_l2(void)
{
	guest_amd_start_sampling(PERIOD);
	guest_svm_l2_init(l2_sample);
	guest_assert_samples(PERIOD);
	guest_svm_l2_run();
	guest_assert_samples(PERIOD);
	GUEST_DONE();
}

TEST(nested)
{
	vpmu_finish(svm_pmu_create_nested(guest_sample_in_l2));
}

static void guest_sample_quietly(void)
{
	guest_amd_start_sampling(PERIOD);
	GUEST_SYNC(0);
	guest_loop(NR_SAMPLES * PERIOD);
	GUEST_ASSERT(guest_pmi.count >= NR_SAMPLES - 1);
	GUEST_SYNC(1);
}

TEST(exits_for_a_sample)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_sample_quietly);
	u64 allowed = 7, exits;

	if (kvm_is_mediated_pmu_enabled())
		allowed = !this_cpu_has(X86_FEATURE_V_PMC);

	vpmu_run_to(&vcpu, 0);
	exits = vcpu_get_stat(vcpu, exits);
	vpmu_run_to(&vcpu, 1);
	exits = vcpu_get_stat(vcpu, exits) - exits;

	TEST_ASSERT(exits < allowed * NR_SAMPLES + NR_SAMPLES / 4,
		    "%u samples took %lu exits", NR_SAMPLES, exits);
	kvm_vm_free(vcpu->vm);
}

static u64 nr_vectors;

static void guest_vector_handler(struct ex_regs *regs)
{
	WRITE_ONCE(nr_vectors, nr_vectors + 1);
	x2apic_write_reg(APIC_EOI, 0);
}

static void guest_overflow_with(u32 lvt)
{
	x2apic_write_reg(APIC_LVTPC, lvt);
	wrmsr(AMD_STATUS_CLR, ~0ull);
	wrmsr(AMD_CTR(0), -100 & AMD_COUNTER_MASK);
	guest_loop(NR_BRANCHES);
	guest_assert_msr(AMD_STATUS, 1);
}

static void guest_try_lvt_entries(void)
{
	guest_pmi_init();
	sti_nop();
	wrmsr(AMD_CTL(0), AMD_BRANCHES | ARCH_PERFMON_EVENTSEL_INT);

	guest_overflow_with(APIC_DM_NMI);
	GUEST_ASSERT(guest_pmi.count == 1 && !nr_vectors);
	guest_overflow_with(PMI_VECTOR);
	GUEST_ASSERT(guest_pmi.count == 1 && nr_vectors == 1);
	guest_overflow_with(APIC_DM_NMI);
	GUEST_ASSERT(guest_pmi.count == 2 && nr_vectors == 1);
	guest_overflow_with(APIC_DM_NMI | APIC_LVT_MASKED);
	GUEST_ASSERT(guest_pmi.count == 2 && nr_vectors == 1);
	GUEST_DONE();
}

/* Virtual counters raise an NMI whatever the entry says. */
TEST(lvt_entry)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_try_lvt_entries);

	vm_install_exception_handler(vcpu->vm, PMI_VECTOR, guest_vector_handler);
	vpmu_finish(vcpu);
}

extern char halt_start[], halt_end[];

/* A PMI that comes before HLT would be slept through on any CPU. */
static void guest_skip_halt(struct ex_regs *regs)
{
	if (regs->rip >= (u64)halt_start && regs->rip < (u64)halt_end)
		regs->rip = (u64)halt_end;
}

static void guest_overflow_and_halt(void)
{
	guest_pmi_init();
	guest_pmi.hook = guest_skip_halt;
	wrmsr(AMD_CTL(0), AMD_BRANCHES | ARCH_PERFMON_EVENTSEL_INT);
	x2apic_write_reg(APIC_TDCR, 0xb);
	x2apic_write_reg(APIC_LVTT, TIMER_VECTOR);

	for (u64 i = 1; i <= 20; i++) {
		u64 loops = 100;

		x2apic_write_reg(APIC_TMICT, 100000000);
		wrmsr(AMD_STATUS_CLR, ~0ull);
		wrmsr(AMD_CTR(0), -loops & AMD_COUNTER_MASK);
		asm volatile("halt_start: loop .; sti; hlt; halt_end: cli"
			     : "+c"(loops) : : "memory");
		__GUEST_ASSERT(!nr_vectors, "Only the timer woke the guest");
		guest_pmi_wait(i);
	}
	GUEST_DONE();
}

TEST(pmi_ends_halt)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_overflow_and_halt);

	vm_install_exception_handler(vcpu->vm, TIMER_VECTOR, guest_vector_handler);
	vpmu_finish(vcpu);
}

static void guest_set_all_status(void)
{
	wrmsr(AMD_CTL(0), AMD_BRANCHES);
	wrmsr(AMD_STATUS_SET, ~0ull);
	guest_disturb(VPMU_MIGRATE_FORWARD);
	guest_assert_msr(AMD_STATUS, AMD_ALL_COUNTERS);
	GUEST_DONE();
}

TEST(status_without_freeze)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_set_all_status);

	vcpu_clear_cpuid_feature(vcpu, X86_FEATURE_LBR_PMC_FREEZE);
	vpmu_finish(vcpu);
}

static bool is_reading, host_counts;

static void guest_read_uncore(void)
{
	bool must_fault;
	u64 val;
	u8 vector;

	wrmsr(AMD_CTL(0), AMD_BRANCHES);
	do {
		WRITE_ONCE(is_reading, true);
		must_fault = READ_ONCE(host_counts);
		vector = rdpmc_safe(RDPMC_L3, &val);
		__GUEST_ASSERT(vector || !val, "RDPMC gave the host's count of %lu", val);
	} while (!must_fault);

	GUEST_ASSERT_EQ(vector, GP_VECTOR);
	GUEST_SYNC(0);

	vector = rdpmc_safe(RDPMC_L3, &val);
	__GUEST_ASSERT(vector || !val, "RDPMC gave the host's last count of %lu", val);
	GUEST_DONE();
}

static void *count_l3_lookups(void *vm)
{
	struct perf_event_attr attr = { .type = host_pmu_type("amd_l3"), .config = 0xff04 };
	bool *guest_is_reading = addr_gva2hva(vm, (gva_t)&is_reading);
	long fd;

	while (!READ_ONCE(*guest_is_reading))
		usleep(1000);

	fd = host_event_open(&attr, -1, sched_getcpu(), -1);
	usleep(1000);
	write_guest_global((struct kvm_vm *)vm, host_counts, true);
	return (void *)fd;
}

TEST(uncore)
{
	struct kvm_vcpu *vcpu = svm_pmu_create(guest_read_uncore);
	pthread_t thread;
	void *fd;

	vpmu_pin();
	TEST_ASSERT_EQ(pthread_create(&thread, NULL, count_l3_lookups, vcpu->vm), 0);
	vpmu_run_to(&vcpu, 0);
	TEST_ASSERT_EQ(pthread_join(thread, &fd), 0);
	close((long)fd);
	vpmu_finish(vcpu);
}

static void guest_has_nothing_new(void)
{
	guest_pmi_init();
	guest_assert_rdmsr_gp(MSR_AMD_DBG_EXTN_CFG);
	guest_assert_rdmsr_gp(AMD_LBR_FROM(0));
	guest_assert_rdmsr_gp(MSR_AMD64_IBSOPCTL);
	guest_assert_rdmsr_gp(MSR_EXT_LVT);
	guest_assert_wrmsr_gp(MSR_IA32_DEBUGCTLMSR, DEBUGCTLMSR_FREEZE_LBRS_ON_PMI);
	GUEST_ASSERT(!(x2apic_read_reg(APIC_LVR) & BIT(31)));
	GUEST_DONE();
}

TEST(not_asked_for)
{
	const struct kvm_msr_list *list;
	struct kvm_vcpu *vcpu;

	kvm_use_extended_pmu(false);
	if (kvm_cpu_has(X86_FEATURE_LBR_V2) && get_kvm_amd_param_bool("enable_extended_pmu"))
		SKIP(return, "The module parameter extends every VM");

	ASSERT_FALSE(kvm_cpu_has(X86_FEATURE_LBR_V2) || kvm_cpu_has(X86_FEATURE_LBR_PMC_FREEZE));
	ASSERT_FALSE(kvm_cpu_has(X86_FEATURE_IBS) || kvm_cpu_has(X86_FEATURE_EXTAPIC));
	ASSERT_EQ(kvm_cpu_property(X86_PROPERTY_LBR_DEPTH), 0);
	ASSERT_EQ(get_cpuid_entry(kvm_get_supported_cpuid(), 0x8000001b, 0)->eax, 0);

	list = kvm_get_msr_index_list();
	for (int i = 0; i < list->nmsrs; i++)
		ASSERT_TRUE(list->indices[i] != MSR_EXT_LVT && list->indices[i] != AMD_LBR_FROM(0));

	/* CPUID alone doesn't give the features. */
	vm_create_with_one_vcpu(&vcpu, guest_has_nothing_new);
	vcpu_set_cpuid_property(vcpu, X86_PROPERTY_LBR_DEPTH, AMD_LBR_DEPTH);
	vcpu_set_cpuid_feature(vcpu, X86_FEATURE_LBR_V2);
	vcpu_set_cpuid_feature(vcpu, X86_FEATURE_LBR_PMC_FREEZE);
	vcpu_set_cpuid_feature(vcpu, X86_FEATURE_EXTAPIC);
	vcpu_set_cpuid_feature(vcpu, X86_FEATURE_IBS);
	vpmu_finish(vcpu);
}

int main(int argc, char *argv[])
{
	svm_pmu_require();
	return test_harness_run(argc, argv);
}
