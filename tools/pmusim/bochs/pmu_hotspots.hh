/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef PMUSIM_PMU_HOTSPOTS_HH
#define PMUSIM_PMU_HOTSPOTS_HH

#include <stdint.h>
#include <vector>

struct pmusim_hotspot {
	uint64_t address;
	uint64_t instructions;
};

/* Taking the counts starts them afresh. */
std::vector<pmusim_hotspot> pmusim_take_hotspots(void);

#endif
