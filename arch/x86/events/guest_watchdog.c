// SPDX-License-Identifier: GPL-2.0-only
/*
 * One counter for both the NMI watchdog and an event of a KVM guest.  The
 * guest's event counts only in the guest, and the watchdog matters only outside
 * of it, so they take turns.  The one that isn't on waits on a fake counter.
 */
#include <linux/kvm_types.h>
#include <linux/nmi.h>
#include <linux/perf_event.h>

#include "perf_event.h"

static struct event_constraint waiting = EVENT_CONSTRAINT(0, BIT_ULL(INTEL_PMC_IDX_WAITING), 0);

static int find_watchdog(struct cpu_hw_events *cpuc, int n)
{
	int i;

	for (i = 0; i < n; i++) {
		if (hardlockup_detector_perf_owns(cpuc->event_list[i]))
			return i;
	}
	return -ENOENT;
}

/* The watchdog must be able to use whichever counter the event would get. */
static bool can_share(struct perf_event *event, struct event_constraint *own,
		      struct event_constraint *watchdog)
{
	return event->attr.exclude_host && is_created_by_kernel(event) && own->weight &&
	       !(own->flags & PERF_X86_EVENT_EXCL) && !is_counter_pair(&event->hw) &&
	       !(own->idxmsk64 & ~watchdog->idxmsk64);
}

/* Try the watchdog in the place of each guest event, while that one waits. */
int x86_share_watchdog_counter(struct cpu_hw_events *cpuc, int n, int wmax,
			       int gpmax, int *assign)
{
	struct event_constraint **c = cpuc->event_constraint, *watchdog;
	int w = find_watchdog(cpuc, n), left_over = 1, i;

	if (w < 0)
		return left_over;

	watchdog = c[w];
	for (i = n - 1; i >= 0 && left_over; i--) {
		if (!can_share(cpuc->event_list[i], c[i], watchdog))
			continue;

		c[w] = c[i];
		c[i] = &waiting;
		left_over = perf_assign_events(c, n, waiting.weight, wmax, gpmax, assign);
		c[i] = c[w];
		c[w] = watchdog;
	}

	if (!left_over)
		cpuc->shared_idx = assign[w];
	return left_over;
}

/* If the watchdog has gone, the guest's event keeps the counter. */
void perf_guest_swap_watchdog(void)
{
	struct cpu_hw_events *cpuc = this_cpu_ptr(&cpu_hw_events);
	struct perf_event *event = cpuc->events[INTEL_PMC_IDX_WAITING];
	int i;

	lockdep_assert_irqs_disabled();

	if (likely(!event))
		return;

	perf_pmu_disable(event->pmu);

	for (i = 0; i < cpuc->n_events; i++) {
		if (cpuc->assign[i] == INTEL_PMC_IDX_WAITING)
			cpuc->assign[i] = cpuc->shared_idx;
		else if (cpuc->assign[i] == cpuc->shared_idx)
			cpuc->assign[i] = INTEL_PMC_IDX_WAITING;
	}
	cpuc->reassigned = true;

	perf_pmu_enable(event->pmu);
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_swap_watchdog);
