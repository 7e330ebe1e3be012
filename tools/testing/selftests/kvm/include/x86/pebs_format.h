/* SPDX-License-Identifier: GPL-2.0-only */
/* For tests that hold for PEBS in whichever format the CPU has. */
#ifndef SELFTEST_KVM_PEBS_FORMAT_H
#define SELFTEST_KVM_PEBS_FORMAT_H

#include "arch_pebs.h"

/* All that the CPU writes to for a record. */
struct pebs_area {
	u32 slot;
	gpa_t gpa;
	size_t size;
};

/* A vCPU's PEBS MSRs, with the bits of each that can be set alone or together. */
struct pebs_msrs {
	u32 nr;
	struct { u32 index; u64 valid; } at[2 + 64];
};

/* A record, whatever its layout.  What it lacks is zero. */
struct pebs_sample {
	/* Where the next one starts. */
	u32 end;
	/* PEBS_MEMORY, PEBS_GPRS, PEBS_XMMS and PEBS_LBRS. */
	u64 groups;
	u64 ip;
	u64 counters;
	u64 tsc;
	struct pebs_memory memory;
	const u64 *regs;
	const u64 *xmms;
	const struct pebs_lbr *lbrs;
	const struct pebs_lbr *last_event;
	u32 nr_lbrs;
};

struct pebs_format {
	/* The bit in GLOBAL_STATUS. */
	u64 threshold;
	/* The groups of registers that the loop is sampled with. */
	u64 registers;

	struct kvm_vcpu *(*enable)(struct kvm_vcpu *vcpu);
	struct pebs_area (*area)(struct kvm_vm *vm);
	/* What KVM offers for PEBS. */
	u64 (*counters)(void);
	u64 (*groups)(void);
	/* Each half of @counters must start at its lowest bit, and have no hole. */
	void (*limit_counters)(struct kvm_vcpu *vcpu, u64 counters);
	void (*list_msrs)(struct kvm_vcpu *vcpu, u64 counters, struct pebs_msrs *msrs);

	/* Stop all counters, and load an empty buffer that raises no PMI. */
	void (*guest_init)(void);
	/*
	 * Set a counter up for a record every @period events; only GLOBAL_CTRL
	 * is left to do.  All counters that have @groups must have the same.
	 */
	void (*guest_program)(u32 counter, u64 eventsel, u32 period, u64 groups);
	/* Then take a PMI for every @n records, which stay in the buffer. */
	void (*guest_interrupt_every)(u32 n);
	/* The groups that the MSRs show for a counter that has some, but not PEBS_LBRS. */
	u64 (*guest_groups)(u32 counter);
	/* Empty the buffer, and change nothing else. */
	void (*guest_rewind)(void);
	/* Advance @sample, which starts as zeros.  Returns false at the end. */
	bool (*guest_next)(struct pebs_sample *sample);
};

extern const struct pebs_format *pebs_format;
bool pebs_is_architectural(void);

/* Set pebs_format, or skip if the CPU can't give PEBS to a guest. */
void pebs_format_require(void);
/* Set pebs_format, in the guest too.  Fails if KVM has no PEBS; returns @vcpu. */
struct kvm_vcpu *pebs_format_enable(struct kvm_vcpu *vcpu);
#define pebs_create(guest_code)	pebs_format_enable(vpmu_create(guest_code))

/* Start afresh, with @counters set up alike. */
void guest_pebs_format_start(u64 counters, u64 eventsel, u32 period, u64 groups);
u32 guest_pebs_format_count(u32 counter);

/* Start with @counters on the loop's branch, with PEBS_PERIOD and the registers. */
void guest_pebs_format_prepare(u64 counters);
/* The records are just those of the loop's branch with PEBS_PERIOD. */
void guest_pebs_format_verify(struct pebs_loop *loop);
/* Run the loop, and verify.  The second prepares too. */
void guest_pebs_format_run(u64 counters, struct pebs_loop loop);
void guest_pebs_format_sample(u64 counters, struct pebs_loop loop);

#endif /* SELFTEST_KVM_PEBS_FORMAT_H */
