/* SPDX-License-Identifier: GPL-2.0-only */
/* Helpers for tests of architectural PEBS.  The loop that they sample is in pebs.h. */
#ifndef SELFTEST_KVM_ARCH_PEBS_H
#define SELFTEST_KVM_ARCH_PEBS_H

#include "pebs.h"
#include "vpmu_v6.h"

#define PEBS_FORMAT_ARCH	0xf
#define PEBS_SUBLEAVES		(BIT(SUBLEAF_PEBS_GROUPS) | BIT(SUBLEAF_PEBS_COUNTERS))

/* Bit k allows bit 32 + k of CFG_C. */
#define X86_PROPERTY_PEBS_GROUPS	PERFMON_EXT_REG(SUBLEAF_PEBS_GROUPS, EBX)
#define X86_PROPERTY_PEBS_GP_MASK	PERFMON_EXT_REG(SUBLEAF_PEBS_COUNTERS, EAX)
#define X86_PROPERTY_PEBS_FIXED_MASK	PERFMON_EXT_REG(SUBLEAF_PEBS_COUNTERS, ECX)

#define TERTIARY_PEBS_GUEST_PHYSICAL	BIT_ULL(12)

#define GLOBAL_STATUS_THRESHOLD	BIT_ULL(54)

#define PEBS_BASE_ORDER		GENMASK_ULL(3, 0)

/* Both the offset and the threshold, from bit 32 on, read as a number of bytes. */
#define PEBS_INDEX_OFFSET	GENMASK_ULL(26, 4)
#define PEBS_INDEX_FULL		BIT_ULL(31)
#define PEBS_INDEX_PMI		BIT_ULL(32)
#define PEBS_INDEX_THRESHOLD(n)	((u64)(n) << 32)

#define ARCH_PEBS_GROUPS	(ARCH_PEBS_CNTR_MASK | ARCH_PEBS_LBR | ARCH_PEBS_VECR_XMM | \
				 ARCH_PEBS_GPR | ARCH_PEBS_AUX)

/* The buffer has a memslot of its own, and a linear address that isn't its physical one. */
#define ARCH_PEBS_SLOT		8
#define ARCH_PEBS_GPA		0xd0000000ul
#define ARCH_PEBS_GVA		0x1d0000000ul
#define ARCH_PEBS_ORDER		4
#define ARCH_PEBS_SIZE		(PAGE_SIZE << ARCH_PEBS_ORDER)
#define ARCH_PEBS_BUFFER	(ARCH_PEBS_GPA | ARCH_PEBS_ORDER)

/* Counter 0 may write its record at the overflow.  Counter 3 is armed until the next event. */
#define ARCH_PEBS_TWO_KINDS	(BIT_ULL(0) | BIT_ULL(3))

/* A record with no group: its header, and what follows. */
#define ARCH_PEBS_BASIC_SIZE	64

struct arch_pebs_basic {
	u64 ip;
	u64 counters;
	u64 tsc;
	u64 retire_latency;
	u64 reserved[2];
};

struct arch_pebs_memory {
	u64 address;
	u64 reserved[4];
	u64 source;
	u64 latency;
	u64 tsx;
};

struct arch_pebs_gprs {
	u64 rflags;
	u64 rip;
	u64 regs[16];
	u64 ssp;
	u64 reserved;
};

struct arch_pebs_xmms {
	u64 components;
	u64 reserved;
	u64 regs[16][2];
};

struct arch_pebs_lbrs {
	u64 reserved;
	u64 ctl;
	u64 depth;
	struct pebs_lbr last_event;
	struct pebs_lbr entries[];
};

struct arch_pebs_values {
	u64 counters;
	u64 reserved;
	u64 values[];
};

/* Where a record's groups are, or NULL.  They can lie in several fragments. */
struct arch_pebs_record {
	u32 end;
	u64 groups;
	u32 nr_lbrs;
	struct arch_pebs_basic *basic;
	struct arch_pebs_memory *memory;
	struct arch_pebs_gprs *gprs;
	struct arch_pebs_xmms *xmms;
	struct arch_pebs_lbrs *lbrs;
	struct arch_pebs_values *values;
};

/* Whether the hardware and KVM's parameters allow it, whatever KVM makes of that. */
bool host_has_guest_arch_pebs(void);

/* What KVM offers, in the layouts of GLOBAL_CTRL and of CFG_C. */
u64 kvm_arch_pebs_counters(void);
u64 kvm_arch_pebs_groups(void);

/* Give the guest its buffer.  Fails if KVM has no architectural PEBS; returns @vcpu. */
struct kvm_vcpu *arch_pebs_enable(struct kvm_vcpu *vcpu);

static inline void guest_assert_msr_faults(u32 msr, u64 val)
{
	guest_assert_rdmsr_gp(msr);
	guest_assert_wrmsr_gp(msr, val);
}

/* Stop all counters, and load an empty buffer that raises no PMI. */
void guest_arch_pebs_init(u64 base);
/* Set @counters up for a record every @period events; only GLOBAL_CTRL is left to do. */
void guest_arch_pebs_program(u64 counters, u64 eventsel, u32 period, u64 groups);

/* Advance @record, which starts as zeros, through the buffer at ARCH_PEBS_GVA. */
bool guest_arch_pebs_next(struct arch_pebs_record *record);

/* Start afresh, with @counters set up for the loop's branch and PEBS_PERIOD. */
void guest_arch_pebs_prepare(u64 counters, u64 groups);

#endif /* SELFTEST_KVM_ARCH_PEBS_H */
