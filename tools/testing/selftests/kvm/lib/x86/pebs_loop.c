// SPDX-License-Identifier: GPL-2.0-only
/* A loop whose PEBS records are known in advance. */
#include <linux/stringify.h>

#include "pebs_format.h"

/* What the PMI handler may add to a count of branches. */
#define MAX_PMI_BRANCHES	40

/* The records that the loop's general purpose counters have written so far. */
struct pebs_tally {
	struct pebs_loop *loop;
	u32 nr[PEBS_FIXED(0)];
	u32 round[PEBS_FIXED(0)];
};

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

/* The loop doesn't know of the branches of PMI handlers, nor of miscounted VM exits. */
static u32 guest_other_branches(void)
{
	if (guest_pmi.count || this_pmu_has_errata(BRANCHES_RETIRED_OVERCOUNT))
		return MAX_PMI_BRANCHES;
	return 0;
}

static void guest_tally(struct pebs_tally *tally, u64 counters, u64 ip, const u64 *regs)
{
	__GUEST_ASSERT(counters && !(counters & ~tally->loop->counters) && ip == (u64)pebs_branch,
		       "A record of counters 0x%lx at 0x%lx", counters, ip);

	for (; counters; counters &= counters - 1) {
		u32 i = __builtin_ctzll(counters);
		u64 distance;

		tally->nr[i]++;
		if (!regs)
			continue;

		distance = regs[8] - tally->round[i];
		__GUEST_ASSERT(distance + guest_other_branches() >= PEBS_PERIOD &&
			       distance <= PEBS_PERIOD + PEBS_MAX_LATE,
			       "Counter %u: %lu rounds to record %u", i, distance, tally->nr[i]);
		tally->round[i] = regs[8];
	}
}

/* Each counter has the record of every period, and the last one has reloaded it. */
static void guest_assert_tally(struct pebs_tally *tally)
{
	u64 rounds = tally->loop->done, counters, count;

	for (counters = tally->loop->counters; counters; counters &= counters - 1) {
		u32 i = __builtin_ctzll(counters);

		__GUEST_ASSERT(tally->nr[i] == rounds / PEBS_PERIOD,
			       "Counter %u: %u records in %lu rounds", i, tally->nr[i], rounds);

		if (!tally->round[i] || guest_other_branches())
			continue;

		GUEST_ASSERT(!rdpmc_safe(i, &count));
		GUEST_ASSERT_EQ(count, pebs_counter_limit - PEBS_PERIOD + rounds - tally->round[i]);
	}
}

void guest_pebs_format_verify(struct pebs_loop *loop)
{
	struct pebs_tally tally = { loop };

	for (struct pebs_sample s = {}; pebs_format->guest_next(&s);)
		guest_tally(&tally, s.counters, s.ip, s.regs);
	guest_assert_tally(&tally);
}
