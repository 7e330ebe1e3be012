// SPDX-License-Identifier: GPL-2.0-only
/*
 * When a PEBS record is written to the debug store, and what follows.
 *
 * A counter is armed while it runs with PEBS enabled and its overflow bit set.
 * There is no hidden state, so saving and restoring the registers keeps a
 * pending record, and clearing the bit drops it.
 */
#include "internal.h"

uint64_t pebs_counters(const struct pmu *pmu)
{
	if (has_pebs_baseline(pmu->config.profile))
		return pmu->pebs.enable;
	return pmu->pebs.enable & LOW_BITS(PMU_FIXED_BASE);
}

enum pmu_msr_result pebs_msr(struct pmu *pmu, struct msr_access *acc)
{
	const struct pmu_profile *profile = pmu->config.profile;
	bool baseline = has_pebs_baseline(profile);

	if (acc->msr == MSR_DS_AREA)
		return msr_address(acc, &pmu->pebs.ds_area);
	if (acc->msr == MSR_PEBS_ENABLE)
		return msr_plain(acc, &pmu->pebs.enable,
				 baseline ? all_counters(profile) : 0xf0000000fULL);
	if (acc->msr == MSR_PEBS_DATA_CFG && baseline)
		return msr_plain(acc, &pmu->pebs.data_cfg, DATA_CFG_VALID);
	return PMU_MSR_UNKNOWN;
}

static bool is_precise(const struct pmu *pmu, unsigned int idx)
{
	return !has_pebs_baseline(pmu->config.profile) ||
	       counter_event(pmu, idx) >= PMU_EV_INSTRUCTIONS;
}

static bool is_pdist(const struct pmu *pmu, unsigned int idx)
{
	return pmu->config.profile->pdist_counters & BIT_ULL(idx) &&
	       !(counter_control(pmu, idx) &
		 (EVTSEL_INV | EVTSEL_ANY | EVTSEL_EDGE | EVTSEL_CMASK));
}

/* @recurred has the counters that were armed before this instruction, and counted it. */
void pebs_trigger(struct pmu *pmu, uint64_t armed, uint64_t recurred,
		  const struct pmu_insn *insn, const struct pmu_cost *cost)
{
	struct pmu_pebs *pebs = &pmu->pebs;

	while (armed) {
		unsigned int idx = pop_counter(&armed);

		if (recurred & BIT_ULL(idx) || !is_precise(pmu, idx) ||
		    (is_pdist(pmu, idx) && cost->events[counter_event(pmu, idx)]))
			pebs->due |= BIT_ULL(idx);
	}
	pebs->insn = *insn;
	pebs->cost = *cost;
}

static uint64_t reload_addr(const struct pmu *pmu, unsigned int idx)
{
	/* Format 5 makes room for 32 general-purpose counters, format 4 for 8. */
	if (idx >= PMU_FIXED_BASE && CAP_PEBS_FORMAT(pmu->config.profile->capabilities) < 5)
		idx = idx - PMU_FIXED_BASE + 8;
	return pmu->pebs.ds_area + DS_PEBS_RELOAD + 8 * idx;
}

static bool ds_read(const struct pmu *pmu, uint64_t addr, uint64_t *val)
{
	const struct pmu_config *config = &pmu->config;

	if (!config->ops->probe(config->cpu, addr, sizeof(*val), false))
		return false;
	*val = config->ops->read(config->cpu, addr);
	return true;
}

/* Everything that can fault comes before the first change to memory or a register. */
static bool store_record(struct pmu *pmu, uint64_t *reload, bool *at_threshold)
{
	uint64_t record[PEBS_MAX_WORDS], index, max, threshold, size;
	const struct pmu_ops *ops = pmu->config.ops;
	uint64_t ds = pmu->pebs.ds_area;
	void *cpu = pmu->config.cpu;

	if (!ds_read(pmu, ds + DS_PEBS_INDEX, &index) || !ds_read(pmu, ds + DS_PEBS_MAX, &max) ||
	    !ds_read(pmu, ds + DS_PEBS_THRESHOLD, &threshold))
		return false;

	for (uint64_t due = pmu->pebs.due; due;) {
		unsigned int idx = pop_counter(&due);

		if (!ds_read(pmu, reload_addr(pmu, idx), &reload[idx]))
			return false;
	}

	/* A full buffer drops the record silently, but sampling goes on. */
	size = 8 * pebs_build_record(pmu, record);
	if (index > max || max - index < size)
		return true;

	if (!ops->probe(cpu, index, size, true) ||
	    !ops->probe(cpu, ds + DS_PEBS_INDEX, sizeof(index), true))
		return false;

	for (unsigned int i = 0; i < size / 8; i++)
		ops->write(cpu, index + 8 * i, record[i]);
	ops->write(cpu, ds + DS_PEBS_INDEX, index + size);
	*at_threshold = index + size >= threshold;
	return true;
}

void pmu_pebs_write(struct pmu *pmu)
{
	uint64_t reload[PMU_NR_INDICES], due = pmu->pebs.due;
	bool at_threshold = false;

	if (!store_record(pmu, reload, &at_threshold)) {
		pmu_pebs_lose(pmu);
		return;
	}

	for (uint64_t left = due; left;) {
		unsigned int idx = pop_counter(&left);

		pmu->counter[idx].value = reload[idx] & COUNTER_MASK;
	}
	pmu->status &= ~due;
	pmu->pebs.due = 0;

	if (at_threshold)
		pmu->status |= STATUS_DS_BUFFER;
	if (at_threshold || counters_interrupt(pmu, due))
		pmi_request(pmu);
}

/* The counters stay armed, so a later instruction triggers the record again. */
void pmu_pebs_postpone(struct pmu *pmu)
{
	pmu->pebs.due = 0;
}

/* The counters run on from zero, as their reload values may be out of reach. */
void pmu_pebs_lose(struct pmu *pmu)
{
	pmu->status &= ~pmu->pebs.due;
	pmu->pebs.due = 0;
}
