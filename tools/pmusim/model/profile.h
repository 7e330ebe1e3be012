/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef PMUSIM_PROFILE_H
#define PMUSIM_PROFILE_H

#include <stdbool.h>
#include <stdint.h>

/* Which general-purpose counters can count the codes that match under a mask. */
struct pmu_constraint {
	uint16_t code, mask;
	uint8_t counters;
};

/* All that differs between the modelled CPUs. */
struct pmu_profile {
	const char *name;
	uint32_t signature, microcode;

	/* Only AMD's CPUs have these.  The features of IBS are as in CPUID. */
	bool amd, freezes, virtual_counters;
	uint32_t ibs_features;
	uint32_t restart_event;

	unsigned int version, nr_gp;
	uint32_t fixed_counters;
	/* Lock elision is enumerated, and never starts a transaction. */
	bool hle;
	/* Architectural events in CPUID leaf 0xa; their bitmap in leaf 0x23, if any. */
	unsigned int nr_arch_events;
	uint32_t leaf23_events;
	uint64_t capabilities;
	unsigned int slots_per_cycle, nr_metrics;
	unsigned int lbr_depth;

	/* Event select and unit mask; valid bits are zero for an absent MSR. */
	uint16_t offcore_event[2], frontend_event;
	uint64_t offcore_valid, frontend_valid, snoop_valid;
	uint16_t load_latency_event, store_latency_event;

	/* The first match decides.  The list ends with a mask of zero, and may be NULL. */
	const struct pmu_constraint *constraints;

	/* Counters that can reload one another. */
	uint64_t reload_counters;

	/* Counters whose record describes the very event that overflowed them. */
	uint64_t pdist_counters;
	/* Records have instruction latency beside cache latency. */
	bool pebs_insn_latency;
	bool pebs_ept_friendly;
	bool vmx_saves_global_ctrl;
};

/* Returns NULL for an unknown name. */
const struct pmu_profile *pmu_find_profile(const char *name);
/* Give a profile other fixed counters.  Returns false if it cannot have them. */
bool pmu_set_fixed_counters(struct pmu_profile *profile, uint64_t mask);
bool pmu_has_arch_lbr(const struct pmu_profile *profile);
bool pmu_has_arch_pebs(const struct pmu_profile *profile);

#endif
