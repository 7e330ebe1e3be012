// SPDX-License-Identifier: GPL-2.0-only
/* How an AMD profile shows in CPUID, and the MSRs that software takes for granted on it. */
#include "internal.h"

#define LEAF_SVM		0x8000000a
#define LEAF_IBS		0x8000001b
#define LEAF_ENCRYPTION		0x8000001f
#define LEAF_PERFMON		0x80000022

#define LEAF6_EAX_ARAT		BIT_ULL(2)
#define EXT1_ECX_IBS		BIT_ULL(10)
/*
 * What has registers that are not modelled: the list of errata, the watchdog
 * timer, TCE, the fabric's counters, masked breakpoints and MWAITX.
 */
#define EXT1_ECX_ABSENT		(BIT_ULL(9) | BIT_ULL(13) | BIT_ULL(17) | BIT_ULL(24) | \
				 BIT_ULL(26) | BIT_ULL(29))
#define EXT7_EDX_INVARIANT_TSC	BIT_ULL(8)
#define SVM_EDX_COUNTERS	BIT_ULL(8)
#define SVM_EDX_IBS		BIT_ULL(26)
#define PERFMON_EAX_V2		BIT_ULL(0)
#define PERFMON_EAX_LBRS	BIT_ULL(1)
#define PERFMON_EAX_FREEZES	BIT_ULL(2)

#define MSR_SYSCFG		0xc0010010
#define MSR_HWCR		0xc0010015
#define MSR_NB_CFG		0xc001001f
#define MSR_DE_CFG		0xc0011029
#define MSR_BP_CFG		0xc001102e
#define HWCR_TSC_AT_P0		BIT_ULL(24)

void amd_cpuid(const struct pmu_profile *profile, uint32_t leaf, struct pmu_cpuid *regs)
{
	switch (leaf) {
	case 1:
		regs->eax = profile->signature;
		break;
	case 6:
		*regs = (struct pmu_cpuid){ .eax = LEAF6_EAX_ARAT };
		break;
	case 0x80000000:
		regs->eax = LEAF_PERFMON;
		break;
	case 0x80000001:
		regs->eax = profile->signature;
		regs->ecx = (regs->ecx & ~EXT1_ECX_ABSENT) | EXT1_ECX_IBS;
		break;
	case 0x80000007:
		*regs = (struct pmu_cpuid){ .edx = EXT7_EDX_INVARIANT_TSC };
		break;
	case LEAF_SVM:
		regs->edx |= SVM_EDX_IBS | (profile->virtual_counters ? SVM_EDX_COUNTERS : 0);
		break;
	case LEAF_IBS:
		regs->eax = profile->ibs_features;
		break;
	case LEAF_ENCRYPTION:
		*regs = (struct pmu_cpuid){};
		break;
	case LEAF_PERFMON:
		regs->eax = PERFMON_EAX_V2 | PERFMON_EAX_LBRS |
			    (profile->freezes ? PERFMON_EAX_FREEZES : 0);
		regs->ebx = profile->nr_gp | profile->lbr_depth << 4;
		break;
	}
}

enum pmu_msr_result amd_platform_msr(struct pmu *pmu, struct msr_access *acc)
{
	/* They keep what is written, and have no effect. */
	static const uint32_t stored[PMU_NR_AMD_PLATFORM_MSRS] = {
		MSR_SYSCFG, MSR_HWCR, MSR_NB_CFG, MSR_DE_CFG, MSR_BP_CFG,
	};

	for (unsigned int i = 0; i < ARRAY_SIZE(stored); i++) {
		if (acc->msr != stored[i])
			continue;

		msr_plain(acc, &pmu->amd_platform[i], ~0ULL);
		acc->val |= acc->msr == MSR_HWCR ? HWCR_TSC_AT_P0 : 0;
		return PMU_MSR_OK;
	}
	if (acc->msr == MSR_MICROCODE_REV)
		return msr_read_only(acc, pmu->config.profile->microcode);
	return PMU_MSR_UNKNOWN;
}
