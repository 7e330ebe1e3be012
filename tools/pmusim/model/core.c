// SPDX-License-Identifier: GPL-2.0-only
/* Pass what the CPU reports on to the facilities, in architectural order. */
#include <string.h>

#include "internal.h"

void pmu_reset(struct pmu *pmu, const struct pmu_config *config)
{
	memset(pmu, 0, sizeof(*pmu));
	pmu->config = *config;
	pmu->random = config->seed;
	pmu->global_ctrl = LOW_BITS(config->profile->nr_gp);
	pmu->lbr.depth = config->profile->lbr_depth;
	platform_reset(pmu);
}

/* Call after changing any register that decides what counts or is logged. */
void pmu_refresh(struct pmu *pmu)
{
	for (int user = 0; user < 2; user++) {
		counters_refresh(pmu, user);
		pmu->logging[user] = lbr_enabled(pmu, user);
	}
	pmu->unfiltered = ibs_is_sampling(pmu) || uncore_is_counting(pmu);
}

typedef enum pmu_msr_result msr_handler(struct pmu *pmu, struct msr_access *acc);

static enum pmu_msr_result access_msr(struct pmu *pmu, struct msr_access *acc)
{
	static msr_handler *const intel[] = {
		global_msr, counters_msr, metrics_msr, selectors_msr, pebs_ds_msr, pebs_arch_msr,
		lbr_legacy_msr, lbr_arch_msr, platform_msr, NULL,
	};
	static msr_handler *const amd[] = {
		amd_counters_msr, amd_lbr_msr, ibs_msr, uncore_msr, amd_platform_msr, NULL,
	};
	msr_handler *const *facility = is_amd(pmu) ? amd : intel;
	enum pmu_msr_result ret = PMU_MSR_UNKNOWN;

	while (*facility && ret == PMU_MSR_UNKNOWN)
		ret = (*facility++)(pmu, acc);
	return ret;
}

enum pmu_msr_result pmu_rdmsr(struct pmu *pmu, uint32_t msr, uint64_t *val)
{
	struct msr_access acc = { .msr = msr };
	enum pmu_msr_result ret = access_msr(pmu, &acc);

	if (ret == PMU_MSR_OK)
		*val = acc.val;
	return ret;
}

enum pmu_msr_result pmu_wrmsr(struct pmu *pmu, uint32_t msr, uint64_t val)
{
	struct msr_access acc = { .msr = msr, .write = true, .val = val };
	enum pmu_msr_result ret = access_msr(pmu, &acc);

	if (ret == PMU_MSR_OK) {
		pmu_refresh(pmu);
		pebs_after_wrmsr(pmu);
	}
	return ret;
}

void pmu_count(struct pmu *pmu, const struct pmu_insn *insn, const struct pmu_cost *cost)
{
	uint64_t running = pmu->running[!!insn->cpl].mask;
	uint64_t pebs = pmu->pebs.enable ? pebs_counters(pmu) & running : 0;
	uint64_t was_set = pmu->status, advanced, wrapped;
	bool pmi = false;

	wrapped = counters_count(pmu, insn->cpl, running, cost, &advanced);
	pmu->status |= wrapped;
	if (pmu_has_quirk(pmu, QUIRK_SET_DOES_NOT_ARM))
		was_set &= ~pmu->pebs.set_by_software;
	pmu->pebs.set_by_software &= ~wrapped;

	/* What a PEBS counter's overflow sets off follows its record. */
	if (wrapped & ~pebs) {
		reload_after_overflow(pmu, wrapped & ~pebs);
		if (is_amd(pmu) && pmu_has_quirk(pmu, QUIRK_STATUS_HOLDS_PMI))
			wrapped &= ~was_set;
		pmi = counters_interrupt(pmu, wrapped & ~pebs);
	}

	if (running & BIT_ULL(SLOTS_COUNTER) && pmu->global_ctrl & GLOBAL_METRICS &&
	    metrics_count(pmu, cost)) {
		pmu->status |= GLOBAL_METRICS;
		pmi = true;
	}
	if (pmu->status & pebs)
		pebs_trigger(pmu, pmu->status & pebs, was_set & advanced, insn, cost);
	if (pmi)
		pmi_request(pmu);
}

/* The PMI has no skid, as its thread may be halted. */
static void count_for_sibling(struct pmu *sibling, bool user, const struct pmu_cost *cost)
{
	uint64_t advanced, wrapped;

	wrapped = counters_count(sibling, user, sibling->running[user].any_thread, cost, &advanced);
	sibling->status |= wrapped;
	if (counters_interrupt(sibling, wrapped & ~pebs_counters(sibling))) {
		pmi_request(sibling);
		pmu_halt(sibling);
	}
}

void pmu_retire(struct pmu *pmu, const struct pmu_insn *insn)
{
	bool counting = pmu->running[!!insn->cpl].nr, watched = pmu_watchers(pmu, insn->cpl);
	struct pmu_cost cost = {};

	interrupts_skid(pmu);

	if (counting || watched || pmu->logging[!!insn->cpl] || pmu->unfiltered)
		pmu_cost_insn(&pmu->pipeline, pmu->config.profile->slots_per_cycle,
			      &pmu->selectors, insn, &cost);
	else if (insn->cpl)
		pmu_warm(&pmu->pipeline, insn);

	/* A branch that overflows a counter is logged before the freeze. */
	if (insn->branch >= PMU_BR_COND && pmu->logging[!!insn->next_cpl])
		lbr_log(pmu, insn, cost.events[PMU_EV_MISPREDICTS]);

	if (counting)
		pmu_count(pmu, insn, &cost);
	if (pmu->unfiltered) {
		ibs_retire(pmu, insn, &cost);
		uncore_count(pmu, &cost);
	}
	if (watched)
		count_for_sibling(pmu->sibling, insn->cpl, &cost);
}
