// SPDX-License-Identifier: GPL-2.0-only
/*
 * Counters that hold a guest's own value, which spares KVM the reprogramming
 * after an overflow.
 *
 * For such a counter perf only does the scheduling.  It keeps the raw value in
 * prev_count while the event is out, and leaves overflows to KVM.
 * The event's count is the change of the value, modulo the counter's width.
 */
#include <linux/kvm_types.h>
#include <linux/perf_event.h>

#include "perf_event.h"

/*
 * The event excludes the host, so its counter stands still while KVM runs.  Only
 * an IRQ can change it, by scheduling the event out or moving it.
 */
static bool is_running_here(struct perf_event *event)
{
	lockdep_assert_irqs_disabled();

	return READ_ONCE(event->oncpu) == smp_processor_id() && !event->hw.state;
}

bool perf_guest_counter_read(struct perf_event *event, u64 *value)
{
	guard(irqsave)();

	if (!is_running_here(event))
		return false;

	*value = static_call(x86_pmu_update)(event);
	return true;
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_counter_read);

void perf_guest_counter_write(struct perf_event *event, u64 value)
{
	guard(irqsave)();

	local64_set(&event->hw.prev_count, value);
	if (is_running_here(event))
		static_call(x86_pmu_set_period)(event);
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_counter_write);

/*
 * Hand status bit @bit to KVM if @event is a guest counter.  That needs no
 * throttling: the counter stands still in the host, so the NMIs come out of the
 * vCPU's own time.
 */
bool x86_guest_counter_overflow(struct perf_event *event, int bit)
{
	struct x86_guest_counter *counter = event ? guest_counter(event) : NULL;

	if (likely(!counter))
		return false;

	counter->overflow(counter, BIT_ULL(bit));
	return true;
}

void perf_guest_await_pmi(void)
{
	guard(preempt)();

	if (x86_pmu.await_guest_pmi)
		x86_pmu.await_guest_pmi();
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_await_pmi);
