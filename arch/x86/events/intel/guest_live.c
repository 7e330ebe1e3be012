// SPDX-License-Identifier: GPL-2.0-only
/*
 * Access to a guest counter whose event is running on this CPU.  The event
 * excludes the host, so the counter itself stands still.
 */
#include <linux/kvm_types.h>
#include <linux/perf_event.h>

#include "../perf_event.h"

static bool is_running_here(struct perf_event *event)
{
	return READ_ONCE(event->oncpu) == smp_processor_id() && !event->hw.state;
}

/* Get the raw value, and bring the event's count up to date. */
bool perf_guest_counter_peek(struct perf_event *event, u64 *value)
{
	guard(irqsave)();

	if (!is_running_here(event))
		return false;

	*value = intel_guest_counter_update(event);
	return true;
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_counter_peek);

/* Set the raw value.  The event's count must be up to date, and stays as it is. */
bool perf_guest_counter_poke(struct perf_event *event, u64 value)
{
	guard(irqsave)();

	if (!is_running_here(event))
		return false;

	perf_guest_counter_set(event, value);
	intel_guest_counter_load(event);
	return true;
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_counter_poke);
