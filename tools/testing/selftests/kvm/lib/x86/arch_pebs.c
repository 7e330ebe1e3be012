// SPDX-License-Identifier: GPL-2.0-only
/* Set up architectural PEBS in a guest, and read its records. */
#include "arch_pebs.h"

#define HEADER_SIZE		16
#define HEADER_LENGTH		GENMASK_ULL(15, 0)
#define HEADER_CONTINUED	BIT_ULL(31)
#define HEADER_BASIC		BIT_ULL(63)

static u64 programmed;

bool host_has_guest_arch_pebs(void)
{
	/* Go on with a KVM that lacks the parameter, to show what else it lacks. */
	if (!access("/sys/module/kvm_intel/parameters/enable_arch_pebs", F_OK) &&
	    !get_kvm_intel_param_bool("enable_arch_pebs"))
		return false;

	return host_pmu_version() >= 6 && this_cpu_has(X86_FEATURE_PERFMON_EXT) &&
	       (this_cpu_property(X86_PROPERTY_PMU_SUBLEAVES) & PEBS_SUBLEAVES) == PEBS_SUBLEAVES &&
	       kvm_is_mediated_pmu_enabled() && kvm_is_tdp_enabled() &&
	       host_read_msr(0, MSR_IA32_VMX_PROCBASED_CTLS3) & TERTIARY_PEBS_GUEST_PHYSICAL;
}

u64 kvm_arch_pebs_counters(void)
{
	return (u64)kvm_cpu_property(X86_PROPERTY_PEBS_FIXED_MASK) << FIRST_FIXED |
	       kvm_cpu_property(X86_PROPERTY_PEBS_GP_MASK);
}

u64 kvm_arch_pebs_groups(void)
{
	return (u64)kvm_cpu_property(X86_PROPERTY_PEBS_GROUPS) << 32;
}

struct kvm_vcpu *arch_pebs_enable(struct kvm_vcpu *vcpu)
{
	struct kvm_vm *vm = vcpu->vm;

	/* A stale EACCES would turn a failed assertion into a skip. */
	errno = 0;
	TEST_ASSERT(PEBS_FORMAT(kvm_perf_caps()) == PEBS_FORMAT_ARCH &&
		    kvm_cpu_has(X86_FEATURE_PERFMON_EXT), "KVM doesn't offer architectural PEBS");

	vm_userspace_mem_region_add(vm, VM_MEM_SRC_ANONYMOUS, ARCH_PEBS_GPA, ARCH_PEBS_SLOT,
				    ARCH_PEBS_SIZE / PAGE_SIZE, 0);
	virt_map(vm, ARCH_PEBS_GVA, ARCH_PEBS_GPA, ARCH_PEBS_SIZE / PAGE_SIZE);
	pebs_set_counter_limit(vm);
	return vcpu;
}

void guest_arch_pebs_init(u64 base)
{
	u32 i;

	wrmsr(MSR_GLOBAL_CTRL, 0);
	for_each_counter(i, programmed) {
		wrmsr(i < FIRST_FIXED ? MSR_V6_CFG_A(i) : MSR_CORE_PERF_FIXED_CTR_CTRL, 0);
		wrmsr(MSR_V6_CFG_C(i), 0);
	}
	programmed = 0;

	wrmsr(MSR_GLOBAL_STATUS_RESET, rdmsr(MSR_GLOBAL_STATUS));
	wrmsr(MSR_IA32_PEBS_BASE, base);
	wrmsr(MSR_IA32_PEBS_INDEX, 0);
	guest_pmi.count = 0;
}

void guest_arch_pebs_program(u64 counters, u64 eventsel, u32 period, u64 groups)
{
	u32 i;

	programmed |= counters;
	for_each_counter(i, counters) {
		wrmsr(MSR_V6_CTR(i), pebs_counter_limit - period);
		wrmsr(MSR_V6_CFG_C(i), ARCH_PEBS_EN | groups | -period);
		if (i < FIRST_FIXED)
			wrmsr(MSR_V6_CFG_A(i), eventsel);
		else
			wrmsr(MSR_CORE_PERF_FIXED_CTR_CTRL,
			      rdmsr(MSR_CORE_PERF_FIXED_CTR_CTRL) | FIXED_COUNT(i - FIRST_FIXED));
	}
}

static void *take(void **at, size_t size)
{
	*at += size;
	return *at - size;
}

/* Returns the fragment's header. */
static u64 guest_parse_fragment(struct arch_pebs_record *r)
{
	void *start = (void *)ARCH_PEBS_GVA + r->end, *at = start + HEADER_SIZE;
	u64 header = *(u64 *)start, lbrs = header & ARCH_PEBS_LBR;

	if (header & HEADER_BASIC)
		r->basic = take(&at, sizeof(*r->basic));
	if (header & ARCH_PEBS_AUX)
		r->memory = take(&at, sizeof(*r->memory));
	if (header & ARCH_PEBS_GPR)
		r->gprs = take(&at, sizeof(*r->gprs));
	if (header & ARCH_PEBS_VECR_XMM)
		r->xmms = take(&at, sizeof(*r->xmms));
	if (lbrs) {
		r->lbrs = take(&at, sizeof(*r->lbrs));
		r->nr_lbrs = lbrs == ARCH_PEBS_LBR ? r->lbrs->depth :
						     8 * (lbrs >> ARCH_PEBS_LBR_SHIFT);
		at += r->nr_lbrs * sizeof(r->lbrs->entries[0]);
	}
	if (header & ARCH_PEBS_CNTR_MASK)
		r->values = take(&at, sizeof(*r->values));

	__GUEST_ASSERT(at - start <= (header & HEADER_LENGTH),
		       "Header 0x%lx at offset 0x%x", header, r->end);
	r->groups |= header & ARCH_PEBS_GROUPS;
	r->end += header & HEADER_LENGTH;
	return header;
}

bool guest_arch_pebs_next(struct arch_pebs_record *record)
{
	u32 offset = rdmsr(MSR_IA32_PEBS_INDEX) & PEBS_INDEX_OFFSET;

	*record = (struct arch_pebs_record) { .end = record->end };

	/* A fragment without a group is only there to fill space. */
	while (record->end < offset) {
		if (!(guest_parse_fragment(record) & HEADER_CONTINUED) && record->basic)
			return true;
	}
	GUEST_ASSERT(record->end == offset && !record->basic);
	return false;
}

void guest_arch_pebs_prepare(u64 counters, u64 groups)
{
	guest_arch_pebs_init(ARCH_PEBS_BUFFER);
	guest_arch_pebs_program(counters, EVENTSEL_BRANCHES, PEBS_PERIOD, groups);
}
