// SPDX-License-Identifier: GPL-2.0-only
/*
 * Counters that hold a guest's own value.
 *
 * Hardware can act on a counter's value and index: the topdown metrics are
 * shares of fixed counter 3, and PEBS reloads a counter and names it in its
 * records.  A raw value also spares KVM the reprogramming after an overflow.
 *
 * For such a counter perf only does the scheduling.  It keeps the raw value in
 * prev_count while the event is out, and leaves overflows to KVM.
 * The event's count is the change of the value, modulo the counter's width.
 */
#include <linux/kvm_types.h>
#include <linux/perf_event.h>

#include <asm/msr.h>

#include "../perf_event.h"

/* For each counter, the constraint that allows no other. */
static struct event_constraint guest_constraints[INTEL_PMC_IDX_FIXED_SLOTS + 1] __ro_after_init;

static int __init guest_counter_init(void)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(guest_constraints); i++) {
		guest_constraints[i].idxmsk64 = BIT_ULL(i);
		guest_constraints[i].weight = 1;
	}
	return 0;
}
arch_initcall(guest_counter_init);

/*
 * Turn @event, which must be a counting event that has never been enabled,
 * into a guest counter.  @counter must outlive it.
 */
void perf_guest_counter_attach(struct perf_event *event, struct x86_guest_counter *counter)
{
	if (WARN_ON_ONCE(counter->idx >= ARRAY_SIZE(guest_constraints) ||
			 is_vmetrics_event(event) != !!counter->metrics))
		return;

	event->pmu_private = counter;
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_counter_attach);

/* Set the value from which a disabled guest counter will resume. */
void perf_guest_counter_set(struct perf_event *event, u64 value)
{
	local64_set(&event->hw.prev_count, value);
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_counter_set);

/* Load fixed counter 3 and PERF_METRICS, which must be stopped. */
void perf_guest_metrics_load(u64 slots, u64 metrics)
{
	/* A write rounds the metrics to what a read shows of them. */
	if (rdpmc(INTEL_PMC_FIXED_RDPMC_BASE | 3) == slots &&
	    rdpmc(INTEL_PMC_FIXED_RDPMC_METRICS) == metrics)
		return;

	wrmsrq(MSR_CORE_PERF_FIXED_CTR3, slots);

	/* The guest chose the value, and no CPU documents what it refuses. */
	if (wrmsrq_safe(MSR_PERF_METRICS, metrics))
		wrmsrq(MSR_PERF_METRICS, 0);
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_metrics_load);

/* Clear what a mediated guest left behind, unless an event has replaced it. */
void perf_guest_metrics_scrub(void)
{
	guard(irqsave)();

	if (!this_cpu_read(cpu_hw_events.events[INTEL_PMC_IDX_FIXED_SLOTS]))
		perf_guest_metrics_load(0, 0);
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_metrics_scrub);

struct event_constraint *intel_guest_counter_constraint(struct perf_event *event)
{
	return &guest_constraints[guest_counter(event)->idx];
}

void intel_guest_counter_load(struct perf_event *event)
{
	u64 value = local64_read(&event->hw.prev_count) & x86_pmu.cntval_mask;

	if (is_vmetrics_event(event))
		perf_guest_metrics_load(value, *guest_counter(event)->metrics);
	else
		wrmsrq(event->hw.event_base, value);
}

u64 intel_guest_counter_update(struct perf_event *event)
{
	if (is_vmetrics_event(event))
		*guest_counter(event)->metrics = rdpmc(INTEL_PMC_FIXED_RDPMC_METRICS);

	return x86_perf_event_update(event);
}

/*
 * Hand status bit @bit to KVM if @event is a guest counter.  That needs no
 * throttling: the counter stands still in the host, so the NMIs come out of the
 * vCPU's own time.
 */
bool intel_guest_counter_overflow(struct perf_event *event, int bit)
{
	struct x86_guest_counter *counter = event ? guest_counter(event) : NULL;

	if (likely(!counter))
		return false;

	counter->overflow(counter, BIT_ULL(bit));
	return true;
}
