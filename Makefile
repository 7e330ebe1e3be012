# SPDX-License-Identifier: GPL-2.0-only
# "make help" lists the targets; Documentation/series.md explains them.

# All cores, unless this make or the one that started it was given a number.
MAKEFLAGS += $(if $(findstring -j,$(shell echo "$$MAKEFLAGS")),,-j$(shell nproc))
MAKEFLAGS += --no-print-directory
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SILENT:
.SUFFIXES:

# Goals share the trees, so "make export patches" takes them in turn.
ifneq ($(word 2,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif

# The user's settings reach recipes through the environment, so that they stay
# text, and under other names, since kbuild has its own idea of V.
SETTINGS := LINUX BOCHS SPARSE QEMU SIGNOFF V CONFIG CPU
$(foreach name,$(SETTINGS),$(eval export VPMU_$(name) ?= $$(value $(name))))
unexport $(SETTINGS)
MAKEOVERRIDES :=

CACHE := "$${XDG_CACHE_HOME:-$$HOME/.cache}/kvm-vpmu"
B := build
ABS := $(shell tools/series/build-dir $(CACHE))
ifeq ($(ABS),)
$(error no place to build)
endif
STEP := tools/series/step
# Debian's pytest is for Debian's Python, which need not be the first in PATH.
PYTEST := /usr/bin/python3 -m pytest --quiet --numprocesses=auto

export PATH := /usr/lib/ccache:$(PATH)
export CCACHE_DIR := $(shell printf %s $(CACHE)/ccache)
export CCACHE_BASEDIR := $(ABS)
export CCACHE_NOHASHDIR := 1
export PYTHONDONTWRITEBYTECODE := 1

PACKAGES := bc bison build-essential ca-certificates ccache flex git libelf-dev lz4 \
	libtraceevent-dev pkgconf python3 xz-utils zlib1g-dev
TEST_PACKAGES := flake8 git-email libmailtools-perl libnuma-dev libvirt-clients libxml2-utils \
	mypy python3-git python3-ply python3-pytest python3-pytest-xdist shellcheck uuid-dev

# The included files add to these.  FULL_SUITES are too slow for "make test".
QUICK_SUITES := test-build test-lint test-tools pmusim-unit
FULL_SUITES := test-matrix-full test-mails

include tools/series/linux.mk
include tools/pmusim/pmusim.mk
include tools/bench/bench.mk
include tools/kit/kit.mk
include tools/series/deb.mk
include tests/programs/recipes.mk
include tests/programs/stress.mk
include tests/linux/upstream.mk
include tools/lint/builds.mk

.PHONY: all demo bench test test-full lint selftests tree export patches apply deb kit help
.PHONY: programs demo-programs FORCE

# Packages come first, so each of these goes on in a second make.
all: ## build all that pmusim needs
	tools/series/packages $(PACKAGES)
	$(MAKE) programs

demo: ## profile in a guest on the emulated machine, from nothing; CPU=genoa shows AMD
	tools/series/packages $(PACKAGES)
	$(MAKE) demo-programs
	tools/pmusim/demo $${VPMU_CPU:+"--cpu=$$VPMU_CPU"}

bench: all ## count what a guest's sample costs, on the stock and the patched kernel
	tools/bench/bench

test: SUITES := $(QUICK_SUITES) test-matrix
test: ## run the lint checks, the unit tests and the emulated matrix
test-full: SUITES := $(QUICK_SUITES) $(FULL_SUITES)
test-full: TEST_PACKAGES += $(FULL_PACKAGES)
test-full: ## the same, and all that is too slow for that
lint: SUITES := test-lint
lint: ## run the lint checks alone
test test-full lint:
	tools/series/packages $(PACKAGES) $(TEST_PACKAGES)
	tools/series/tally $(MAKE) $(SUITES)

selftests: ## build KVM's selftests into build/selftests
	tools/series/packages $(PACKAGES) $(TEST_PACKAGES)
	$(MAKE) $(B)/selftests.id

tree: $(B)/src/linux.id ## assemble the series as a git tree in build/linux
	tools/series/assemble $(B)/src/linux $(B)/linux

export: ## write the commits of build/linux back into the checkout
	tools/series/export $(B)/linux

# Linux's come first, so that they do not depend on a download of QEMU.
MAIL := tools/series/mail --signoff="$$VPMU_SIGNOFF" --version="$$VPMU_V"
patches: tree ## write mails into build/patches; SIGNOFF=1 signs off, V=2 marks a version
	$(MAIL) $(B)/linux $(B)/patches
ifneq ($(wildcard patches/qemu/series),)
	$(MAKE) $(B)/src/qemu.id
	$(MAIL) --qemu $(B)/src/qemu $(B)/patches
endif

apply: ## put the series on a new branch of your kernel tree, LINUX=DIR
	tools/series/apply -- $(B)/linux "$$VPMU_LINUX"

deb: ## build a host kernel's packages in build/deb, from your own CONFIG=FILE
	tools/series/packages $(PACKAGES) $(DEB_PACKAGES)
	tools/series/host-config -- "$$VPMU_CONFIG"
	$(MAKE) deb-packages

kit: ## build the archive that checks a real host
	tools/series/packages $(PACKAGES) $(TEST_PACKAGES)
	$(MAKE) $(KIT_ARCHIVE)
	echo 'Unpack $(KIT_ARCHIVE) on the host, and run kvm-vpmu-kit/check'

help: ## list the targets
	sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' Makefile | expand -t 11 | sed 's/^/make /'
	echo 'LINUX=, BOCHS=, SPARSE= and QEMU= take a tree, tarball or git URL in place of a download.'

programs: $(B)/stock/bzImage $(B)/patched/bzImage $(B)/bin/perf pmusim
	:

# The demo's guest runs Debian's kernel, so only one is compiled.
demo-programs: $(B)/patched/bzImage $(B)/debian/vmlinuz $(B)/bin/perf pmusim
	:

# An .id file's date moves only when the source beside it changes.
$(B)/src/linux.id: ORIGIN := "$$VPMU_LINUX"
$(B)/src/bochs.id: ORIGIN := "$$VPMU_BOCHS"
$(B)/src/sparse.id: ORIGIN := "$$VPMU_SPARSE"
$(B)/src/linux.id $(B)/src/bochs.id $(B)/src/sparse.id: $(B)/src/%.id: FORCE
	tools/series/fetch -- $* $(@D) $(CACHE)/downloads $(ORIGIN)

$(B)/bin/sparse: $(B)/src/sparse.id
	+$(STEP) sparse 'Building sparse' $(MAKE) -C $(B)/src/sparse sparse
	install -D $(B)/src/sparse/sparse $@

.PHONY: test-build test-lint test-tools test-mails test-matrix test-matrix-full

# The suites run in turn.  So whatever they need is made in this one, where a
# download or a job for a single core has others to run beside.
test-build: programs $(B)/selftests.id $(B)/bin/sparse $(B)/linux/.lint/.config \
	$(B)/bin/kvm-dump $(B)/debian/vmlinuz $(B)/pmusim/model-tests
	echo 'ok build'

test-lint: $(B)/linux/.lint/.config $(B)/bin/sparse
	tools/lint/lint $(B)/linux $(B)/bin/sparse

test-tools:
	$(PYTEST) tools/series/tests

test-mails: tree $(B)/src/qemu.id
	tests/release/mails

test-matrix-full: $(B)/rt/bzImage
	$(MAKE) test-matrix MATRIX_OPTIONS=--full
test-matrix: programs $(B)/selftests.id
	tests/matrix $(MATRIX_OPTIONS)
