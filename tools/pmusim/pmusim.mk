# SPDX-License-Identifier: GPL-2.0-only
# The emulated machine: Bochs, its firmware, its root filesystem and the workloads.

PMUSIM := tools/pmusim

PACKAGES += g++ patch rsync lz4 xz-utils python3 busybox-static qemu-system-x86

.PHONY: pmusim
pmusim: $(B)/bin/bochs

# The directories are listed so that removing a file rebuilds too.
$(B)/bin/bochs: $(B)/src/bochs.id $(wildcard $(addprefix $(PMUSIM)/, \
		bochs bochs/* bochs/patches/* model model/*.[ch]))
	+$(STEP) bochs 'Building Bochs' $(PMUSIM)/bochs/build $(B)/src/bochs $(B)/bochs
	mkdir -p $(@D)
	cp $(B)/bochs/tree/bochs $@.new
	mv $@.new $@

-include $(PMUSIM)/model/model.mk
