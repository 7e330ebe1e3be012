# SPDX-License-Identifier: GPL-2.0-only
# Read by each of Bochs's makes, through MAKEFILES.  The dependency lists that
# Bochs ships do not know the headers that our patches include.

-include $(wildcard *.d decoder/*.d intel/*.d amd/*.d pmusim/*.d pmusim/model/*.d)
