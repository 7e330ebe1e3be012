// SPDX-License-Identifier: GPL-2.0-only
/* The layout of PEBS records, formats 2 to 5. */
#include "internal.h"

/* Data source encodings. */
static const uint8_t sources[] = {
	[PMU_L1] = 0x1, [PMU_L2] = 0x3, [PMU_L3] = 0x4, [PMU_RAM] = 0xa,
};

static uint64_t latency_word(const struct pmu *pmu, enum pmu_level level)
{
	uint64_t latency = pmu_latency(level);

	/* The instruction takes a cycle more than its cache access. */
	return pmu->config.profile->pebs_insn_latency ? latency << 32 | (latency + 1) : latency;
}

/* Data address, source and latency.  A load has precedence over a store. */
static uint64_t *put_memory(const struct pmu *pmu, uint64_t *out)
{
	const struct pmu_pebs *pebs = &pmu->pebs;

	for (unsigned int i = 0; i < 3; i++)
		out[i] = 0;

	for (uint64_t due = pebs->due; due;) {
		enum pmu_event event = counter_event(pmu, pop_counter(&due));

		if (event >= PMU_EV_LOADS) {
			out[0] = pebs->insn.load_addr;
			out[1] = sources[pebs->cost.load_level];
			out[2] = latency_word(pmu, pebs->cost.load_level);
			break;
		}
		if (event == PMU_EV_STORE_LATENCY) {
			out[0] = pebs->insn.store_addr;
			out[1] = sources[pebs->cost.store_level];
			out[2] = latency_word(pmu, pebs->cost.store_level);
		} else if (event == PMU_EV_STORES) {
			out[0] = pebs->insn.store_addr;
			out[1] = pebs->cost.store_level == PMU_L1;
		}
	}
	return out + 3;
}

static uint64_t *put_fixed_record(const struct pmu *pmu, const struct pmu_cpu_state *state,
				  uint64_t *out)
{
	static const uint8_t order[16] = { 0, 3, 1, 2, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15 };
	bool format3 = CAP_PEBS_FORMAT(pmu->config.profile->capabilities) == 3;

	*out++ = state->rflags;
	*out++ = state->rip;
	for (unsigned int i = 0; i < ARRAY_SIZE(order); i++)
		*out++ = state->gpr[order[i]];
	*out++ = format3 ? pmu->pebs.due : pmu->status;
	out = put_memory(pmu, out);
	*out++ = pmu->pebs.insn.ip;
	/* TSX abort information */
	*out++ = 0;
	if (format3)
		*out++ = state->tsc;
	return out;
}

/* PEBS_DATA_CFG as it applies to this record. */
static uint64_t applied_config(const struct pmu *pmu)
{
	uint64_t config = 0, max_lbrs = (uint64_t)(pmu->lbr.depth - 1) << DATA_CFG_NR_LBRS_SHIFT;

	for (uint64_t due = pmu->pebs.due; due;) {
		if (counter_control(pmu, pop_counter(&due)) & EVTSEL_ADAPTIVE)
			config = pmu->pebs.data_cfg;
	}
	if (config & DATA_CFG_LBRS && (config & DATA_CFG_NR_LBRS) > max_lbrs)
		config = (config & ~DATA_CFG_NR_LBRS) | max_lbrs;
	return config;
}

static uint64_t *put_lbrs(const struct pmu_lbr *lbr, unsigned int nr, uint64_t *out)
{
	for (unsigned int i = 0; i < nr; i++) {
		const struct pmu_lbr_entry *entry = &lbr->entry[lbr_slot(lbr, i)];

		*out++ = entry->from;
		*out++ = entry->to;
		*out++ = entry->info;
	}
	return out;
}

static uint64_t *put_adaptive_record(const struct pmu *pmu, const struct pmu_cpu_state *state,
				     uint64_t *record)
{
	uint64_t config = applied_config(pmu), *out = record + 1;

	*out++ = pmu->pebs.insn.ip;
	*out++ = pmu->pebs.due;
	*out++ = state->tsc;

	if (config & DATA_CFG_MEMORY) {
		out = put_memory(pmu, out);
		/* TSX abort information */
		*out++ = 0;
	}
	if (config & DATA_CFG_GPRS) {
		*out++ = state->rflags;
		*out++ = state->rip;
		for (unsigned int i = 0; i < ARRAY_SIZE(state->gpr); i++)
			*out++ = state->gpr[i];
	}
	if (config & DATA_CFG_XMMS) {
		for (unsigned int i = 0; i < ARRAY_SIZE(state->xmm); i++)
			*out++ = state->xmm[i];
	}
	if (config & DATA_CFG_LBRS)
		out = put_lbrs(&pmu->lbr, (config >> DATA_CFG_NR_LBRS_SHIFT) + 1, out);

	record[0] = (uint64_t)(out - record) * 8 << 48 | config;
	if (pmu->config.profile->capabilities & CAP_RETIRE_LATENCY)
		record[0] |= (uint64_t)pmu->pebs.cost.events[PMU_EV_CYCLES] << 32;
	return out;
}

/* Returns the number of words, at most PEBS_MAX_WORDS. */
unsigned int pebs_build_record(const struct pmu *pmu, uint64_t *record)
{
	struct pmu_cpu_state state = {};

	pmu->config.ops->get_state(pmu->config.cpu, &state);
	if (has_pebs_baseline(pmu->config.profile))
		return put_adaptive_record(pmu, &state, record) - record;
	return put_fixed_record(pmu, &state, record) - record;
}
