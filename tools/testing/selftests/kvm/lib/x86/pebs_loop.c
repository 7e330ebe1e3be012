// SPDX-License-Identifier: GPL-2.0-only
/* A loop whose PEBS records are known in advance. */
#include <linux/stringify.h>

#include "pebs.h"

/* What the PMI handler may add to a count of branches. */
#define MAX_PMI_BRANCHES	40

u64 pebs_datum;

/*
 * The branch is indirect so that it's the only one, even in a round that exits
 * or is the last.  For the same reason the first round gets past the OUT by
 * taking it for the immediate of a TEST.
 */
asm(".pushsection .text\n"
	".globl guest_pebs_loop, pebs_load, pebs_branch\n"
	"guest_pebs_loop:\n"
	"	mov 8(%rdi), %r8\n"
	"	mov 16(%rdi), %rsi\n"
	"	add %r8, %rsi\n"
	"	movq %rsi, %xmm15\n"
	"	mov 24(%rdi), %r9\n"
	"	mov 32(%rdi), %r10\n"
	"	not %r10\n"
	"	push %rbx; push %r12; push %r13; push %r14\n"
	"	mov 40(%rdi), %r11\n"
	"	lea pebs_round(%rip), %r12\n"
	"	lea 1f(%rip), %r13\n"
	"	lea 2f(%rip), %r14\n"
	"	mov $" __stringify(MSR_GLOBAL_CTRL) ", %ecx\n"
	"	mov 0(%rdi), %eax\n"
	"	mov 4(%rdi), %edx\n"
	"	wrmsr\n"
	"	movzwl 48(%rdi), %edx\n"
	"	xor %eax, %eax\n"
	"	.byte 0xa8\n"
	"1:	out %al, %dx\n"
	"pebs_round:\n"
	"	inc %r8\n"
	"pebs_load:\n"
	"	mov pebs_datum(%rip), %rbx\n"
	"	mov %r8, %rbx\n"
	"	sub %r9, %rbx\n"
	"	and %r10, %rbx\n"
	"	mov %r12, %rcx\n"
	"	cmp %r11, %rbx\n"
	"	cmovb %r13, %rcx\n"
	"	cmp %rsi, %r8\n"
	"	cmove %r14, %rcx\n"
	"pebs_branch:\n"
	"	jmp *%rcx\n"
	"2:	mov $" __stringify(MSR_GLOBAL_CTRL) ", %ecx\n"
	"	xor %edx, %edx\n"
	"	wrmsr\n"
	"	mov %r8, 8(%rdi)\n"
	"	pop %r14; pop %r13; pop %r12; pop %rbx\n"
	"	ret\n"
	".popsection");

kvm_static_assert(offsetof(struct pebs_loop, port) == 48);

void pebs_run_to_exit(struct kvm_vcpu *vcpu)
{
	/* A stale EACCES would turn a failed assertion into a skip. */
	errno = 0;
	vcpu_run(vcpu);
	TEST_ASSERT_KVM_EXIT_REASON(vcpu, KVM_EXIT_IO);
	TEST_ASSERT_EQ(vcpu->run->io.port, PEBS_PORT_VMM);
}

void guest_pebs_program_branches(u64 counters)
{
	for (; counters; counters &= counters - 1)
		guest_pebs_program(__builtin_ctzll(counters),
				   EVENTSEL_BRANCHES | guest_pebs_adaptive(), PEBS_PERIOD);
}

static void guest_assert_counter(struct pebs_store *store, u32 counter, u64 rounds)
{
	/* The loop doesn't know of the branches of PMI handlers, nor of miscounted VM exits. */
	bool others = guest_pmi.count || this_pmu_has_errata(BRANCHES_RETIRED_OVERCOUNT);
	u64 least = PEBS_PERIOD - (others ? MAX_PMI_BRANCHES : 0), last = 0;
	u32 n = guest_pebs_count(store, counter);
	struct pebs_record *record = NULL;

	__GUEST_ASSERT(n == rounds / PEBS_PERIOD, "Counter %u: wanted %lu records, got %u",
		       counter, rounds / PEBS_PERIOD, n);

	while (guest_pebs_next(store, &record)) {
		struct pebs_gprs *gprs = pebs_group(record, PEBS_GPRS);

		if (!(record->counters & BIT_ULL(counter)))
			continue;

		GUEST_ASSERT_EQ(record->ip, (u64)pebs_branch);
		if (!gprs)
			continue;

		__GUEST_ASSERT(gprs->regs[8] - last >= least &&
			       gprs->regs[8] - last <= PEBS_PERIOD + PEBS_MAX_LATE,
			       "Counter %u: round %lu follows round %lu",
			       counter, gprs->regs[8], last);
		last = gprs->regs[8];
	}

	/* The last record reloaded the counter. */
	if (last && !others)
		guest_assert_msr(MSR_IA32_PMC0 + counter, store->reload[counter] + rounds - last);
}

void guest_pebs_assert_branches(struct pebs_store *store, struct pebs_loop *loop)
{
	struct pebs_record *record = NULL;
	u64 counters;

	while (guest_pebs_next(store, &record))
		__GUEST_ASSERT(record->counters && !(record->counters & ~loop->counters),
			       "A record of counters 0x%lx", record->counters);

	for (counters = loop->counters; counters; counters &= counters - 1)
		guest_assert_counter(store, __builtin_ctzll(counters), loop->done);
}

void guest_pebs_sample_branches(u64 counters, struct pebs_loop loop)
{
	loop.counters = counters;
	guest_pebs_program_branches(counters);
	guest_pebs_loop(&loop);
	guest_pebs_assert_branches(pebs_store, &loop);
}
