// SPDX-License-Identifier: GPL-2.0-only
/*
 * LBR version 2.  The guest's registers live in struct svm_lbr, and pass through
 * the VMCB for each VMRUN that has LBR virtualization on.  Perf puts the host's
 * aside meanwhile, so neither party ever has to do without.
 */
#include <linux/kvm_host.h>
#include <linux/nospec.h>

#include "svm.h"

#define LBR_SELECT_VALID	GENMASK_ULL(8, 0)
#define LBR_ADDRESS_SIGN_BIT	57
#define LBR_FROM_FLAGS		BIT_ULL(63)
#define LBR_TO_FLAGS		GENMASK_ULL(63, 61)
#define NR_LBR_RECORD_MSRS	(2 * SVM_LBR_STACK_DEPTH)

static struct svm_lbr *vcpu_to_lbr(struct kvm_vcpu *vcpu)
{
	return &to_svm(vcpu)->pmu.lbr;
}

static bool is_record_msr(u32 msr)
{
	return msr - MSR_AMD_SAMP_BR_FROM < NR_LBR_RECORD_MSRS;
}

bool svm_is_lbr_msr(struct kvm_vcpu *vcpu, u32 msr)
{
	return svm_has_lbr_stack(vcpu) &&
	       (is_record_msr(msr) || msr == MSR_AMD64_LBR_SELECT || msr == MSR_AMD_DBG_EXTN_CFG);
}

void svm_lbr_list_msrs(void (*add)(u32 msr))
{
	int i;

	add(MSR_AMD_DBG_EXTN_CFG);
	add(MSR_AMD64_LBR_SELECT);
	for (i = 0; i < NR_LBR_RECORD_MSRS; i++)
		add(MSR_AMD_SAMP_BR_FROM + i);
}

static u64 *lbr_register(struct svm_lbr *lbr, u32 msr)
{
	if (msr == MSR_AMD_DBG_EXTN_CFG)
		return &lbr->dbg_extn_cfg;
	if (msr == MSR_AMD64_LBR_SELECT)
		return &lbr->stack.select;

	return &lbr->stack.records[array_index_nospec(msr - MSR_AMD_SAMP_BR_FROM,
						      NR_LBR_RECORD_MSRS)];
}

u64 svm_lbr_get_msr(struct kvm_vcpu *vcpu, u32 msr)
{
	return *lbr_register(vcpu_to_lbr(vcpu), msr);
}

static void set_dbg_extn_cfg(struct svm_lbr *lbr, u64 val)
{
	lbr->dbg_extn_cfg = val & DBG_EXTN_CFG_LBRV2EN;
	if (lbr->dbg_extn_cfg)
		lbr->in_use = true;

	lbr->was_used = lbr->in_use;
}

int svm_lbr_set_msr(struct kvm_vcpu *vcpu, struct msr_data *msr_info)
{
	struct svm_lbr *lbr = vcpu_to_lbr(vcpu);
	u64 data = msr_info->data, flags;
	u32 msr = msr_info->index;

	if (msr == MSR_AMD_DBG_EXTN_CFG) {
		if (data & ~DBG_EXTN_CFG_LBRV2EN)
			return 1;

		set_dbg_extn_cfg(lbr, data);
		return 0;
	}

	if (msr == MSR_AMD64_LBR_SELECT) {
		data &= LBR_SELECT_VALID;
	} else if (!msr_info->host_initiated) {
		/* Userspace gets back whatever hardware has put between address and flags. */
		flags = msr & 1 ? LBR_TO_FLAGS : LBR_FROM_FLAGS;
		data = (sign_extend64(data, LBR_ADDRESS_SIGN_BIT) & ~flags) | (data & flags);
	}

	*lbr_register(lbr, msr) = data;
	return 0;
}

void svm_lbr_recalc_intercepts(struct kvm_vcpu *vcpu)
{
	bool intercept = !vcpu_to_lbr(vcpu)->in_use;
	int i;

	vcpu_to_lbr(vcpu)->is_passed_through = !intercept;

	svm_set_intercept_for_msr(vcpu, MSR_AMD64_LBR_SELECT, MSR_TYPE_RW, intercept);
	for (i = 0; i < NR_LBR_RECORD_MSRS; i++)
		svm_set_intercept_for_msr(vcpu, MSR_AMD_SAMP_BR_FROM + i, MSR_TYPE_RW, intercept);
}

/*
 * A guest turns its LBRs off to clear them, on each of its task switches.  So
 * take them out of hardware only after a whole time slice without a use.  Not in
 * L2, whose intercepts can't be tightened until it exits.
 */
void svm_lbr_cleanup(struct kvm_vcpu *vcpu)
{
	struct svm_lbr *lbr = vcpu_to_lbr(vcpu);

	if (!lbr->dbg_extn_cfg && !lbr->was_used && !is_guest_mode(vcpu)) {
		lbr->in_use = false;
		kvm_make_request(KVM_REQ_RECALC_INTERCEPTS, vcpu);
	}

	lbr->was_used = false;
}

void svm_lbr_reset(struct kvm_vcpu *vcpu)
{
	struct svm_lbr *lbr = vcpu_to_lbr(vcpu);

	*lbr = (struct svm_lbr) { .is_passed_through = lbr->is_passed_through };
	kvm_make_request(KVM_REQ_RECALC_INTERCEPTS, vcpu);
}

/* A mediated PMU that is in hardware has its freeze there too, and can lift it there. */
static bool is_recording(struct kvm_vcpu *vcpu)
{
	return vcpu_to_lbr(vcpu)->dbg_extn_cfg &&
	       (!kvm_pmu_lbrs_frozen(vcpu) || kvm_mediated_pmu_is_switched(vcpu));
}

void svm_lbr_enter(struct kvm_vcpu *vcpu)
{
	struct vmcb_save_area *save = &to_svm(vcpu)->vmcb->save;
	bool had_lbrv = svm_has_lbrv(to_svm(vcpu));
	struct svm_lbr *lbr = vcpu_to_lbr(vcpu);

	/* Such a guest always has LBR virtualization, with state that KVM can't see. */
	if (is_sev_es_guest(vcpu))
		return;

	svm_update_lbrv(vcpu);
	if (had_lbrv != svm_has_lbrv(to_svm(vcpu)))
		vmcb_mark_dirty(to_svm(vcpu)->vmcb, VMCB_LBR);

	if (lbr->is_passed_through != lbr->in_use)
		svm_lbr_recalc_intercepts(vcpu);

	save->dbg_extn_cfg = is_recording(vcpu) ? DBG_EXTN_CFG_LBRV2EN : 0;
	if (lbr->in_use)
		save->lbr = lbr->stack;
}

void svm_lbr_exit(struct kvm_vcpu *vcpu)
{
	struct vmcb *vmcb = to_svm(vcpu)->vmcb;
	struct svm_lbr *lbr = vcpu_to_lbr(vcpu);

	lbr->stack = vmcb->save.lbr;

	/*
	 * A #DB that L1 has injected into L2 may have turned the LBRs off.  One that
	 * exits may have done the same, but need not be the guest's.
	 */
	if (!vmcb->save.dbg_extn_cfg && is_recording(vcpu) &&
	    vmcb->control.exit_code != SVM_EXIT_EXCP_BASE + DB_VECTOR)
		lbr->dbg_extn_cfg = 0;
}

/*
 * For an L1 that has turned on LBR virtualization.  As in hardware, it gets back
 * its DBG_EXTN_CFG but not its stack.  The former waits in vmcb01, where it is
 * part of the nested state.
 */
void svm_lbr_enter_l2(struct kvm_vcpu *vcpu, gpa_t vmcb12)
{
	struct svm_lbr *lbr = vcpu_to_lbr(vcpu);
	u64 dbg_extn_cfg = 0;

	if (!svm_has_lbr_stack(vcpu))
		return;

	if (kvm_vcpu_read_guest(vcpu, vmcb12 + offsetof(struct vmcb, save.lbr),
				&lbr->stack, sizeof(lbr->stack)) ||
	    kvm_vcpu_read_guest(vcpu, vmcb12 + offsetof(struct vmcb, save.dbg_extn_cfg),
				&dbg_extn_cfg, sizeof(dbg_extn_cfg)))
		memset(&lbr->stack, 0, sizeof(lbr->stack));

	lbr->stack.select &= LBR_SELECT_VALID;
	to_svm(vcpu)->vmcb01.ptr->save.dbg_extn_cfg = lbr->dbg_extn_cfg;
	set_dbg_extn_cfg(lbr, dbg_extn_cfg);
}

void svm_lbr_leave_l2(struct kvm_vcpu *vcpu, struct vmcb *vmcb12)
{
	struct svm_lbr *lbr = vcpu_to_lbr(vcpu);

	if (!svm_has_lbr_stack(vcpu))
		return;

	vmcb12->save.lbr = lbr->stack;
	vmcb12->save.dbg_extn_cfg = lbr->dbg_extn_cfg;
	set_dbg_extn_cfg(lbr, to_svm(vcpu)->vmcb01.ptr->save.dbg_extn_cfg);
}
