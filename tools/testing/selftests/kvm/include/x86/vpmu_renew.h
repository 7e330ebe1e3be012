/* SPDX-License-Identifier: GPL-2.0-only */
/* Go through many VMs without loading the guest for each. */
#ifndef SELFTEST_KVM_VPMU_RENEW_H
#define SELFTEST_KVM_VPMU_RENEW_H

#include "vpmu.h"

/*
 * Destroy the VM, and go on in a new one.  The guest keeps its memory and its
 * registers.  Its MSRs and its APIC are as after reset, its CPUID is KVM's.
 */
static inline struct kvm_vcpu *vpmu_renew(struct kvm_vcpu *vcpu)
{
	struct kvm_vm *vm = vcpu->vm;
	struct kvm_sregs sregs;
	struct kvm_regs regs;

	vcpu_run_complete_io(vcpu);
	vcpu_regs_get(vcpu, &regs);
	vcpu_sregs_get(vcpu, &sregs);

	kvm_vm_release(vm);
	vcpu = vm_recreate_with_one_vcpu(vm);

	vcpu_sregs_set(vcpu, &sregs);
	vcpu_regs_set(vcpu, &regs);
	return vcpu;
}

#endif /* SELFTEST_KVM_VPMU_RENEW_H */
