// SPDX-License-Identifier: GPL-2.0-only
/* The PMU's interrupts, with their skid, and the freezes that come with a PMI. */
#include "internal.h"

/* A 64-bit linear congruential generator, whose high half is the good one. */
uint32_t pmu_random(struct pmu *pmu)
{
	pmu->random = pmu->random * 6364136223846793005ULL + 1442695040888963407ULL;
	return pmu->random >> 32;
}

static void freeze(struct pmu *pmu)
{
	bool streamlined = pmu->config.profile->version >= 4 || is_amd(pmu);
	bool lbrs_on = pmu->debugctl & DEBUGCTL_LBR || pmu->lbr.ctl & LBR_CTL_EN ||
		       pmu->lbr.extension;

	if (pmu->debugctl & DEBUGCTL_FREEZE_LBRS &&
	    (lbrs_on || !pmu_has_quirk(pmu, QUIRK_IDLE_LBRS_DONT_FREEZE))) {
		if (streamlined)
			pmu->status |= STATUS_LBR_FRZ;
		else
			pmu->debugctl &= ~DEBUGCTL_LBR;
	}
	if (pmu->debugctl & DEBUGCTL_FREEZE_PERFMON) {
		if (streamlined)
			pmu->status |= STATUS_CTR_FRZ;
		else
			pmu->global_ctrl = 0;
	}
	pmu_refresh(pmu);
}

static bool is_virtual(const struct pmu *pmu, enum pmu_source source)
{
	return pmu->svm.controls & (source == PMU_IBS ? SVM_VIRTUAL_IBS : SVM_VIRTUAL_COUNTERS);
}

void interrupt_deliver(struct pmu *pmu, enum pmu_source source)
{
	struct pmu_flight *flight = &pmu->flight[source];
	bool delivered = true;

	if (flight->to_guest)
		pmu->config.ops->virtual_nmi(pmu->config.cpu);
	else
		delivered = pmu->config.ops->interrupt(pmu->config.cpu, source);

	/* One that waits is tried again after each instruction. */
	flight->skid_left = !delivered && pmu_has_quirk(pmu, QUIRK_MASKED_PMI_WAITS);
}

/* A request made while an interrupt is on its way joins that interrupt. */
void interrupt_raise(struct pmu *pmu, enum pmu_source source)
{
	struct pmu_flight *flight = &pmu->flight[source];

	if (flight->skid_left && flight->to_guest == is_virtual(pmu, source))
		return;
	if (flight->skid_left)
		interrupt_deliver(pmu, source);

	pmu->nr_pmis++;
	flight->to_guest = is_virtual(pmu, source);
	flight->skid_left = pmu_random(pmu) % (pmu->config.max_skid + 1ULL);
	if (!flight->skid_left)
		interrupt_deliver(pmu, source);
}

/* The freeze is immediate. */
void pmi_request(struct pmu *pmu)
{
	freeze(pmu);
	interrupt_raise(pmu, PMU_COUNTERS);
}

void interrupts_skid(struct pmu *pmu)
{
	for (unsigned int source = 0; source < PMU_NR_SOURCES; source++) {
		if (pmu->flight[source].skid_left && !--pmu->flight[source].skid_left)
			interrupt_deliver(pmu, source);
	}
}

/* Skid is measured in instructions, and a halted CPU retires none. */
void pmu_halt(struct pmu *pmu)
{
	for (unsigned int source = 0; source < PMU_NR_SOURCES; source++) {
		if (pmu->flight[source].skid_left)
			interrupt_deliver(pmu, source);
	}
}
