// SPDX-License-Identifier: GPL-2.0-only
/* Architectural PEBS: its two registers, and its buffer in physical memory. */
#include "internal.h"

#define PAGE_BYTES	4096ULL

enum pmu_msr_result pebs_arch_msr(struct pmu *pmu, struct msr_access *acc)
{
	if (!pmu_has_arch_pebs(pmu->config.profile))
		return PMU_MSR_UNKNOWN;

	switch (acc->msr) {
	case MSR_PEBS_BASE:
		return msr_plain(acc, &pmu->pebs.base, PEBS_BASE_ADDRESS | PEBS_BASE_ORDER);
	case MSR_PEBS_INDEX:
		return msr_plain(acc, &pmu->pebs.index, PEBS_INDEX_OFFSET | PEBS_INDEX_FULL |
							PEBS_INDEX_PMI | PEBS_INDEX_THRESHOLD);
	}
	return PMU_MSR_UNKNOWN;
}

/* A record touches at most two pages.  Both are translated before either is written. */
static void write_record(const struct pmu_config *config, uint64_t addr, const uint64_t *record,
			 unsigned int words)
{
	uint64_t room = PAGE_BYTES - addr % PAGE_BYTES, first, second = 0;

	first = config->ops->translate(config->cpu, addr);
	if (8 * words > room)
		second = config->ops->translate(config->cpu, addr + room);

	for (unsigned int at = 0; at < 8 * words; at += 8)
		config->ops->write_physical(config->cpu,
					    at < room ? first + at : second + at - room,
					    record[at / 8]);
}

/* Returns false if the buffer is full. */
static bool append_record(struct pmu *pmu)
{
	struct pmu_pebs *pebs = &pmu->pebs;
	uint64_t size = PAGE_BYTES << (pebs->base & PEBS_BASE_ORDER);
	uint64_t record[PEBS_MAX_WORDS], offset = pebs->index & PEBS_INDEX_OFFSET;
	unsigned int words = pebs_build_record(pmu, record);
	uint64_t end = offset + 8 * words;

	if (pebs->index & PEBS_INDEX_FULL || end > size || end > PEBS_INDEX_OFFSET)
		return false;

	write_record(&pmu->config, (pebs->base & PEBS_BASE_ADDRESS) + offset, record, words);
	pebs->index += 8 * words;
	return true;
}

static bool at_threshold(uint64_t index)
{
	return index & PEBS_INDEX_PMI &&
	       (index & PEBS_INDEX_OFFSET) >=
	       (index & PEBS_INDEX_THRESHOLD) >> PEBS_INDEX_THRESHOLD_SHIFT;
}

enum pebs_outcome pebs_arch_store(struct pmu *pmu)
{
	bool written = append_record(pmu);

	if (!written)
		pmu->pebs.index |= PEBS_INDEX_FULL;

	for (uint64_t due = pmu->pebs.due; due;)
		reload_counter(pmu, pop_counter(&due));

	return written && at_threshold(pmu->pebs.index) ? PEBS_AT_THRESHOLD : PEBS_DONE;
}
