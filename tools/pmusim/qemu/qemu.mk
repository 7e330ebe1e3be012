# SPDX-License-Identifier: GPL-2.0-only
# The patched QEMU.  Nothing depends on it: "pmusim --qemu patched" asks for it.

QEMU_PACKAGES := libfdt-dev libglib2.0-dev ninja-build python3-venv
QEMU_SOURCES := $(B)/src/qemu.id $(B)/src/meson.id $(B)/src/pycotap.id

$(B)/src/qemu.id: ORIGIN := "$$VPMU_QEMU"
$(B)/src/meson.id $(B)/src/pycotap.id: ORIGIN := ""
$(QEMU_SOURCES): $(B)/src/%.id: FORCE
	tools/series/fetch -- $* $(@D) $(CACHE)/downloads $(ORIGIN)

$(B)/qemu/qemu-system-x86_64: $(QEMU_SOURCES) $(PMUSIM)/qemu/build $(PMUSIM)/qemu/devices.mak \
		$(wildcard patches/qemu/series patches/qemu/*.patch)
	tools/series/packages $(QEMU_PACKAGES)
	+$(STEP) -n 1900 qemu 'Building QEMU' $(PMUSIM)/qemu/build $(B)/src patches/qemu $(@D)

.PHONY: test-qemu-style
FULL_SUITES += test-qemu-style
test-qemu-style: $(B)/src/qemu.id
	cd $(B)/src/qemu && perl scripts/checkpatch.pl --no-signoff --terse --quiet \
		"$$OLDPWD"/patches/qemu/*.patch
	echo 'ok checkpatch of the QEMU series'
