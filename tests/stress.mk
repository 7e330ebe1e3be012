# SPDX-License-Identifier: GPL-2.0-only
# The host kernel of the stress tests: the patched one with KASAN, UBSAN and
# lockdep, and with KVM as modules.

$(B)/linux/.obj/debug/.config: tools/pmusim/kernel.config tools/pmusim/debug.config \
		$(B)/src/linux.id | $(B)/linux.id
	tools/series/configure $(B)/linux .obj/debug $(filter tools/%,$^)

$(B)/debug/bzImage: $(B)/linux/.obj/debug/.config $(B)/linux.id
	+$(STEP) -n 1800 debug 'Building the debug kernel' \
		$(MAKE) -C $(B)/linux $(KBUILD) O=.obj/debug bzImage modules
	mkdir -p $(@D)
	cd $(<D) && sed 's/o$$/ko/' modules.order | xargs install -m 644 -t $(ABS)/debug
	install -m 644 $(<D)/arch/x86/boot/bzImage $@

test-matrix-full: $(B)/debug/bzImage
