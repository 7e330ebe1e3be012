// SPDX-License-Identifier: GPL-2.0-only
/*
 * PERF_METRICS.  It is one piece of state with fixed counter 3, and enters and
 * leaves hardware together with that counter.
 */
#include <linux/kvm_host.h>

#include "pmu.h"
#include "vmx.h"

u64 intel_pmu_read_metrics(struct kvm_pmu *pmu)
{
	/* Perf updates the metrics when it reads the vmetrics event. */
	pmc_read_counter(&pmu->fixed_counters[KVM_FIXED_PMC_SLOTS]);

	return pmu->perf_metrics;
}

void intel_pmu_write_metrics(struct kvm_pmu *pmu, u64 data)
{
	struct kvm_pmc *slots = &pmu->fixed_counters[KVM_FIXED_PMC_SLOTS];

	/* Take the pair out of hardware, or perf would save over the write. */
	pmc_write_counter(slots, pmc_read_counter(slots));

	pmu->perf_metrics = data;
}

/* A mediated PMU leaves the pair in hardware for as long as the vCPU is loaded. */
void intel_pmu_put_metrics(struct kvm_vcpu *vcpu)
{
	if (kvm_vcpu_has_mediated_pmu(vcpu) && kvm_pmu_has_metrics(vcpu_to_pmu(vcpu)))
		perf_guest_metrics_scrub();
}
