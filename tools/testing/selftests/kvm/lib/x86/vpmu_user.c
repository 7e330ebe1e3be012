// SPDX-License-Identifier: GPL-2.0-only
/* Let the guest run at CPL 3. */
#include "vpmu.h"

#define TOGGLE_VECTOR		0x80
#define USER_DPL		3
#define TSS_RSP0		4
#define EFLAGS_IOPL_3		(3 * X86_EFLAGS_IOPL)
#define GDT_DPL_3		(3ull << 45)

/* Each user segment lies this far behind its kernel twin in the GDT. */
#define USER_SELECTOR_OFFSET	0x40

static void guest_toggle_handler(struct ex_regs *regs)
{
	/* The frame goes on with RSP and SS. */
	u64 *ss = (u64 *)(regs + 1) + 1;

	regs->cs ^= USER_SELECTOR_OFFSET | USER_DPL;
	*ss ^= USER_SELECTOR_OFFSET | USER_DPL;
	regs->rflags |= EFLAGS_IOPL_3;
}

noinline void guest_toggle_user(void)
{
	asm volatile("int %0" : : "i"(TOGGLE_VECTOR) : "memory");
}

static void open_page_table(struct kvm_vm *vm, gpa_t table, int level)
{
	u64 *pte = addr_gpa2hva(vm, table);
	int i;

	for (i = 0; i < PAGE_SIZE / sizeof(*pte); i++) {
		if (!is_present_pte(&vm->mmu, &pte[i]))
			continue;

		pte[i] |= PTE_USER_MASK(&vm->mmu);
		if (level > PG_LEVEL_4K && !is_huge_pte(&vm->mmu, &pte[i]))
			open_page_table(vm, PTE_GET_PA(pte[i]), level - 1);
	}
}

static void add_user_segment(struct kvm_vm *vm, u16 kernel_selector)
{
	u64 *desc = addr_gva2hva(vm, vm->arch.gdt + kernel_selector);

	desc[USER_SELECTOR_OFFSET / sizeof(*desc)] = *desc | GDT_DPL_3;
}

void vpmu_enable_user(struct kvm_vcpu *vcpu)
{
	struct kvm_vm *vm = vcpu->vm;
	struct idt_entry *idt = addr_gva2hva(vm, vm->arch.idt);
	u64 rsp0 = vm_alloc_stack(vm, 2);
	struct kvm_sregs sregs;

	vcpu_sregs_get(vcpu, &sregs);
	sregs.ss = sregs.ds;
	vcpu_sregs_set(vcpu, &sregs);
	add_user_segment(vm, sregs.cs.selector);
	add_user_segment(vm, sregs.ss.selector);

	memcpy(addr_gva2hva(vm, vm->arch.tss + TSS_RSP0), &rsp0, sizeof(rsp0));
	idt[TOGGLE_VECTOR].dpl = USER_DPL;
	vm_install_exception_handler(vm, TOGGLE_VECTOR, guest_toggle_handler);
	open_page_table(vm, vm->mmu.pgd, vm->mmu.pgtable_levels);
}
