// SPDX-License-Identifier: GPL-2.0-only
/*
 * The streamlined freeze of Intel PMU version 4.
 *
 * LBR_FRZ and CTR_FRZ in the vCPU's PERF_GLOBAL_STATUS are the only state.
 * What hardware may do is derived from them, so they need no care on nested
 * transitions and can be restored in any order.
 */
#include <linux/kvm_host.h>

#include "pmu.h"
#include "vmx.h"

void intel_pmu_freeze_on_pmi(struct kvm_vcpu *vcpu)
{
	struct kvm_pmu *pmu = vcpu_to_pmu(vcpu);
	u64 debugctl, frozen = 0;

	if (!kvm_pmu_has_perfmon_v4(pmu))
		return;

	debugctl = vmx_guest_debugctl_read(vcpu);
	if (debugctl & DEBUGCTLMSR_FREEZE_LBRS_ON_PMI)
		frozen |= GLOBAL_STATUS_LBRS_FROZEN;
	if (debugctl & DEBUGCTLMSR_FREEZE_PERFMON_ON_PMI)
		frozen |= GLOBAL_STATUS_COUNTERS_FROZEN;

	kvm_pmu_update_global_status(pmu, 0, frozen);
}

bool intel_pmu_lbrs_frozen(struct kvm_vcpu *vcpu)
{
	return vcpu_to_pmu(vcpu)->global_status & GLOBAL_STATUS_LBRS_FROZEN;
}

/*
 * Is it up to KVM to keep the LBRs from recording?  A mediated PMU has LBR_FRZ
 * in hardware, where the guest can clear it without an exit.
 */
bool intel_pmu_emulates_lbr_freeze(struct kvm_vcpu *vcpu)
{
	return intel_pmu_lbrs_frozen(vcpu) && !kvm_vcpu_has_mediated_pmu(vcpu);
}
