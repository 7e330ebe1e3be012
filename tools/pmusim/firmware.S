/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The whole firmware of the host and of the guest: from reset to the kernel's
 * 64-bit entry point.  runner/boot.py has already put the kernel and all that
 * it is told into RAM, which saves seconds of BIOS, disk and decompression.
 */
#define ROM_BASE	0xffff0000
#define ROM(label)	(ROM_BASE + ((label) - rom))

/* Where runner/boot.py puts things */
#define PAGE_TABLES	0x2000
#define ENTRY_POINT	0x6000
#define BOOT_PARAMS	0x7000

#define BOOT_CS		0x10
#define BOOT_DS		0x18

#define CR0_PE_ET_NE_PG	0x80000031
#define CR4_PAE		0x20
#define MSR_EFER	0xc0000080
#define EFER_LME	0x100
#define MSR_MTRR_DEF	0x2ff
#define MTRR_ON_WB	0x806

	.code16
rom:
	lgdtl	%cs:gdt_pointer - rom
	xor	%edx, %edx
	mov	$MSR_MTRR_DEF, %ecx
	mov	$MTRR_ON_WB, %eax
	wrmsr
	mov	$MSR_EFER, %ecx
	mov	$EFER_LME, %eax
	wrmsr
	mov	$CR4_PAE, %eax
	mov	%eax, %cr4
	mov	$PAGE_TABLES, %eax
	mov	%eax, %cr3
	mov	$CR0_PE_ET_NE_PG, %eax
	mov	%eax, %cr0
	ljmpl	$BOOT_CS, $ROM(long_mode)

	.code64
long_mode:
	mov	$BOOT_DS, %eax
	mov	%eax, %ds
	mov	%eax, %es
	mov	%eax, %ss
	mov	$BOOT_PARAMS, %esi
	jmp	*ENTRY_POINT

	/* Marked as accessed already, since the CPU cannot write to ROM. */
	.balign	8
gdt:
	.quad	0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
	.word	gdt_pointer - gdt - 1
	.long	ROM(gdt)

	.code16
	.org	0xfff0
	jmp	rom
	.org	0x10000
