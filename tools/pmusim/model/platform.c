// SPDX-License-Identifier: GPL-2.0-only
/* MSRs outside the PMU that software takes for granted on these CPU models. */
#include "internal.h"

#define MISC_PERFMON		BIT_ULL(7)
#define MISC_NO_BTS		BIT_ULL(11)
#define MISC_NO_PEBS		BIT_ULL(12)
#define MISC_READ_ONLY		(MISC_PERFMON | MISC_NO_BTS | MISC_NO_PEBS)
/* Fast strings, thermal control, SpeedStep, MWAIT, and xTPR messages off. */
#define MISC_DEFAULT_ON		0x850009ULL
/* The CPUID limit, execute-disable off, and turbo off. */
#define MISC_DEFAULT_OFF	(BIT_ULL(22) | BIT_ULL(34) | BIT_ULL(38))

void platform_reset(struct pmu *pmu)
{
	pmu->misc_enable = MISC_DEFAULT_ON | MISC_PERFMON | MISC_NO_BTS;

	/* The bit speaks of the debug store alone. */
	if (pmu_has_arch_pebs(pmu->config.profile))
		pmu->misc_enable |= MISC_NO_PEBS;
}

enum pmu_msr_result platform_msr(struct pmu *pmu, struct msr_access *acc)
{
	switch (acc->msr) {
	case MSR_PLATFORM_ID:
	case MSR_PLATFORM_INFO:
	case MSR_CORE_CAPABILITIES:
		return msr_read_only(acc, 0);
	case MSR_MICROCODE_REV:
		/* Software clears the register and has CPUID refill it. */
		if (acc->write)
			return PMU_MSR_OK;
		return msr_read_only(acc, (uint64_t)pmu->config.profile->microcode << 32);
	case MSR_MISC_ENABLE:
		acc->val = (acc->val & ~MISC_READ_ONLY) | (pmu->misc_enable & MISC_READ_ONLY);
		return msr_plain(acc, &pmu->misc_enable,
				 MISC_READ_ONLY | MISC_DEFAULT_ON | MISC_DEFAULT_OFF);
	}
	return PMU_MSR_UNKNOWN;
}
