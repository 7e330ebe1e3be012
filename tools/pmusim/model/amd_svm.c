// SPDX-License-Identifier: GPL-2.0-only
/* What VMRUN and #VMEXIT do to the PMU. */
#include "internal.h"

#define EXIT_INVALID		-1
#define EXIT_INVALID_PMC	-4

/* Words of the VMCB's state save area. */
#define SAVE_COUNTERS		(0x0e0 / 8)
#define SAVE_STATUS		(0x1c8 / 8)
#define SAVE_GLOBAL_CTL		(0x1d0 / 8)
#define SAVE_DEBUGCTL		(0x270 / 8)
#define SAVE_LAST_BRANCH	(0x278 / 8)
#define SAVE_LAST_EVENT		(0x288 / 8)
#define SAVE_EXTENSION		(0x298 / 8)
#define SAVE_LBRS		(0x670 / 8)
#define SAVE_LBR_SELECT		(0x770 / 8)
#define SAVE_IBS		(0x778 / 8)

static const enum pmu_ibs_reg saved_ibs[] = {
	IBS_FETCH_CTL, IBS_FETCH_LINEAR, IBS_OP_CTL, IBS_OP_RIP, IBS_OP_DATA, IBS_OP_DATA2,
	IBS_OP_DATA3, IBS_DATA_LINEAR, IBS_BRANCH_TARGET, IBS_FETCH_EXTENDED,
};

static void load(struct pmu *pmu, uint32_t msr, uint64_t val)
{
	struct msr_access acc = { .msr = msr, .write = true, .val = val };

	if (amd_lbr_msr(pmu, &acc) == PMU_MSR_UNKNOWN)
		amd_counters_msr(pmu, &acc);
}

static void load_lbrs(struct pmu *pmu, const uint64_t *save)
{
	struct pmu_lbr *lbr = &pmu->lbr;

	pmu->svm.debugctl = pmu->debugctl;
	pmu->svm.extension = lbr->extension;
	pmu->svm.last = lbr->last;
	pmu->svm.ler = lbr->ler;

	load(pmu, MSR_DEBUGCTL, save[SAVE_DEBUGCTL] & ~AMD_DEBUGCTL_MUST_BE_ZERO);
	lbr->extension = save[SAVE_EXTENSION] & AMD_LBR_ENABLE;
	lbr->last = (struct pmu_lbr_entry){ save[SAVE_LAST_BRANCH], save[SAVE_LAST_BRANCH + 1], 0 };
	lbr->ler = (struct pmu_lbr_entry){ save[SAVE_LAST_EVENT], save[SAVE_LAST_EVENT + 1], 0 };
	load(pmu, MSR_AMD_LBR_SELECT, save[SAVE_LBR_SELECT]);
	for (unsigned int i = 0; i < 2 * lbr->depth; i++)
		load(pmu, MSR_AMD_LBRS + i, save[SAVE_LBRS + i]);
}

/* The guest's stack and filter stay in the registers. */
static void save_lbrs(struct pmu *pmu, uint64_t *save)
{
	struct pmu_lbr *lbr = &pmu->lbr;

	save[SAVE_DEBUGCTL] = pmu->debugctl;
	save[SAVE_EXTENSION] = lbr->extension;
	save[SAVE_LAST_BRANCH] = lbr->last.from;
	save[SAVE_LAST_BRANCH + 1] = lbr->last.to;
	save[SAVE_LAST_EVENT] = lbr->ler.from;
	save[SAVE_LAST_EVENT + 1] = lbr->ler.to;
	save[SAVE_LBR_SELECT] = lbr->select;
	for (unsigned int age = 0; age < lbr->depth; age++) {
		save[SAVE_LBRS + 2 * age] = lbr->entry[lbr_slot(lbr, age)].from;
		save[SAVE_LBRS + 2 * age + 1] = lbr->entry[lbr_slot(lbr, age)].to;
	}

	pmu->debugctl = pmu->svm.debugctl;
	lbr->extension = pmu->svm.extension;
	lbr->last = pmu->svm.last;
	lbr->ler = pmu->svm.ler;
}

static void load_ibs(struct pmu *pmu, const uint64_t *save)
{
	/* This is the leak that the manual warns of. */
	if (pmu->ibs.reg[IBS_FETCH_CTL] & IBS_FETCH_ENABLE ||
	    pmu->ibs.reg[IBS_OP_CTL] & IBS_OP_ENABLE)
		pmu->flight[PMU_IBS].to_guest = true;

	for (unsigned int i = 0; i < ARRAY_SIZE(saved_ibs); i++)
		ibs_load(pmu, saved_ibs[i], save[SAVE_IBS + i]);
}

static void save_ibs(struct pmu *pmu, uint64_t *save)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(saved_ibs); i++) {
		save[SAVE_IBS + i] = pmu->ibs.reg[saved_ibs[i]];
		if (!pmu_has_quirk(pmu, QUIRK_EXIT_LEAVES_GUEST_VALUES))
			pmu->ibs.reg[saved_ibs[i]] = 0;
	}
	pmu->ibs.reg[IBS_FETCH_CTL] &= ~IBS_FETCH_ENABLE;
	pmu->ibs.reg[IBS_OP_CTL] &= ~IBS_OP_ENABLE;
}

static void load_counters(struct pmu *pmu, const uint64_t *save)
{
	pmu->svm.status = pmu->status;
	pmu->status = 0;
	load(pmu, MSR_AMD_STATUS_SET, save[SAVE_STATUS]);
	load(pmu, MSR_AMD_GLOBAL_CTL, save[SAVE_GLOBAL_CTL]);
	for (unsigned int i = 0; i < 2 * pmu->config.profile->nr_gp; i++)
		load(pmu, MSR_AMD_COUNTERS + i, save[SAVE_COUNTERS + i]);
}

static void save_counters(struct pmu *pmu, uint64_t *save)
{
	bool leave = pmu_has_quirk(pmu, QUIRK_EXIT_LEAVES_GUEST_VALUES);

	save[SAVE_STATUS] = pmu->status;
	save[SAVE_GLOBAL_CTL] = (save[SAVE_GLOBAL_CTL] & ~LOW_BITS(32)) | pmu->global_ctrl;
	pmu->status = pmu->svm.status;
	pmu->global_ctrl = leave ? 0 : all_counters(pmu->config.profile);

	for (unsigned int i = 0; i < pmu->config.profile->nr_gp; i++) {
		save[SAVE_COUNTERS + 2 * i] = pmu->evtsel[i];
		save[SAVE_COUNTERS + 2 * i + 1] = pmu->counter[i].value;
		if (!leave) {
			pmu->evtsel[i] = 0;
			pmu->counter[i].value = 0;
		}
	}
}

static uint64_t known_controls(const struct pmu *pmu)
{
	return SVM_VIRTUAL_LBRS | SVM_VIRTUAL_IBS |
	       (pmu->config.profile->virtual_counters ? SVM_VIRTUAL_COUNTERS : 0);
}

void pmu_svm_enable(struct pmu *pmu, bool svme)
{
	pmu->svm.enabled = svme;
	pmu_refresh(pmu);
}

int pmu_svm_check(const struct pmu *pmu, uint64_t controls, bool vnmi)
{
	controls &= known_controls(pmu);
	if (controls & (SVM_VIRTUAL_IBS | SVM_VIRTUAL_COUNTERS) && !vnmi &&
	    pmu_has_quirk(pmu, QUIRK_VIRTUAL_PMU_NEEDS_VNMI))
		return EXIT_INVALID;
	if (controls & SVM_VIRTUAL_COUNTERS && pmu->global_ctrl &&
	    pmu_has_quirk(pmu, QUIRK_VIRTUAL_COUNTERS_NEED_IDLE_HOST))
		return EXIT_INVALID_PMC;
	return 0;
}

void pmu_svm_enter(struct pmu *pmu, uint64_t controls, const uint64_t *save)
{
	static const struct pmu_cost vmrun = { .events[PMU_EV_INSTRUCTIONS] = 1 };

	pmu->svm.in_guest = true;
	pmu->svm.controls = controls & known_controls(pmu);
	if (pmu->svm.controls & SVM_VIRTUAL_LBRS)
		load_lbrs(pmu, save);
	if (pmu->svm.controls & SVM_VIRTUAL_IBS)
		load_ibs(pmu, save);
	if (pmu->svm.controls & SVM_VIRTUAL_COUNTERS)
		load_counters(pmu, save);
	pmu_refresh(pmu);

	/* VMRUN itself retires in the guest. */
	pmu_count(pmu, &(struct pmu_insn){}, &vmrun);
}

void pmu_svm_exit(struct pmu *pmu, uint64_t *save)
{
	for (unsigned int source = 0; source < PMU_NR_SOURCES; source++) {
		struct pmu_flight *flight = &pmu->flight[source];

		if (flight->skid_left && flight->to_guest &&
		    !pmu_has_quirk(pmu, QUIRK_LATE_NMI_HITS_HOST))
			interrupt_deliver(pmu, source);
		flight->to_guest = false;
	}

	if (pmu->svm.controls & SVM_VIRTUAL_LBRS)
		save_lbrs(pmu, save);
	if (pmu->svm.controls & SVM_VIRTUAL_IBS)
		save_ibs(pmu, save);
	if (pmu->svm.controls & SVM_VIRTUAL_COUNTERS)
		save_counters(pmu, save);

	pmu->svm.in_guest = false;
	pmu->svm.controls = 0;
	pmu_refresh(pmu);
}
