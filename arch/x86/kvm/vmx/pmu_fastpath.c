// SPDX-License-Identifier: GPL-2.0-only
/*
 * The exits of a PMI handler in a perf-backed guest, handled with interrupts
 * still disabled.  Whatever could sleep is left to the slow path.
 */
#include <linux/kvm_host.h>

#include "pmu.h"
#include "trace.h"
#include "vmx.h"
#include "x86.h"

/* Can the counter be read and written without calling into perf's core? */
static bool pmc_is_live(struct kvm_pmc *pmc)
{
	u64 value;

	return pmc && pmc_is_raw(pmc) && !pmc_has_metrics(pmc) &&
	       perf_guest_counter_peek(pmc->perf_event, &value);
}

/* A mediated PMU is still in hardware, so KVM's copy of it is stale. */
static bool has_fastpath(struct kvm_vcpu *vcpu)
{
	return kvm_pmu_has_perf_global_ctrl(vcpu_to_pmu(vcpu)) &&
	       !kvm_vcpu_has_mediated_pmu(vcpu);
}

static fastpath_t fastpath_result(int r)
{
	return r ? EXIT_FASTPATH_REENTER_GUEST : EXIT_FASTPATH_EXIT_USERSPACE;
}

fastpath_t intel_pmu_fastpath_rdpmc(struct kvm_vcpu *vcpu)
{
	struct kvm_pmu *pmu = vcpu_to_pmu(vcpu);
	u32 ecx = kvm_ecx_read(vcpu);
	struct kvm_pmc *pmc;

	if (!has_fastpath(vcpu))
		return EXIT_FASTPATH_NONE;

	pmc = get_gp_pmc(pmu, ecx, 0) ?:
	      get_fixed_pmc(pmu, ecx - INTEL_PMC_FIXED_RDPMC_BASE + MSR_CORE_PERF_FIXED_CTR0);

	return pmc_is_live(pmc) ? fastpath_result(kvm_emulate_rdpmc(vcpu)) : EXIT_FASTPATH_NONE;
}

fastpath_t intel_pmu_fastpath_rdmsr(struct kvm_vcpu *vcpu)
{
	u32 msr = kvm_ecx_read(vcpu);
	u64 data;

	if (msr != MSR_CORE_PERF_GLOBAL_STATUS || !has_fastpath(vcpu) ||
	    !kvm_msr_allowed(vcpu, msr, KVM_MSR_FILTER_READ))
		return EXIT_FASTPATH_NONE;

	data = vcpu_to_pmu(vcpu)->global_status;
	trace_kvm_msr_read(msr, data);

	kvm_eax_write(vcpu, data);
	kvm_edx_write(vcpu, data >> 32);
	return fastpath_result(kvm_skip_emulated_instruction(vcpu));
}

static bool is_fast_write(struct kvm_vcpu *vcpu, u32 msr)
{
	struct kvm_pmu *pmu = vcpu_to_pmu(vcpu);

	if (msr == MSR_CORE_PERF_GLOBAL_CTRL || msr == MSR_CORE_PERF_GLOBAL_OVF_CTRL)
		return true;

	if (fw_writes_is_enabled(vcpu) && pmc_is_live(get_gp_pmc(pmu, msr, MSR_IA32_PMC0)))
		return true;

	return pmc_is_live(get_fixed_pmc(pmu, msr) ?: get_gp_pmc(pmu, msr, MSR_IA32_PERFCTR0));
}

fastpath_t intel_pmu_fastpath_wrmsr(struct kvm_vcpu *vcpu)
{
	struct msr_data msr = {
		.index = kvm_ecx_read(vcpu),
		.data = kvm_read_edx_eax(vcpu),
	};

	if (!has_fastpath(vcpu) || !is_fast_write(vcpu, msr.index) ||
	    !kvm_msr_allowed(vcpu, msr.index, KVM_MSR_FILTER_WRITE) ||
	    kvm_pmu_set_msr(vcpu, &msr))
		return EXIT_FASTPATH_NONE;

	trace_kvm_msr_write(msr.index, msr.data);
	return fastpath_result(kvm_skip_emulated_instruction(vcpu));
}
