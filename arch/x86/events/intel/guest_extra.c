// SPDX-License-Identifier: GPL-2.0-only
/* What KVM needs to know about the MSRs that extend an event's selector. */
#include <linux/kvm_types.h>
#include <linux/perf_event.h>

#include "../perf_event.h"

/* The bits of @msr that any event can use, or zero if there is no such MSR. */
u64 perf_extra_msr_valid_bits(u32 msr)
{
	struct extra_reg *er;
	u64 valid = 0;

	for (er = x86_pmu.extra_regs; er && er->msr; er++) {
		if (er->msr == msr && er->extra_msr_access)
			valid |= er->valid_mask;
	}
	return valid;
}
EXPORT_SYMBOL_FOR_KVM(perf_extra_msr_valid_bits);

/* The MSR that @eventsel uses, or zero, and the bits of it that it can use. */
u32 perf_event_extra_msr(u64 eventsel, u64 *valid_bits)
{
	struct extra_reg *er;

	for (er = x86_pmu.extra_regs; er && er->msr; er++) {
		if (er->event == (eventsel & er->config_mask) && er->extra_msr_access) {
			*valid_bits = er->valid_mask;
			return er->msr;
		}
	}
	return 0;
}
EXPORT_SYMBOL_FOR_KVM(perf_event_extra_msr);
