// SPDX-License-Identifier: GPL-2.0-only
/* Raise and take PMIs in the guest. */
#include "apic.h"
#include "vpmu.h"

#define MAX_PMI_WAIT		1000000

struct guest_pmi guest_pmi;

static void guest_pmi_handler(struct ex_regs *regs)
{
	guest_pmi.status = rdmsr(MSR_GLOBAL_STATUS);
	if (guest_pmi.hook)
		guest_pmi.hook(regs);
	WRITE_ONCE(guest_pmi.count, guest_pmi.count + 1);
}

void vpmu_install_pmi_handler(struct kvm_vm *vm)
{
	vm_install_exception_handler(vm, NMI_VECTOR, guest_pmi_handler);
}

void guest_pmi_init(void)
{
	if (!(rdmsr(MSR_IA32_APICBASE) & MSR_IA32_APICBASE_EXTD))
		x2apic_enable();
	x2apic_write_reg(APIC_LVTPC, APIC_DM_NMI);
}

void guest_pmi_wait(u64 count)
{
	int i;

	for (i = 0; i < MAX_PMI_WAIT && READ_ONCE(guest_pmi.count) < count; i++)
		barrier();

	GUEST_ASSERT_EQ(READ_ONCE(guest_pmi.count), count);
}

static __always_inline void guest_overflow_after(u32 period, bool emulated)
{
	u64 count = READ_ONCE(guest_pmi.count);

	guest_pmi_init();
	wrmsr(MSR_IA32_PERFCTR0, -period);
	wrmsr(MSR_GLOBAL_CTRL, rdmsr(MSR_GLOBAL_CTRL) | BIT_ULL(0));
	wrmsr(MSR_P6_EVNTSEL0, EVENTSEL_INSNS | ARCH_PERFMON_EVENTSEL_INT);
	if (emulated)
		guest_cpuids(16);
	guest_pmi_wait(count + 1);
	wrmsr(MSR_P6_EVNTSEL0, 0);
}

void guest_overflow(void)
{
	guest_overflow_after(100, false);
}

void guest_overflow_emulated(void)
{
	guest_overflow_after(12, true);
}
