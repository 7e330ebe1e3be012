// SPDX-License-Identifier: GPL-2.0-only
/* The model-specific LBR registers. */
#include "internal.h"

#define INFO_VALID	(LBR_INFO_CYCLES | LBR_TSX_FLAGS | LBR_MISPREDICTED)

/*
 * Without TSX, format 4 logs its two TSX flags as zero, but a write must still
 * sign-extend the address through them.
 */
static enum pmu_msr_result from_with_flags_msr(struct msr_access *acc, uint64_t *reg)
{
	if (acc->write && (acc->val ^ canonical(acc->val)) & ~LBR_MISPREDICTED)
		return PMU_MSR_FAULT;
	return msr_plain(acc, reg, ~0ULL);
}

static enum pmu_msr_result tos_msr(struct pmu_lbr *lbr, struct msr_access *acc)
{
	uint64_t tos = lbr->tos;
	enum pmu_msr_result ret = msr_plain(acc, &tos, lbr->depth - 1);

	lbr->tos = tos;
	return ret;
}

enum pmu_msr_result lbr_legacy_msr(struct pmu *pmu, struct msr_access *acc)
{
	unsigned int format = CAP_LBR_FORMAT(pmu->config.profile->capabilities);
	struct pmu_lbr *lbr = &pmu->lbr;

	if (format == LBR_FORMAT_ARCH)
		return PMU_MSR_UNKNOWN;

	switch (acc->msr) {
	case MSR_LBR_SELECT:
		return msr_plain(acc, &lbr->select, LBR_SELECT_VALID);
	case MSR_LBR_TOS:
		return tos_msr(lbr, acc);
	case MSR_LER_FROM:
		return msr_address(acc, &lbr->ler.from);
	case MSR_LER_TO:
		return msr_address(acc, &lbr->ler.to);
	}

	if (msr_in(acc, MSR_LBR_FROM0, lbr->depth)) {
		uint64_t *from = &lbr->entry[acc->msr - MSR_LBR_FROM0].from;

		if (format == LBR_FORMAT_FLAGS_IN_FROM)
			return from_with_flags_msr(acc, from);
		return msr_address(acc, from);
	}
	if (msr_in(acc, MSR_LBR_TO0, lbr->depth))
		return msr_address(acc, &lbr->entry[acc->msr - MSR_LBR_TO0].to);
	if (msr_in(acc, MSR_LBR_INFO0, lbr->depth) && format != LBR_FORMAT_FLAGS_IN_FROM)
		return msr_plain(acc, &lbr->entry[acc->msr - MSR_LBR_INFO0].info, INFO_VALID);
	return PMU_MSR_UNKNOWN;
}
