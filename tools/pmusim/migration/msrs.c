// SPDX-License-Identifier: GPL-2.0-only
/*
 * Preloaded into both QEMUs of a migration, to report each MSR that KVM lists:
 * as the source exits, and just before the destination first runs its vCPU.
 * That is KVM's view and not QEMU's, and KVM shows it only to the VM's process.
 */
#include <linux/kvm.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../init/init.h"

#define MAX_MSRS	1024

static int kvm = -1, vcpu = -1;

static void report(enum port_channel channel)
{
	struct {
		struct kvm_msr_list head;
		__u32 indices[MAX_MSRS];
	} list = { .head.nmsrs = MAX_MSRS };

	if (syscall(SYS_ioctl, kvm, KVM_GET_MSR_INDEX_LIST, &list))
		abort();

	for (__u32 i = 0; i < list.head.nmsrs; i++) {
		struct {
			struct kvm_msrs head;
			struct kvm_msr_entry entry;
		} msr = { .head.nmsrs = 1, .entry.index = list.indices[i] };

		if (syscall(SYS_ioctl, vcpu, KVM_GET_MSRS, &msr) == 1)
			port_call(channel, &msr.entry, sizeof(msr.entry));
	}
}

static bool is_source(void)
{
	return !strcmp(getenv("MSRS"), "before");
}

int ioctl(int fd, unsigned long request, void *arg)
{
	/* QEMU passes some requests as int, and Linux ignores the upper half. */
	if ((__u32)request == KVM_CREATE_VM)
		kvm = fd;

	if ((__u32)request == KVM_RUN && vcpu < 0) {
		vcpu = fd;
		if (!is_source())
			report(PORT_MSR_AFTER);
	}
	return syscall(SYS_ioctl, fd, request, arg);
}

__attribute__((destructor)) static void at_exit(void)
{
	if (vcpu >= 0 && is_source())
		report(PORT_MSR_BEFORE);
}
