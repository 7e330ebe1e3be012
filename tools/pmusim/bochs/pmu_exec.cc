// SPDX-License-Identifier: GPL-2.0-only
/* Tell the model what the CPU executes. */
#include "pmu_glue.h"

void pmusim_access(BX_CPU_C *cpu, uint64_t addr, unsigned int rw)
{
	struct pmu_insn *insn = &cpu->pmu.glue->insn;

	if ((rw == BX_READ || rw == BX_RW) && !insn->loads) {
		insn->loads = true;
		insn->load_addr = addr;
	}
	if ((rw == BX_WRITE || rw == BX_RW) && !insn->stores) {
		insn->stores = true;
		insn->store_addr = addr;
	}
}

void pmusim_clflush(BX_CPU_C *cpu, uint64_t addr)
{
	/* Bochs checks CLFLUSH's permissions by making a load. */
	cpu->pmu.glue->insn.loads = false;
	pmu_cache_flush_line(&cpu->pmu.glue->pmu.pipeline.caches, addr);
}

void pmusim_cond_branch(BX_CPU_C *cpu, bool taken)
{
	cpu->pmu.glue->insn.branch = taken ? PMU_BR_COND : PMU_BR_NOT_TAKEN;
}

static enum pmu_branch near_branch_kind(unsigned int what)
{
	switch (what) {
	case BX_INSTR_IS_JMP:
		return PMU_BR_JUMP;
	case BX_INSTR_IS_JMP_INDIRECT:
		return PMU_BR_INDIRECT_JUMP;
	case BX_INSTR_IS_CALL:
		return PMU_BR_CALL;
	case BX_INSTR_IS_CALL_INDIRECT:
		return PMU_BR_INDIRECT_CALL;
	default:
		return PMU_BR_RETURN;
	}
}

void pmusim_near_branch(BX_CPU_C *cpu, unsigned int what)
{
	cpu->pmu.glue->insn.branch = near_branch_kind(what);
}

/* Called before the transfer, which may change the privilege level. */
void pmusim_far_branch(BX_CPU_C *cpu)
{
	cpu->pmu.glue->insn.branch = PMU_BR_FAR;
	cpu->pmu.glue->insn.cpl = pmusim_cpl(cpu);
}

static void skip_retire(BX_CPU_C *cpu)
{
	cpu->pmu.glue->skip_retire = true;
	cpu->pmu.glue->only_warms = false;
	cpu->pmu.busy = true;
}

void pmusim_rep_interrupted(BX_CPU_C *cpu)
{
	skip_retire(cpu);
}

/* Forget the current instruction. */
void pmusim_abandon_insn(BX_CPU_C *cpu)
{
	cpu->pmu.glue->insn = {};
	cpu->pmu.glue->skip_retire = false;
	pmusim_update(cpu);
}

static void retire(BX_CPU_C *cpu, unsigned int len)
{
	struct pmusim_cpu *glue = cpu->pmu.glue;
	struct pmu_insn *insn = &glue->insn;

	insn->ip = cpu->prev_rip;
	insn->next_ip = pmusim_rip(cpu);
	insn->len = len;
	insn->next_cpl = pmusim_cpl(cpu);
	if (insn->branch != PMU_BR_FAR)
		insn->cpl = insn->next_cpl;
	pmu_retire(&glue->pmu, insn);
}

/* Called after Bochs has counted the instruction, and before it commits RIP. */
void pmusim_retire(BX_CPU_C *cpu, unsigned int len)
{
	struct pmusim_cpu *glue = cpu->pmu.glue;

	if (glue->only_warms && glue->insn.branch != PMU_BR_FAR) {
		struct pmu_insn *insn = &glue->insn;

		if (insn->loads || insn->stores || insn->branch ||
		    cpu->prev_rip >> PMU_LINE_SHIFT != glue->pmu.pipeline.fetch_line) {
			insn->ip = cpu->prev_rip;
			insn->next_ip = pmusim_rip(cpu);
			pmu_warm(&glue->pmu.pipeline, insn);
			*insn = {};
		}
		return;
	}

	if (pmusim_hotspots_on && !glue->skip_retire)
		pmusim_count_hotspot(cpu);

	if (glue->skip_retire) {
		cpu->pmu.retired--;
	} else if (pmusim_cpl(cpu) || pmu_busy(&glue->pmu)) {
		retire(cpu, len);
		if (pmu_pebs_due(&glue->pmu)) {
			cpu->pmu.pebs_due = true;
			cpu->async_event = 1;
		}
		if (cpu->activity_state != BX_CPU_C::BX_ACTIVITY_STATE_ACTIVE)
			pmu_halt(&glue->pmu);
	}
	pmusim_abandon_insn(cpu);
}

/*
 * Retire an instruction that ends in a VM entry or exit, on the side where it
 * began.  A PEBS record must not be written on the other side.
 */
void pmusim_retire_early(BX_CPU_C *cpu, unsigned int len)
{
	retire(cpu, len);
	pmu_pebs_postpone(&cpu->pmu.glue->pmu);
	pmusim_retire_elsewhere(cpu);
}

/* The instruction belongs in the statistics now, and the model knows of it already. */
void pmusim_retire_elsewhere(BX_CPU_C *cpu)
{
	cpu->pmu.retired++;
	if (pmusim_hotspots_on)
		pmusim_count_hotspot(cpu);
	cpu->pmu.glue->insn = {};
	skip_retire(cpu);
}

/* Bochs is about to unwind to its main loop. */
void pmusim_exception(BX_CPU_C *cpu)
{
	struct pmusim_cpu *glue = cpu->pmu.glue;

	if (glue->in_pebs) {
		glue->in_pebs = false;
		pmu_pebs_lose(&glue->pmu);
	}
	pmusim_abandon_insn(cpu);
}

/* Called after delivery through the IDT. */
void pmusim_interrupt(BX_CPU_C *cpu, unsigned int vector, unsigned int type,
		      unsigned int from_cpl)
{
	struct pmusim_cpu *glue = cpu->pmu.glue;
	/* Only VM entry delivers an event in an instruction that has retired. */
	bool injected = glue->skip_retire;
	bool stops_lbrs = !injected || (cpu->in_svm_guest &&
					pmu_has_quirk(&glue->pmu, QUIRK_INJECTED_DB_STOPS_LBRS));

	if (vector == BX_DB_EXCEPTION && stops_lbrs &&
	    (type == BX_HARDWARE_EXCEPTION || type == BX_PRIVILEGED_SOFTWARE_INTERRUPT))
		pmu_debug_exception(&glue->pmu);

	/* The INT instructions go on to retire as far branches. */
	if (glue->insn.branch == PMU_BR_FAR)
		return;

	pmu_interrupt(&glue->pmu, cpu->prev_rip, from_cpl, pmusim_rip(cpu), pmusim_cpl(cpu));
	glue->insn = {};
	pmusim_update(cpu);
}

void pmusim_halt(BX_CPU_C *cpu)
{
	/* An application processor halts during its first reset. */
	if (cpu->pmu.glue)
		pmu_halt(&cpu->pmu.glue->pmu);
}

void pmusim_smi(BX_CPU_C *cpu)
{
	pmu_smi(&cpu->pmu.glue->pmu);
	pmusim_update(cpu);
}

void pmusim_rsm(BX_CPU_C *cpu)
{
	pmusim_retire_early(cpu, 0);
	pmu_rsm(&cpu->pmu.glue->pmu, pmusim_rip(cpu), pmusim_cpl(cpu));
}
