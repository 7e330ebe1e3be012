# SPDX-License-Identifier: GPL-2.0-only
# The benchmark's workload.

programs: $(B)/bin/span
$(B)/bin/span: tools/bench/span.c $(PMUSIM)/init/init.h $(PMUSIM)/bochs/port_abi.h
	mkdir -p $(@D)
	gcc -O2 -Wall -Wextra -static -s -o $@ $<
