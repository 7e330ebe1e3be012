// SPDX-License-Identifier: GPL-2.0-only
/* The counts behind pmusim --profile: the host's retired instructions, by address. */
#include <unordered_map>

#include "pmu_glue.h"
#include "pmu_hotspots.hh"

bool pmusim_hotspots_on;

static std::unordered_map<uint64_t, uint64_t> hits;

/* While this is on, every CPU stays busy, which is what makes Bochs report each instruction. */
void pmusim_enable_hotspots(bool on)
{
	pmusim_hotspots_on = on;
	for (unsigned int n = 0; n < BX_SMP_PROCESSORS; n++)
		pmusim_update(BX_CPU(n));
}

void pmusim_count_hotspot(BX_CPU_C *cpu)
{
	/* The kernel has the upper half.  All else is one sum, at address 0. */
	if (!cpu->pmu.glue->in_guest)
		hits[(int64_t)cpu->prev_rip < 0 ? cpu->prev_rip : 0]++;
}

std::vector<pmusim_hotspot> pmusim_take_hotspots(void)
{
	std::vector<pmusim_hotspot> taken;

	for (const auto &hit : hits)
		taken.push_back({ hit.first, hit.second });
	hits.clear();
	return taken;
}
