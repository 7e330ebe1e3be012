// SPDX-License-Identifier: GPL-2.0-only
/* The counters of AMD's L3 cache.  RDPMC reads them, in a guest as in the host. */
#include "internal.h"

#define MSR_L3_COUNTERS		0xc0010230
#define RDPMC_L3		10
#define EVENT_LOOKUPS		0x04

enum pmu_msr_result uncore_msr(struct pmu *pmu, struct msr_access *acc)
{
	unsigned int i = (acc->msr - MSR_L3_COUNTERS) / 2;

	if (i >= PMU_NR_L3_COUNTERS)
		return PMU_MSR_UNKNOWN;
	if (acc->msr % 2)
		return msr_lenient(acc, &pmu->l3[i].value, COUNTER_MASK);
	return msr_plain(acc, &pmu->l3[i].evtsel, ~0ULL);
}

bool uncore_rdpmc(const struct pmu *pmu, uint32_t ecx, uint64_t *val)
{
	if (ecx - RDPMC_L3 >= PMU_NR_L3_COUNTERS)
		return false;

	*val = pmu->l3[ecx - RDPMC_L3].value;
	return true;
}

static bool counts_lookups(uint64_t evtsel)
{
	return (evtsel & (EVTSEL_EN | EVTSEL_EVENT)) == (EVTSEL_EN | EVENT_LOOKUPS);
}

bool uncore_is_counting(const struct pmu *pmu)
{
	for (unsigned int i = 0; i < PMU_NR_L3_COUNTERS; i++) {
		if (counts_lookups(pmu->l3[i].evtsel))
			return true;
	}
	return false;
}

void uncore_count(struct pmu *pmu, const struct pmu_cost *cost)
{
	for (unsigned int i = 0; i < PMU_NR_L3_COUNTERS; i++) {
		if (counts_lookups(pmu->l3[i].evtsel))
			pmu->l3[i].value =
				(pmu->l3[i].value + cost->events[PMU_EV_LLC_REFERENCES]) &
				COUNTER_MASK;
	}
}
