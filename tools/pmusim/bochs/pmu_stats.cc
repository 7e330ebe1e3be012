// SPDX-License-Identifier: GPL-2.0-only
/* The counts behind pmusim --stats. */
#include "pmu_glue.h"

void pmusim_count_msr_insn(BX_CPU_C *cpu, bool write)
{
	struct pmusim_stats *stats = &cpu->pmu.glue->stats;

	if (!cpu->pmu.glue->in_guest)
		(write ? stats->host_msr_writes : stats->host_msr_reads)++;
}

void pmusim_count_lbr_msr(BX_CPU_C *cpu, uint32_t msr)
{
	static const uint32_t firsts[] = {
		MSR_LBR_FROM0, MSR_LBR_TO0, MSR_LBR_INFO0,
		MSR_ARCH_LBR_FROM0, MSR_ARCH_LBR_TO0, MSR_ARCH_LBR_INFO0,
	};
	struct pmusim_cpu *glue = cpu->pmu.glue;

	for (uint32_t first : firsts) {
		if (!glue->in_guest && msr - first < glue->pmu.lbr.depth)
			glue->stats.host_lbr_accesses++;
	}
	if (!glue->in_guest && msr - MSR_AMD_LBRS < 2 * glue->pmu.lbr.depth)
		glue->stats.host_lbr_accesses++;
}

/* XSAVES and XRSTORS move the three registers of every record. */
void pmusim_count_lbr_xstate(BX_CPU_C *cpu)
{
	struct pmusim_cpu *glue = cpu->pmu.glue;

	if (!glue->in_guest)
		glue->stats.host_lbr_accesses += 3 * glue->pmu.lbr.depth;
}

/* Charge what has happened since the last call to the side it happened on. */
void pmusim_count_transition(BX_CPU_C *cpu, bool to_guest)
{
	struct pmusim_cpu *glue = cpu->pmu.glue;

	if (glue->in_guest)
		glue->stats.guest_pmis += glue->pmu.nr_pmis - glue->pmis_mark;
	else
		glue->stats.host_instructions += cpu->pmu.retired - glue->retired_mark;

	glue->pmis_mark = glue->pmu.nr_pmis;
	glue->retired_mark = cpu->pmu.retired;
	glue->in_guest = to_guest;
}

void pmusim_get_stats(struct pmusim_stats *total)
{
	*total = {};
	for (unsigned int n = 0; n < BX_SMP_PROCESSORS; n++) {
		struct pmusim_cpu *glue = BX_CPU(n)->pmu.glue;

		pmusim_count_transition(BX_CPU(n), glue->in_guest);
		total->vm_exits += glue->stats.vm_exits;
		total->guest_pmis += glue->stats.guest_pmis;
		total->host_instructions += glue->stats.host_instructions;
		total->host_msr_reads += glue->stats.host_msr_reads;
		total->host_msr_writes += glue->stats.host_msr_writes;
		total->host_rdpmcs += glue->stats.host_rdpmcs;
		total->host_lbr_accesses += glue->stats.host_lbr_accesses;
	}
}
