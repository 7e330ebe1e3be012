/* SPDX-License-Identifier: GPL-2.0-only */
/* What the model's facilities call in one another. */
#ifndef PMUSIM_INTERNAL_H
#define PMUSIM_INTERNAL_H

#include "pmu.h"
#include "regs.h"

#define ARRAY_SIZE(a)		(sizeof(a) / sizeof(*(a)))
/* No record of any format is longer. */
#define PEBS_MAX_WORDS		256

/*
 * One RDMSR or WRMSR.  Each facility has one function for both directions, so
 * that it says only once whether a register exists.
 */
struct msr_access {
	uint32_t msr;
	bool write;
	uint64_t val;
};

/* What came of a PEBS record.  Unless it is lost, its counters have been reloaded. */
enum pebs_outcome {
	PEBS_LOST,
	PEBS_DONE,
	PEBS_AT_THRESHOLD,
};

static inline bool is_amd(const struct pmu *pmu)
{
	return pmu->config.profile->amd;
}

static inline bool msr_in(const struct msr_access *acc, uint32_t first, unsigned int nr)
{
	return acc->msr - first < nr;
}

static inline enum pmu_msr_result msr_plain(struct msr_access *acc, uint64_t *reg, uint64_t valid)
{
	if (acc->write && acc->val & ~valid)
		return PMU_MSR_FAULT;

	if (acc->write)
		*reg = acc->val;
	else
		acc->val = *reg;
	return PMU_MSR_OK;
}

/* A write drops the bits that are not @valid. */
static inline enum pmu_msr_result msr_lenient(struct msr_access *acc, uint64_t *reg, uint64_t valid)
{
	acc->val &= valid;
	return msr_plain(acc, reg, valid);
}

static inline enum pmu_msr_result msr_read_only(struct msr_access *acc, uint64_t val)
{
	if (acc->write)
		return PMU_MSR_FAULT;
	acc->val = val;
	return PMU_MSR_OK;
}

static inline uint64_t canonical(uint64_t addr)
{
	return addr & BIT_ULL(47) ? addr | ~LOW_BITS(48) : addr & LOW_BITS(48);
}

static inline enum pmu_msr_result msr_address(struct msr_access *acc, uint64_t *reg)
{
	if (acc->write && acc->val != canonical(acc->val))
		return PMU_MSR_FAULT;
	return msr_plain(acc, reg, ~0ULL);
}

static inline uint64_t all_counters(const struct pmu_profile *profile)
{
	return LOW_BITS(profile->nr_gp) | (uint64_t)profile->fixed_counters << PMU_FIXED_BASE;
}

static inline bool has_fixed_counter(const struct pmu_profile *profile, uint32_t i)
{
	return i < PMU_MAX_FIXED && profile->fixed_counters & BIT_ULL(i);
}

static inline bool has_pebs_baseline(const struct pmu_profile *profile)
{
	return profile->capabilities & CAP_PEBS_BASELINE;
}

/* Any counter, and any event, can have PEBS. */
static inline bool has_extended_pebs(const struct pmu_profile *profile)
{
	return has_pebs_baseline(profile) || pmu_has_arch_pebs(profile);
}

/* Remove the lowest counter from a non-empty mask, and return its index. */
static inline unsigned int pop_counter(uint64_t *mask)
{
	unsigned int idx = __builtin_ctzll(*mask);

	*mask &= *mask - 1;
	return idx;
}

/* amd_counters.c */
enum pmu_msr_result amd_counters_msr(struct pmu *pmu, struct msr_access *acc);
bool amd_rdpmc(const struct pmu *pmu, uint32_t ecx, uint64_t *val);
bool amd_counts_in_this_mode(const struct pmu *pmu, uint64_t evtsel);
enum pmu_event amd_event(const struct pmu_profile *profile, uint64_t evtsel);

/* amd_ibs.c */
enum pmu_msr_result ibs_msr(struct pmu *pmu, struct msr_access *acc);
void ibs_load(struct pmu *pmu, enum pmu_ibs_reg reg, uint64_t val);
bool ibs_is_sampling(const struct pmu *pmu);
void ibs_retire(struct pmu *pmu, const struct pmu_insn *insn, const struct pmu_cost *cost);

/* amd_lbr.c */
enum pmu_msr_result amd_lbr_msr(struct pmu *pmu, struct msr_access *acc);
void amd_lbr_log(struct pmu *pmu, const struct pmu_insn *insn, bool mispredicted);
bool amd_lbr_enabled(const struct pmu *pmu, bool user);

/* amd_platform.c */
enum pmu_msr_result amd_platform_msr(struct pmu *pmu, struct msr_access *acc);
void amd_cpuid(const struct pmu_profile *profile, uint32_t leaf, struct pmu_cpuid *regs);

/* amd_uncore.c */
enum pmu_msr_result uncore_msr(struct pmu *pmu, struct msr_access *acc);
bool uncore_rdpmc(const struct pmu *pmu, uint32_t ecx, uint64_t *val);
bool uncore_is_counting(const struct pmu *pmu);
void uncore_count(struct pmu *pmu, const struct pmu_cost *cost);

/* core.c */
void pmu_refresh(struct pmu *pmu);
void pmu_count(struct pmu *pmu, const struct pmu_insn *insn, const struct pmu_cost *cost);

/* counters.c */
enum pmu_msr_result counters_msr(struct pmu *pmu, struct msr_access *acc);
uint64_t counter_control(const struct pmu *pmu, unsigned int idx);
bool counter_is_selected(const struct pmu *pmu, unsigned int idx);
bool counters_interrupt(const struct pmu *pmu, uint64_t mask);
void counters_refresh(struct pmu *pmu, bool user);
uint64_t counters_count(struct pmu *pmu, bool user, uint64_t mask, const struct pmu_cost *cost,
			uint64_t *advanced);

/* events.c */
enum pmu_msr_result selectors_msr(struct pmu *pmu, struct msr_access *acc);
enum pmu_event counter_event(const struct pmu *pmu, unsigned int idx);

/* global.c */
enum pmu_msr_result global_msr(struct pmu *pmu, struct msr_access *acc);

/* lbr.c, lbr_arch.c, lbr_legacy.c */
bool lbr_enabled(const struct pmu *pmu, bool user);
void lbr_log(struct pmu *pmu, const struct pmu_insn *insn, bool mispredicted);
bool lbr_is_selected(const struct pmu_lbr *lbr, enum pmu_branch branch);
unsigned int lbr_slot(const struct pmu_lbr *lbr, unsigned int age);
enum pmu_msr_result lbr_arch_msr(struct pmu *pmu, struct msr_access *acc);
enum pmu_msr_result lbr_legacy_msr(struct pmu *pmu, struct msr_access *acc);

/* metrics.c */
enum pmu_msr_result metrics_msr(struct pmu *pmu, struct msr_access *acc);
uint64_t metrics_read(const struct pmu *pmu);
void metrics_clear(struct pmu *pmu);
bool metrics_count(struct pmu *pmu, const struct pmu_cost *cost);

/* pebs.c, pebs_arch.c, pebs_ds.c, pebs_record.c */
uint64_t pebs_counters(const struct pmu *pmu);
void pebs_after_wrmsr(struct pmu *pmu);
void pebs_trigger(struct pmu *pmu, uint64_t armed, uint64_t recurred,
		  const struct pmu_insn *insn, const struct pmu_cost *cost);
enum pmu_msr_result pebs_arch_msr(struct pmu *pmu, struct msr_access *acc);
enum pebs_outcome pebs_arch_store(struct pmu *pmu);
enum pmu_msr_result pebs_ds_msr(struct pmu *pmu, struct msr_access *acc);
enum pebs_outcome pebs_ds_store(struct pmu *pmu);
unsigned int pebs_build_record(const struct pmu *pmu, uint64_t *record);

/* platform.c */
enum pmu_msr_result platform_msr(struct pmu *pmu, struct msr_access *acc);
void platform_reset(struct pmu *pmu);

/* pmi.c */
uint32_t pmu_random(struct pmu *pmu);
void interrupt_raise(struct pmu *pmu, enum pmu_source source);
void interrupt_deliver(struct pmu *pmu, enum pmu_source source);
void interrupts_skid(struct pmu *pmu);
void pmi_request(struct pmu *pmu);

/* profile.c */
bool profile_can_count(const struct pmu_profile *profile, unsigned int idx, uint16_t code);

/* reload.c */
enum pmu_msr_result reload_cfg_b_msr(struct pmu *pmu, struct msr_access *acc, unsigned int idx);
enum pmu_msr_result reload_cfg_c_msr(struct pmu *pmu, struct msr_access *acc, unsigned int idx);
void reload_counter(struct pmu *pmu, unsigned int idx);
void reload_after_overflow(struct pmu *pmu, uint64_t overflowed);

#endif
