// SPDX-License-Identifier: GPL-2.0-only
/*
 * Instruction-based sampling.  The guest's registers live in struct svm_ibs.
 * While one of its two units is enabled, they pass through the VMCB for each
 * VMRUN, and neither a sample nor its handler causes an exit.
 */
#include <linux/kvm_host.h>

#include "svm.h"

#define IBS_FETCH_PHYS_VALID	BIT_ULL(52)
#define IBS_DATA3_PHYS_VALID	BIT_ULL(18)

#define IBS_FETCH_CTL_BITS	(GENMASK_ULL(61, 0) & ~IBS_FETCH_PHYS_VALID)
#define IBS_OP_CTL_BITS		(GENMASK_ULL(58, 32) | GENMASK_ULL(26, 0))

static struct svm_ibs *vcpu_to_ibs(struct kvm_vcpu *vcpu)
{
	return &to_svm(vcpu)->pmu.ibs;
}

bool svm_is_ibs_msr(struct kvm_vcpu *vcpu, u32 msr)
{
	return svm_has_ibs(vcpu) && msr >= MSR_AMD64_IBSFETCHCTL && msr <= MSR_AMD64_ICIBSEXTDCTL;
}

/* NULL for those that have no state: the two physical addresses, and IBS_CTL. */
static u64 *ibs_register(struct vmcb_ibs *regs, u32 msr)
{
	switch (msr) {
	case MSR_AMD64_IBSFETCHCTL:
		return &regs->fetch_ctl;
	case MSR_AMD64_IBSFETCHLINAD:
		return &regs->fetch_linaddr;
	case MSR_AMD64_IBSOPCTL:
		return &regs->op_ctl;
	case MSR_AMD64_IBSOPRIP:
		return &regs->op_rip;
	case MSR_AMD64_IBSOPDATA:
		return &regs->op_data;
	case MSR_AMD64_IBSOPDATA2:
		return &regs->op_data2;
	case MSR_AMD64_IBSOPDATA3:
		return &regs->op_data3;
	case MSR_AMD64_IBSDCLINAD:
		return &regs->dc_linaddr;
	case MSR_AMD64_IBSBRTARGET:
		return &regs->br_target;
	case MSR_AMD64_ICIBSEXTDCTL:
		return &regs->fetch_extd_ctl;
	default:
		return NULL;
	}
}

void svm_ibs_list_msrs(void (*add)(u32 msr))
{
	struct vmcb_ibs regs;
	u32 msr;

	for (msr = MSR_AMD64_IBSFETCHCTL; msr <= MSR_AMD64_ICIBSEXTDCTL; msr++) {
		if (ibs_register(&regs, msr))
			add(msr);
	}
}

u64 svm_ibs_get_msr(struct kvm_vcpu *vcpu, u32 msr)
{
	u64 *reg = ibs_register(&vcpu_to_ibs(vcpu)->regs, msr);

	if (msr == MSR_AMD64_IBSCTL)
		return IBSCTL_LVT_OFFSET_VALID;

	return reg ? *reg : 0;
}

static u64 ibs_valid_bits(u32 msr)
{
	switch (msr) {
	case MSR_AMD64_IBSFETCHCTL:
		return IBS_FETCH_CTL_BITS;
	case MSR_AMD64_IBSOPCTL:
		if (perf_guest_ibs_caps() & IBS_CAPS_OPLDLAT)
			return IBS_OP_CTL_BITS | IBS_OP_LDLAT_EN | IBS_OP_LDLAT_THRSH;
		return IBS_OP_CTL_BITS;
	case MSR_AMD64_IBSOPDATA3:
		return ~IBS_DATA3_PHYS_VALID;
	default:
		return ~0ull;
	}
}

static bool has_fetch_sample(struct vmcb_ibs *regs)
{
	return (regs->fetch_ctl & IBS_FETCH_ENABLE) && (regs->fetch_ctl & IBS_FETCH_VAL);
}

static bool has_op_sample(struct vmcb_ibs *regs)
{
	return (regs->op_ctl & IBS_OP_ENABLE) && (regs->op_ctl & IBS_OP_VAL);
}

int svm_ibs_set_msr(struct kvm_vcpu *vcpu, struct msr_data *msr_info)
{
	struct svm_ibs *ibs = vcpu_to_ibs(vcpu);
	u32 msr = msr_info->index;
	u64 *reg = ibs_register(&ibs->regs, msr);

	if (msr == MSR_AMD64_IBSCTL ||
	    (msr == MSR_AMD64_IBSFETCHLINAD && !msr_info->host_initiated))
		return 1;

	if (reg)
		*reg = msr_info->data & ibs_valid_bits(msr);

	/* Saved state doesn't say whether the sample's NMI has come. */
	if (msr_info->host_initiated)
		ibs->may_owe_nmi = has_fetch_sample(&ibs->regs) || has_op_sample(&ibs->regs);
	return 0;
}

void svm_ibs_recalc_intercepts(struct kvm_vcpu *vcpu)
{
	bool intercept = !vcpu_to_ibs(vcpu)->is_passed_through;
	u32 msr;

	/* IBS_CTL names the host's LVT entry. */
	for (msr = MSR_AMD64_IBSFETCHCTL; msr <= MSR_AMD64_ICIBSEXTDCTL; msr++) {
		if (msr != MSR_AMD64_IBSCTL)
			svm_set_intercept_for_msr(vcpu, msr, MSR_TYPE_RW, intercept);
	}
}

void svm_ibs_reset(struct kvm_vcpu *vcpu)
{
	struct svm_ibs *ibs = vcpu_to_ibs(vcpu);

	/* The next VMRUN brings the intercepts into line. */
	*ibs = (struct svm_ibs) { .is_passed_through = ibs->is_passed_through };
}

void svm_ibs_enter(struct kvm_vcpu *vcpu)
{
	struct vcpu_svm *svm = to_svm(vcpu);
	struct svm_ibs *ibs = &svm->pmu.ibs;
	bool run = svm_ibs_is_enabled(ibs) && svm_can_deliver_in_hardware(vcpu, KVM_APIC_EXT_LVT);

	/* L2 uses this map too if L1 has none for it. */
	if (ibs->is_passed_through != run) {
		ibs->is_passed_through = run;
		svm_ibs_recalc_intercepts(vcpu);
	}

	svm_set_pmu_control(svm, SVM_MISC2_ENABLE_V_IBS, run);
	if (!run)
		return;

	perf_guest_ibs_enter();
	svm->vmcb->save.ibs = ibs->regs;
}

void svm_ibs_exit(struct kvm_vcpu *vcpu)
{
	struct vmcb *vmcb = to_svm(vcpu)->vmcb;
	struct svm_ibs *ibs = vcpu_to_ibs(vcpu);
	struct vmcb_ibs *regs = &vmcb->save.ibs;

	if ((has_fetch_sample(regs) || has_op_sample(regs)) &&
	    memcmp(regs, &ibs->regs, sizeof(*regs)) &&
	    !(vmcb->control.int_ctl & V_NMI_PENDING_MASK))
		ibs->may_owe_nmi = true;

	ibs->regs = *regs;
	perf_guest_ibs_exit();
}

/*
 * The manual doesn't say who gets an interrupt that is on its way at #VMEXIT.  If
 * it is the host, the guest's unit would stand still for good.  So raise the NMI
 * for a new sample that the guest has neither taken nor is about to take.
 */
void svm_ibs_complete(struct kvm_vcpu *vcpu)
{
	u32 int_ctl = to_svm(vcpu)->vmcb->control.int_ctl;
	struct svm_ibs *ibs = vcpu_to_ibs(vcpu);

	if (!has_fetch_sample(&ibs->regs) && !has_op_sample(&ibs->regs))
		ibs->may_owe_nmi = false;

	if (!ibs->may_owe_nmi || (int_ctl & (V_NMI_PENDING_MASK | V_NMI_BLOCKING_MASK)) ||
	    vcpu->arch.nmi_injected || vcpu->arch.nmi_pending)
		return;

	ibs->may_owe_nmi = false;
	kvm_inject_nmi(vcpu);
}
