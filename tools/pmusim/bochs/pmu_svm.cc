// SPDX-License-Identifier: GPL-2.0-only
/* What VMRUN and #VMEXIT do to the PMU. */
#include "pmu_glue.h"
#include "cpu/svm.h"

#define VMCB_PMU_CONTROLS	0x0b8
#define VMCB_SAVE_AREA		0x400

static uint64_t *vmcb_word(BX_CPU_C *cpu, unsigned int offset)
{
	return (uint64_t *)(cpu->vmcbhostptr + offset);
}

void pmusim_set_svme(BX_CPU_C *cpu)
{
	/* A guest has SVME set in hardware, whatever it believes. */
	pmu_svm_enable(&cpu->pmu.glue->pmu, cpu->efer.get_SVME());
	pmusim_update(cpu);
}

int pmusim_vmrun_check(BX_CPU_C *cpu)
{
	if (!cpu->vmcbhostptr)
		return SVM_VMEXIT_INVALID;

	return pmu_svm_check(&cpu->pmu.glue->pmu, *vmcb_word(cpu, VMCB_PMU_CONTROLS),
			     cpu->vmcb->ctrls.v_nmi_enable);
}

void pmusim_vmrun(BX_CPU_C *cpu)
{
	pmusim_retire_elsewhere(cpu);
	pmusim_count_transition(cpu, true);
	pmu_svm_enter(&cpu->pmu.glue->pmu, *vmcb_word(cpu, VMCB_PMU_CONTROLS),
		      vmcb_word(cpu, VMCB_SAVE_AREA));
	pmusim_update(cpu);
}

/* Also called after a VMRUN that failed. */
void pmusim_svm_exit(BX_CPU_C *cpu, int reason)
{
	struct pmusim_cpu *glue = cpu->pmu.glue;

	if (glue->in_guest) {
		if (reason == SVM_VMEXIT_EXCEPTION + BX_DB_EXCEPTION &&
		    pmu_has_quirk(&glue->pmu, QUIRK_EXITING_DB_STOPS_LBRS))
			pmu_debug_exception(&glue->pmu);
		pmu_svm_exit(&glue->pmu, vmcb_word(cpu, VMCB_SAVE_AREA));
	}

	pmusim_abandon_insn(cpu);
	glue->stats.vm_exits++;
	pmusim_count_transition(cpu, false);
}

/* Without VNMI, nobody gets the interrupt. */
void pmusim_virtual_nmi(void *data)
{
	BX_CPU_C *cpu = static_cast<BX_CPU_C *>(data);

	if (cpu->vmcb->ctrls.v_nmi_enable)
		cpu->signal_event(BX_EVENT_SVM_VIRTUAL_NMI);
}
