/* SPDX-License-Identifier: GPL-2.0-only */
/* As quirks.h, for AMD's manual. */
QUIRK(IBS_RESERVED_FAULTS, "ibs-reserved-faults")
QUIRK(STATUS_HOLDS_PMI, "status-holds-pmi")
QUIRK(LATE_NMI_HITS_HOST, "late-nmi-hits-host")
QUIRK(VIRTUAL_PMU_NEEDS_VNMI, "virtual-pmu-needs-vnmi")
QUIRK(VIRTUAL_COUNTERS_NEED_IDLE_HOST, "virtual-counters-need-idle-host")
QUIRK(VIRTUAL_COUNTERS_IGNORE_MODE, "virtual-counters-ignore-mode")
QUIRK(EXIT_LEAVES_GUEST_VALUES, "exit-leaves-guest-values")
QUIRK(EXITING_DB_STOPS_LBRS, "exiting-db-stops-lbrs")
QUIRK(INJECTED_DB_STOPS_LBRS, "injected-db-stops-lbrs")
