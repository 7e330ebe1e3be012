// SPDX-License-Identifier: GPL-2.0-only
/* AMD's two logs of branches: the stack of LBR version 2, and the older single entry. */
#include "internal.h"

#define ADDRESS_BITS		58
#define FROM_FLAGS		LBR_MISPREDICTED
#define TO_VALID		BIT_ULL(63)
#define TO_FLAGS		(7ULL << 61)
#define SELECT_VALID		LOW_BITS(9)

/* The bits between the address and the flags repeat the address's highest. */
static uint64_t as_stored(uint64_t val, uint64_t flags)
{
	uint64_t address = (int64_t)(val << (64 - ADDRESS_BITS)) >> (64 - ADDRESS_BITS);

	return (address & ~flags) | (val & flags);
}

static bool stack_is_enabled(const struct pmu *pmu, bool user)
{
	return pmu->lbr.extension && !(pmu->status & STATUS_LBR_FRZ) &&
	       !(pmu->lbr.select & (user ? LBR_SELECT_USER : LBR_SELECT_KERNEL));
}

bool amd_lbr_enabled(const struct pmu *pmu, bool user)
{
	return pmu->debugctl & DEBUGCTL_LBR || stack_is_enabled(pmu, user);
}

void amd_lbr_log(struct pmu *pmu, const struct pmu_insn *insn, bool mispredicted)
{
	struct pmu_lbr *lbr = &pmu->lbr;

	if (pmu->debugctl & DEBUGCTL_LBR)
		lbr->last = (struct pmu_lbr_entry){ .from = insn->ip, .to = insn->next_ip };

	if (!stack_is_enabled(pmu, insn->next_cpl) || !lbr_is_selected(lbr, insn->branch))
		return;

	lbr->tos = lbr_slot(lbr, lbr->depth - 1);
	lbr->entry[lbr->tos].from = (insn->ip & ~FROM_FLAGS) | (mispredicted ? FROM_FLAGS : 0);
	lbr->entry[lbr->tos].to = (insn->next_ip & ~TO_FLAGS) | TO_VALID;
}

static enum pmu_msr_result stack_msr(struct pmu_lbr *lbr, struct msr_access *acc)
{
	struct pmu_lbr_entry *entry = &lbr->entry[lbr_slot(lbr, (acc->msr - MSR_AMD_LBRS) / 2)];
	bool target = acc->msr % 2;

	acc->val = as_stored(acc->val, target ? TO_FLAGS : FROM_FLAGS);
	return msr_plain(acc, target ? &entry->to : &entry->from, ~0ULL);
}

static enum pmu_msr_result debugctl_msr(struct pmu *pmu, struct msr_access *acc)
{
	uint64_t valid = DEBUGCTL_LBR | DEBUGCTL_BTF;

	if (acc->write && acc->val & AMD_DEBUGCTL_MUST_BE_ZERO)
		return PMU_MSR_FAULT;
	if (pmu->config.profile->freezes)
		valid |= DEBUGCTL_FREEZE_LBRS | DEBUGCTL_FREEZE_PERFMON;
	return msr_lenient(acc, &pmu->debugctl, valid);
}

enum pmu_msr_result amd_lbr_msr(struct pmu *pmu, struct msr_access *acc)
{
	struct pmu_lbr *lbr = &pmu->lbr;

	switch (acc->msr) {
	case MSR_DEBUGCTL:
		return debugctl_msr(pmu, acc);
	case MSR_AMD_LAST_BRANCH:
		return msr_read_only(acc, lbr->last.from);
	case MSR_AMD_LAST_BRANCH + 1:
		return msr_read_only(acc, lbr->last.to);
	case MSR_LER_FROM:
		return msr_read_only(acc, lbr->ler.from);
	case MSR_LER_TO:
		return msr_read_only(acc, lbr->ler.to);
	case MSR_AMD_LBR_SELECT:
		return msr_lenient(acc, &lbr->select, SELECT_VALID);
	case MSR_AMD_DEBUG_EXTENSION:
		return msr_plain(acc, &lbr->extension, AMD_LBR_ENABLE);
	}
	return msr_in(acc, MSR_AMD_LBRS, 2 * lbr->depth) ? stack_msr(lbr, acc) : PMU_MSR_UNKNOWN;
}
