/* SPDX-License-Identifier: GPL-2.0-only */
/* The CPUID leaves that describe a PMU, in the order in which guest.S sends them. */
#ifndef KIT_VIEW_H
#define KIT_VIEW_H

/* Lists without brackets, which suit both C and the assembler. */
#define LIST(...)	__VA_ARGS__
#define LEAVES		LIST(0, 1, 7, 7, 0xa, 0x1c, 0x23, 0x23, 0x80000000, 0x80000001, 0x80000022)
#define SUBLEAVES	LIST(0, 0, 0, 1, 0,   0,    0,    1,    0,          0,          0)
#define NR_LEAVES	11

#define LEAF1_ECX_PDCM		15
#define MSR_PERF_CAPABILITIES	0x345
#define MSR_ARCH_LBR_CTL	0x14ce

#endif
