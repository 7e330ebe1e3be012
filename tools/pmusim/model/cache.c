// SPDX-License-Identifier: GPL-2.0-only
/*
 * Three levels of LRU cache.  They go by linear address, so that a program costs
 * the same wherever its pages are, in a guest as on the host.
 */
#include "cost.h"

unsigned int pmu_latency(enum pmu_level level)
{
	static const unsigned int cycles[] = {
		[PMU_L1] = 5, [PMU_L2] = 14, [PMU_L3] = 50, [PMU_RAM] = 150,
	};

	return cycles[level];
}

/* Never zero, which marks an empty way. */
static uint64_t tag_of(uint64_t addr)
{
	return (addr >> PMU_LINE_SHIFT) + 1;
}

/* Make the line the most recently used, and return whether it was there. */
static bool touch(struct pmu_cache_set *set, uint64_t tag)
{
	uint64_t displaced = tag;

	for (unsigned int way = 0; way < PMU_CACHE_WAYS; way++) {
		uint64_t found = set->tag[way];

		set->tag[way] = displaced;
		if (found == tag)
			return true;
		displaced = found;
	}
	return false;
}

enum pmu_level pmu_cache_access(struct pmu_caches *caches, uint64_t addr, bool code)
{
	struct pmu_cache_set *l1 = code ? caches->l1i : caches->l1d;
	uint64_t tag = tag_of(addr);

	if (touch(&l1[tag % PMU_L1_SETS], tag))
		return PMU_L1;
	if (touch(&caches->l2[tag % PMU_L2_SETS], tag))
		return PMU_L2;
	if (touch(&caches->l3[tag % PMU_L3_SETS], tag))
		return PMU_L3;
	return PMU_RAM;
}

static void evict(struct pmu_cache_set *set, uint64_t tag)
{
	for (unsigned int way = 0; way < PMU_CACHE_WAYS; way++) {
		if (set->tag[way] == tag)
			set->tag[way] = 0;
	}
}

void pmu_cache_flush_line(struct pmu_caches *caches, uint64_t addr)
{
	uint64_t tag = tag_of(addr);

	evict(&caches->l1i[tag % PMU_L1_SETS], tag);
	evict(&caches->l1d[tag % PMU_L1_SETS], tag);
	evict(&caches->l2[tag % PMU_L2_SETS], tag);
	evict(&caches->l3[tag % PMU_L3_SETS], tag);
}
