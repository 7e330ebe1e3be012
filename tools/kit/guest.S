/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A firmware that sends what its vCPU sees of the PMU to QEMU's -debugcon, as
 * probe.c's struct view, and then stops the VM.
 */
#include "view.h"

#define DEBUGCON	0xe9
#define ROM_SIZE	0x10000

/* There is RAM for it at address 0. */
#define VIEW_SIZE	(NR_LEAVES * 16 + 8)
#define LEAF1_ECX	(16 + 8)

	.code16
rom:
	xor	%esi, %esi
	xor	%di, %di
1:	mov	%cs:leaves - rom(%si), %eax
	mov	%cs:subleaves - rom(%si), %ecx
	cpuid
	mov	%eax, (%di)
	mov	%ebx, 4(%di)
	mov	%ecx, 8(%di)
	mov	%edx, 12(%di)
	add	$16, %di
	add	$4, %si
	cmp	$NR_LEAVES * 4, %si
	jb	1b

	xor	%eax, %eax
	xor	%edx, %edx
	btl	$LEAF1_ECX_PDCM, LEAF1_ECX
	jnc	2f
	mov	$MSR_PERF_CAPABILITIES, %ecx
	rdmsr
2:	mov	%eax, (%di)
	mov	%edx, 4(%di)

	xor	%si, %si
	mov	$VIEW_SIZE, %cx
	mov	$DEBUGCON, %dx
	rep outsb

	/* A reset through the keyboard controller, which -no-reboot makes the end. */
	mov	$0xfe, %al
	out	%al, $0x64
3:	hlt
	jmp	3b

leaves:
	.long	LEAVES
subleaves:
	.long	SUBLEAVES

	.org	ROM_SIZE - 16
	jmp	rom
	.org	ROM_SIZE
