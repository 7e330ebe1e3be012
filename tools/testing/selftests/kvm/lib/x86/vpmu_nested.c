// SPDX-License-Identifier: GPL-2.0-only
/* Run an L2 that uses L1's PMU. */
#include "vmx.h"
#include "vpmu.h"

static struct vmx_pages *l1_pages;
static bool l2_launched;

void vpmu_enable_nested(struct kvm_vcpu *vcpu)
{
	gva_t gva;

	TEST_REQUIRE(kvm_cpu_has(X86_FEATURE_VMX));
	vcpu_alloc_vmx(vcpu->vm, &gva);
	write_guest_global(vcpu->vm, l1_pages, (struct vmx_pages *)gva);
}

void guest_vmcs_change(u64 field, u64 set, u64 clear)
{
	GUEST_ASSERT(!vmwrite(field, (vmreadz(field) & ~clear) | set));
}

void guest_l2_init(void *l2_code)
{
	GUEST_ASSERT(prepare_for_vmx_operation(l1_pages));
	GUEST_ASSERT(load_vmcs(l1_pages));
	prepare_vmcs(l1_pages, l2_code);
	guest_vmcs_change(CPU_BASED_VM_EXEC_CONTROL, CPU_BASED_USE_MSR_BITMAPS, 0);
}

void guest_l2_run(void)
{
	GUEST_ASSERT(!(l2_launched ? vmresume() : vmlaunch()));
	l2_launched = true;

	GUEST_ASSERT_EQ(vmreadz(VM_EXIT_REASON), EXIT_REASON_VMCALL);
	vmwrite(GUEST_RIP, vmreadz(GUEST_RIP) + vmreadz(VM_EXIT_INSTRUCTION_LEN));
}

static u32 l2_msr;

static void l2_accesses_msr(void)
{
	for (;;) {
		wrmsr(l2_msr, rdmsr(l2_msr));
		vmcall();
	}
}

static void guest_assert_l2_exits(u8 *bitmap, u32 exit_reason)
{
	bitmap[l2_msr / 8] = BIT(l2_msr % 8);
	GUEST_ASSERT(!vmresume());
	GUEST_ASSERT_EQ(vmreadz(VM_EXIT_REASON), exit_reason);
	bitmap[l2_msr / 8] = 0;
	guest_l2_run();
}

void guest_assert_l1_intercepts(u32 msr)
{
	l2_msr = msr;
	guest_l2_init(l2_accesses_msr);
	guest_l2_run();

	/* The bitmap for writes is in the second half of the page. */
	guest_assert_l2_exits(l1_pages->msr, EXIT_REASON_MSR_READ);
	guest_assert_l2_exits(l1_pages->msr + PAGE_SIZE / 2, EXIT_REASON_MSR_WRITE);
}
