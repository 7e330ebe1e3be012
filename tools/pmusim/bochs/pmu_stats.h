/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef PMUSIM_PMU_STATS_H
#define PMUSIM_PMU_STATS_H

#include <stdint.h>

/* The host is all that runs outside a guest of VMX or SVM. */
struct pmusim_stats {
	uint64_t vm_exits;
	uint64_t guest_pmis;
	uint64_t host_instructions;
	uint64_t host_msr_reads;
	uint64_t host_msr_writes;
	uint64_t host_rdpmcs;
	uint64_t host_lbr_accesses;
};

/* Totals over all CPUs since power-on. */
void pmusim_get_stats(struct pmusim_stats *stats);

/* pmu_hotspots.cc */
extern bool pmusim_hotspots_on;
void pmusim_enable_hotspots(bool on);

#endif
