// SPDX-License-Identifier: GPL-2.0-only
/* AMD's core counters and PerfMonV2: their registers and their events. */
#include "internal.h"

#define NR_LEGACY_COUNTERS	4

/* A code has the unit mask above the twelve bits of the event. */
static const struct {
	uint32_t code;
	enum pmu_event event;
} encodings[] = {
	{ 0x00076, PMU_EV_CYCLES },
	{ 0x01120, PMU_EV_REF_CYCLES },
	{ 0x000c0, PMU_EV_INSTRUCTIONS },
	{ 0x000c1, PMU_EV_RETIRING },
	{ 0x000c2, PMU_EV_BRANCHES },
	{ 0x000c3, PMU_EV_MISPREDICTS },
	{ 0x000c4, PMU_EV_TAKEN_BRANCHES },
	{ 0x00040, PMU_EV_LOADS_OR_STORES },
	{ 0x01029, PMU_EV_LOADS },
	{ 0x02029, PMU_EV_STORES },
	{ 0x04029, PMU_EV_LOADS_AND_STORES },
	{ 0xc8060, PMU_EV_L1_MISS },
	{ 0xff060, PMU_EV_L1_MISS },
	{ 0x09064, PMU_EV_L2_MISS },
	{ 0x070aa, PMU_EV_DISPATCHED },
	{ 0x011a0, PMU_EV_FRONTEND_BOUND },
	{ 0x1e1a0, PMU_EV_BACKEND_BOUND },
	{ 0x020d6, PMU_EV_WAIT_CYCLES },
	{ 0xa20d6, PMU_EV_LOAD_WAIT_CYCLES },
	{ 0x001c2, PMU_EV_HEAVY_OPS },
};

enum pmu_event amd_event(const struct pmu_profile *profile, uint64_t evtsel)
{
	uint32_t code = (evtsel & 0xff00) << 4 | (evtsel >> 24 & 0xf00) | (evtsel & EVTSEL_EVENT);

	for (unsigned int i = 0; i < ARRAY_SIZE(encodings); i++) {
		if (encodings[i].code == code)
			return encodings[i].event;
	}
	return code == profile->restart_event ? PMU_EV_MACHINE_CLEARS : PMU_EV_NONE;
}

bool amd_counts_in_this_mode(const struct pmu *pmu, uint64_t evtsel)
{
	if (!(evtsel & (AMD_EVTSEL_GUEST | AMD_EVTSEL_HOST)))
		return true;
	if (pmu->svm.controls & SVM_VIRTUAL_COUNTERS &&
	    pmu_has_quirk(pmu, QUIRK_VIRTUAL_COUNTERS_IGNORE_MODE))
		return true;
	return pmu->svm.enabled &&
	       evtsel & (pmu->svm.in_guest ? AMD_EVTSEL_GUEST : AMD_EVTSEL_HOST);
}

bool amd_rdpmc(const struct pmu *pmu, uint32_t ecx, uint64_t *val)
{
	if (ecx >= pmu->config.profile->nr_gp)
		return uncore_rdpmc(pmu, ecx, val);

	*val = pmu->counter[ecx].value;
	return true;
}

static enum pmu_msr_result counter_msr(struct pmu *pmu, struct msr_access *acc, unsigned int idx,
				       bool selector)
{
	if (selector)
		return msr_lenient(acc, &pmu->evtsel[idx], AMD_EVTSEL_VALID);
	return msr_lenient(acc, &pmu->counter[idx].value, COUNTER_MASK);
}

enum pmu_msr_result amd_counters_msr(struct pmu *pmu, struct msr_access *acc)
{
	const struct pmu_profile *profile = pmu->config.profile;
	uint64_t valid = all_counters(profile), bits = 0;
	unsigned int pair = acc->msr - MSR_AMD_COUNTERS;

	if (pair < 2 * profile->nr_gp)
		return counter_msr(pmu, acc, pair / 2, !(pair % 2));
	if (msr_in(acc, MSR_AMD_LEGACY_EVTSEL0, NR_LEGACY_COUNTERS))
		return counter_msr(pmu, acc, acc->msr - MSR_AMD_LEGACY_EVTSEL0, true);
	if (msr_in(acc, MSR_AMD_LEGACY_PMC0, NR_LEGACY_COUNTERS))
		return counter_msr(pmu, acc, acc->msr - MSR_AMD_LEGACY_PMC0, false);
	if (acc->msr == MSR_AMD_GLOBAL_CTL)
		return msr_lenient(acc, &pmu->global_ctrl, valid);

	if (profile->freezes)
		valid |= STATUS_LBR_FRZ | STATUS_CTR_FRZ;

	switch (acc->msr) {
	case MSR_AMD_GLOBAL_STATUS:
		acc->val = pmu->status;
		return PMU_MSR_OK;
	case MSR_AMD_STATUS_CLEAR:
		msr_lenient(acc, &bits, valid);
		pmu->status &= ~bits;
		return PMU_MSR_OK;
	case MSR_AMD_STATUS_SET:
		msr_lenient(acc, &bits, valid);
		pmu->status |= bits;
		return PMU_MSR_OK;
	}
	return PMU_MSR_UNKNOWN;
}
