// SPDX-License-Identifier: GPL-2.0-only
/* Move a vCPU to a new VM, restoring its MSRs in a chosen order. */
#include "vpmu.h"

static bool is_feature_msr(u32 msr)
{
	const struct kvm_msr_list *list = kvm_get_feature_msr_index_list();
	int i;

	for (i = 0; i < list->nmsrs; i++) {
		if (list->indices[i] == msr)
			return true;
	}
	return false;
}

/* Move the feature MSRs, which define the vCPU, to a list of their own. */
static struct kvm_msrs *split_msrs(struct kvm_msrs *msrs)
{
	struct kvm_msrs *features;
	int i, n = msrs->nmsrs;

	features = calloc(1, sizeof(*features) + n * sizeof(features->entries[0]));
	TEST_ASSERT(features, "Out of memory");

	msrs->nmsrs = 0;
	for (i = 0; i < n; i++) {
		struct kvm_msrs *to = is_feature_msr(msrs->entries[i].index) ? features : msrs;

		to->entries[to->nmsrs++] = msrs->entries[i];
	}
	return features;
}

static void swap_msrs(struct kvm_msrs *msrs, int i, int j)
{
	struct kvm_msr_entry entry = msrs->entries[i];

	msrs->entries[i] = msrs->entries[j];
	msrs->entries[j] = entry;
}

static void reorder_msrs(struct kvm_msrs *msrs, enum vpmu_disturbance how)
{
	int i, n = msrs->nmsrs;

	for (i = 0; how == VPMU_MIGRATE_REVERSE && i < n / 2; i++)
		swap_msrs(msrs, i, n - 1 - i);

	for (i = 1; how == VPMU_MIGRATE_SHUFFLED && i < n; i++)
		swap_msrs(msrs, i, kvm_random_u32(&kvm_rng) % (i + 1));
}

struct kvm_vcpu *vpmu_migrate(struct kvm_vcpu *vcpu, enum vpmu_disturbance how)
{
	struct kvm_x86_state *state = vcpu_save_state(vcpu);
	struct kvm_msrs *features = split_msrs(&state->msrs);
	struct kvm_cpuid2 *cpuid = vcpu->cpuid;
	u32 nmsrs = state->msrs.nmsrs;
	struct kvm_vm *vm = vcpu->vm;
	struct kvm_lapic_state lapic;

	vcpu_ioctl(vcpu, KVM_GET_LAPIC, &lapic);
	reorder_msrs(&state->msrs, how);

	/* Keep the CPUID from being freed with the vCPU. */
	vcpu->cpuid = NULL;
	kvm_vm_release(vm);
	kvm_vm_restart(vm);

	vcpu = __vm_vcpu_add(vm, 0);
	vcpu_init_cpuid(vcpu, cpuid);
	vcpu_msrs_set(vcpu, features);
	vcpu_sregs_set(vcpu, &state->sregs);
	vcpu_ioctl(vcpu, KVM_SET_LAPIC, &lapic);

	if (how == VPMU_MIGRATE_NESTED_FIRST)
		state->msrs.nmsrs = 0;
	vcpu_load_state(vcpu, state);
	if (how == VPMU_MIGRATE_NESTED_FIRST) {
		state->msrs.nmsrs = nmsrs;
		vcpu_msrs_set(vcpu, &state->msrs);
	}

	kvm_x86_state_cleanup(state);
	free(features);
	free(cpuid);
	return vcpu;
}
