// SPDX-License-Identifier: GPL-2.0-only
/*
 * Entering a guest while a host event uses the architectural LBRs.  Interrupts
 * are disabled from before VM-Enter until after VM-Exit.
 */
#include <linux/kvm_types.h>
#include <linux/perf_event.h>

#include <asm/msr.h>

#include "../perf_event.h"

/* VM-Exit can only clear LBR_CTL, so KVM has to write this back. */
u64 perf_host_lbr_ctl(void)
{
	u64 ctl = 0;

	if (this_cpu_read(cpu_hw_events.lbr_users))
		rdmsrq(MSR_ARCH_LBR_CTL, ctl);
	return ctl;
}
EXPORT_SYMBOL_FOR_KVM(perf_host_lbr_ctl);

static void set_guest_only_counters(struct cpu_hw_events *cpuc, u64 mask)
{
	WRITE_ONCE(cpuc->intel_ctrl_guest_mask, mask);
	wrmsrq(MSR_CORE_PERF_GLOBAL_CTRL, hybrid(cpuc->pmu, intel_ctrl) & ~mask);
}

/* Load a guest's registers for one VM-Enter, whoever is using the LBRs. */
void perf_guest_lbr_borrow(struct x86_guest_lbr *lbr)
{
	struct cpu_hw_events *cpuc = this_cpu_ptr(&cpu_hw_events);
	u64 stop = cpuc->pebs_enabled & ~cpuc->intel_ctrl_guest_mask;

	/* A PEBS record copies the LBRs, with no software there to prevent it. */
	cpuc->lbr_borrow_stopped = stop;
	if (stop)
		set_guest_only_counters(cpuc, cpuc->intel_ctrl_guest_mask | stop);

	WRITE_ONCE(cpuc->lbr_borrowed, true);
	__intel_pmu_arch_lbr_disable();
	intel_guest_lbr_install(cpuc, lbr);
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_lbr_borrow);

void perf_guest_lbr_give_back(void)
{
	struct cpu_hw_events *cpuc = this_cpu_ptr(&cpu_hw_events);
	u64 stopped = cpuc->lbr_borrow_stopped;

	intel_guest_lbr_evict(cpuc);
	cpuc->lbr_borrowed = false;

	if (stopped)
		set_guest_only_counters(cpuc, cpuc->intel_ctrl_guest_mask & ~stopped);
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_lbr_give_back);
