/* SPDX-License-Identifier: GPL-2.0-only */
/* What Bochs's VMX and EPT code needs to know of architectural PEBS. */
#ifndef PMUSIM_PMU_PEBS_H
#define PMUSIM_PMU_PEBS_H

class BX_CPU_C;

/* Tertiary control 12, which sends the buffer's address through EPT. */
#define VMX_VM_EXEC_CTRL3_PEBS_GUEST_PHYSICAL	0x1000

bool pmusim_has_arch_pebs(void);
bool pmusim_in_arch_pebs(BX_CPU_C *cpu);

#endif
