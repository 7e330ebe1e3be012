// SPDX-License-Identifier: GPL-2.0-only
/*
 * Create many VMs, and destroy each while it counts, samples and records
 * branches.  Each must find a clean PMU, and the host must get all of it back.
 */
#include <getopt.h>

#include "apic.h"
#include "lbr.h"
#include "pebs_format.h"
#include "vpmu_renew.h"

#define SLOTS		3
#define PEBS_COUNTER	1

static bool use_pebs, use_metrics;

static void guest_assert_clean(void)
{
	/* KVM stays off the hardware until something is enabled.  Neither of these counts here. */
	wrmsr(MSR_GLOBAL_CTRL, 0);
	wrmsr(MSR_P6_EVNTSEL0, EVENTSEL_INSNS);
	guest_lbr_enable();

	guest_assert_msr(MSR_GLOBAL_STATUS, 0);
	guest_assert_msr(MSR_IA32_PERFCTR0, 0);
	guest_assert_msr(MSR_IA32_PERFCTR0 + PEBS_COUNTER, 0);
	guest_assert_msr(MSR_CORE_PERF_FIXED_CTR0, 0);
	if (use_metrics) {
		guest_assert_msr(MSR_CORE_PERF_FIXED_CTR0 + SLOTS, 0);
		guest_assert_msr(MSR_PERF_METRICS, 0);
	}
	guest_lbr_assert_empty();
	wrmsr(MSR_P6_EVNTSEL0, 0);
}

static void guest_use_pmu(void)
{
	u64 counters = GLOBAL_FIXED(0), fixed = FIXED_COUNT(0);

	x2apic_enable();
	if (use_pebs) {
		guest_pebs_init(pebs_store, 0);
		guest_pebs_program(PEBS_COUNTER, EVENTSEL_BRANCHES, PEBS_PERIOD);
		counters |= BIT_ULL(PEBS_COUNTER);
	}
	if (use_metrics) {
		counters |= GLOBAL_FIXED(SLOTS) | GLOBAL_PERF_METRICS;
		fixed |= FIXED_COUNT(SLOTS);
	}

	/* Record all branches. */
	wrmsr(lbr.filter_msr, lbr.arch ? GENMASK_ULL(22, 16) | GENMASK_ULL(2, 0) : 0);
	wrmsr(MSR_CORE_PERF_FIXED_CTR_CTRL, fixed);
	wrmsr(MSR_GLOBAL_CTRL, counters);

	guest_overflow();
	guest_loop(2 * PEBS_PERIOD);

	GUEST_ASSERT(rdmsr(MSR_CORE_PERF_FIXED_CTR0) > PEBS_PERIOD);
	GUEST_ASSERT(!use_pebs || guest_pebs_format_count(PEBS_COUNTER));
	GUEST_ASSERT(!use_metrics || rdmsr(MSR_PERF_METRICS));
	GUEST_ASSERT(rdmsr(lbr.from));
}

static void guest_code(void)
{
	for (;;) {
		guest_assert_clean();
		guest_use_pmu();
		GUEST_SYNC(0);
	}
}

/* The events count in guests too, which perf refuses while there is a mediated one. */
static void assert_host_has_counters(void)
{
	int nr = this_cpu_property(X86_PROPERTY_PMU_NR_GP_COUNTERS), fds[nr];
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
		.pinned = 1,
	};
	u64 count;

	/* Leave one to the NMI watchdog. */
	for (int i = 1; i < nr; i++)
		fds[i] = host_event_open(&attr, 0, -1, -1);

	for (int i = 1; i < nr; i++)
		TEST_ASSERT(read(fds[i], &count, sizeof(count)) == sizeof(count) && count,
			    "The host has only %d counters", i - 1);

	for (int i = 1; i < nr; i++)
		close(fds[i]);
}

/* A flexible event would lose to a guest LBR event that this thread had left. */
static void assert_host_has_lbrs(void)
{
	struct lbr_profiler profiler;

	lbr_profiler_start(&profiler, vpmu_pin(), 0);
	lbr_profiler_assert_works(&profiler);
	lbr_profiler_stop(&profiler);
}

int main(int argc, char *argv[])
{
	struct kvm_vcpu *vcpu;
	u32 nr_vms = 1000;
	bool mix_modes = false;
	int option;

	while ((option = getopt(argc, argv, "mn:")) == 'm' || option == 'n') {
		if (option == 'm')
			mix_modes = true;
		else
			nr_vms = atoi_positive("The number of VMs", optarg);
	}

	if (option != -1 || optind < argc) {
		fprintf(stderr, "usage: %s [-m] [-n VMS]\n  -m  mix the two modes\n", argv[0]);
		return 2;
	}

	lbr_require();
	use_metrics = kvm_perf_caps() & PERF_CAP_METRICS;
	use_pebs = host_has_guest_pebs();

	vcpu = lbr_create(guest_code);
	if (use_pebs)
		pebs_format_enable(vcpu);
	sync_global_to_guest(vcpu->vm, use_pebs);
	sync_global_to_guest(vcpu->vm, use_metrics);

	vpmu_run_to(&vcpu, 0);
	for (u32 i = 1; i < nr_vms; i++) {
		/* Each mode follows itself, and the other. */
		if (mix_modes)
			vpmu_require_mode(i & 2);

		vcpu = vpmu_renew(vcpu);
		vcpu_set_msr(vcpu, MSR_IA32_PERF_CAPABILITIES, kvm_perf_caps());
		vpmu_run_to(&vcpu, 0);
	}
	kvm_vm_free(vcpu->vm);

	assert_host_has_counters();
	assert_host_has_lbrs();
	pr_info("%u VMs, with LBRs%s%s\n", nr_vms, use_pebs ? ", PEBS" : "",
		use_metrics ? ", topdown metrics" : "");
	return 0;
}
