// SPDX-License-Identifier: GPL-2.0-only
/* The global control and status registers, DEBUGCTL, and what #DB and SMM do to them. */
#include "internal.h"

static uint64_t global_ctrl_bits(const struct pmu_profile *profile)
{
	return all_counters(profile) | (profile->nr_metrics ? GLOBAL_METRICS : 0);
}

static uint64_t status_bits(const struct pmu_profile *profile)
{
	return global_ctrl_bits(profile) | STATUS_UNCORE | STATUS_DS_BUFFER | STATUS_COND_CHANGED |
	       (profile->version >= 4 ? STATUS_LBR_FRZ | STATUS_CTR_FRZ : 0) |
	       (pmu_has_arch_pebs(profile) ? STATUS_PEBS_THRESHOLD : 0);
}

bool pmu_global_ctrl_valid(const struct pmu *pmu, uint64_t val)
{
	return !(val & ~global_ctrl_bits(pmu->config.profile));
}

bool pmu_debugctl_valid(uint64_t val)
{
	return !(val & ~DEBUGCTL_VALID);
}

static uint64_t in_use(const struct pmu *pmu)
{
	uint64_t counters = all_counters(pmu->config.profile), val = 0;

	if (counters_interrupt(pmu, counters) || pebs_counters(pmu))
		val |= INUSE_PMI;

	while (counters) {
		unsigned int idx = pop_counter(&counters);
		uint64_t sign = idx < PMU_FIXED_BASE ? EVTSEL_EVENT : EVTSEL_OS | EVTSEL_USR;

		if (counter_control(pmu, idx) & sign)
			val |= BIT_ULL(idx);
	}
	return val;
}

static enum pmu_msr_result reset_status(struct pmu *pmu, struct msr_access *acc)
{
	uint64_t bits = 0;
	enum pmu_msr_result ret = msr_plain(acc, &bits, status_bits(pmu->config.profile));

	pmu->status &= ~bits;
	return ret;
}

static bool comes_with_pmi(const struct pmu *pmu, uint64_t bits)
{
	uint64_t counters = bits & all_counters(pmu->config.profile) & ~pebs_counters(pmu);

	while (counters) {
		unsigned int idx = pop_counter(&counters);

		if (counter_is_selected(pmu, idx) && counters_interrupt(pmu, BIT_ULL(idx)))
			return true;
	}
	return bits & (STATUS_DS_BUFFER | STATUS_PEBS_THRESHOLD);
}

static enum pmu_msr_result set_status(struct pmu *pmu, struct msr_access *acc)
{
	uint64_t valid = status_bits(pmu->config.profile), bits = 0;
	uint64_t counters = all_counters(pmu->config.profile);
	enum pmu_msr_result ret;

	if (pmu_has_quirk(pmu, QUIRK_SET_63_FAULTS))
		valid &= ~STATUS_COND_CHANGED;

	ret = msr_plain(acc, &bits, valid);
	bits &= ~pmu->status;
	pmu->status |= bits;
	pmu->pebs.set_by_software |= bits & counters;

	if (pmu_has_quirk(pmu, QUIRK_SET_RAISES_PMI) && comes_with_pmi(pmu, bits))
		interrupt_raise(pmu, PMU_COUNTERS);
	return ret;
}

enum pmu_msr_result global_msr(struct pmu *pmu, struct msr_access *acc)
{
	const struct pmu_profile *profile = pmu->config.profile;

	switch (acc->msr) {
	case MSR_PERF_CAPABILITIES:
		return msr_read_only(acc, profile->capabilities);
	case MSR_GLOBAL_CTRL:
		return msr_plain(acc, &pmu->global_ctrl, global_ctrl_bits(profile));
	case MSR_GLOBAL_STATUS:
		return msr_read_only(acc, pmu->status);
	case MSR_GLOBAL_STATUS_RESET:
		return reset_status(pmu, acc);
	case MSR_GLOBAL_STATUS_SET:
		return profile->version >= 4 ? set_status(pmu, acc) : PMU_MSR_UNKNOWN;
	case MSR_GLOBAL_INUSE:
		return profile->version >= 4 ? msr_read_only(acc, in_use(pmu)) : PMU_MSR_UNKNOWN;
	case MSR_DEBUGCTL:
		if (pmu_has_arch_lbr(profile))
			acc->val &= ~DEBUGCTL_LBR;
		return msr_plain(acc, &pmu->debugctl, DEBUGCTL_VALID);
	}
	return PMU_MSR_UNKNOWN;
}

void pmu_debug_exception(struct pmu *pmu)
{
	pmu->debugctl &= ~(DEBUGCTL_LBR | DEBUGCTL_BTF);
	pmu->lbr.ctl &= ~LBR_CTL_EN;
	pmu->lbr.extension = 0;
	pmu_refresh(pmu);
}

void pmu_smi(struct pmu *pmu)
{
	pmu->smm_debugctl = pmu->debugctl;
	pmu->smm_lbr_ctl = pmu->lbr.ctl;
	pmu->lbr.ctl &= ~LBR_CTL_EN;

	if (pmu->debugctl & DEBUGCTL_FREEZE_IN_SMM) {
		pmu->global_ctrl = 0;
		pmu->debugctl &= ~(DEBUGCTL_LBR | DEBUGCTL_BTF | DEBUGCTL_TR | DEBUGCTL_BTS);
	}
	pmu_refresh(pmu);
}

void pmu_rsm(struct pmu *pmu, uint64_t ip, unsigned int cpl)
{
	struct pmu_insn rsm = {
		.ip = ip, .next_ip = ip, .cpl = cpl, .next_cpl = cpl, .branch = PMU_BR_FAR,
	};
	bool was_frozen = pmu->smm_debugctl & DEBUGCTL_FREEZE_IN_SMM;

	pmu->lbr.ctl = (pmu->lbr.ctl & ~LBR_CTL_EN) | (pmu->smm_lbr_ctl & LBR_CTL_EN);
	if (was_frozen) {
		/* Hardware does not remember which counters were enabled. */
		pmu->global_ctrl = global_ctrl_bits(pmu->config.profile);
		pmu->debugctl = pmu->smm_debugctl;
	}
	pmu_refresh(pmu);

	if (!was_frozen && pmu->logging[!!cpl])
		lbr_log(pmu, &rsm, false);
}
