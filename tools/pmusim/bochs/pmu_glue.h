/* SPDX-License-Identifier: GPL-2.0-only */
/* What the parts of the glue between Bochs and the model share. */
#ifndef PMUSIM_PMU_GLUE_H
#define PMUSIM_PMU_GLUE_H

#include "bochs.h"
#include "cpu/cpu.h"

extern "C" {
#include "model/pmu.h"
#include "model/regs.h"
}

#include "pmu_pebs.h"
#include "pmu_stats.h"

struct pmusim_cpu {
	/* What is known so far of the instruction being executed. */
	struct pmu_insn insn;
	/* That instruction is not to retire when it ends: it has already, or will resume. */
	bool skip_retire;
	/* A fault or VM exit now would come from a PEBS record. */
	bool in_pebs;
	/* Nothing counts, so an instruction matters only to the caches and predictors. */
	bool only_warms;

	/* Counts up to the last VM entry or exit, and the readings taken there. */
	struct pmusim_stats stats;
	uint64_t retired_mark, pmis_mark;
	bool in_guest;

	struct pmu pmu;
};

static inline unsigned int pmusim_cpl(const BX_CPU_C *cpu)
{
	return cpu->sregs[BX_SEG_REG_CS].selector.rpl;
}

static inline uint64_t pmusim_rip(const BX_CPU_C *cpu)
{
	return cpu->gen_reg[BX_64BIT_REG_RIP].rrx;
}

/* Call after anything that may have started or stopped the PMU. */
static inline void pmusim_update(BX_CPU_C *cpu)
{
	struct pmusim_cpu *glue = cpu->pmu.glue;
	const struct pmu *sibling = glue->pmu.sibling;

	glue->only_warms = !pmu_busy(&glue->pmu) && !glue->skip_retire && !pmusim_hotspots_on;
	cpu->pmu.busy = !glue->only_warms || pmusim_cpl(cpu);

	/* The other thread finds out by itself when it is no longer watched. */
	if (sibling && pmu_busy(sibling)) {
		BX_CPU_C *other = (BX_CPU_C *)sibling->config.cpu;

		other->pmu.glue->only_warms = false;
		other->pmu.busy = true;
	}
}

const struct pmu_profile *pmusim_profile(void);
void pmusim_retire_early(BX_CPU_C *cpu, unsigned int len);
void pmusim_retire_elsewhere(BX_CPU_C *cpu);
void pmusim_abandon_insn(BX_CPU_C *cpu);
void pmusim_count_transition(BX_CPU_C *cpu, bool to_guest);
void pmusim_count_lbr_msr(BX_CPU_C *cpu, uint32_t msr);
void pmusim_count_lbr_xstate(BX_CPU_C *cpu);
void pmusim_count_hotspot(BX_CPU_C *cpu);

void pmusim_get_state(void *cpu, struct pmu_cpu_state *state);
bool pmusim_probe(void *cpu, uint64_t addr, unsigned int len, bool write);
uint64_t pmusim_read(void *cpu, uint64_t addr);
void pmusim_write(void *cpu, uint64_t addr, uint64_t val);
uint64_t pmusim_translate(void *cpu, uint64_t addr);
void pmusim_write_physical(void *cpu, uint64_t addr, uint64_t val);
void pmusim_virtual_nmi(void *cpu);

#endif
