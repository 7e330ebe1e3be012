// SPDX-License-Identifier: GPL-2.0-only
/*
 * Usage: probe cpu|kvm|guest
 * Print, as lines of NAME VALUE, the PMU that this CPU has, that KVM offers a
 * VM that asks for all of it, or that guest.S saw and left on stdin.
 */
#include <cpuid.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include <linux/kvm.h>

#include "view.h"

#ifndef KVM_PMU_CAP_EXTENDED
#define KVM_PMU_CAP_EXTENDED	0x2
#endif
#ifndef KVM_PMU_CAP_MEDIATED
#define KVM_PMU_CAP_MEDIATED	0x8
#endif

#define MAX_ENTRIES	256

#define FIXED_SLOTS	0x08
#define FIXED_TOPDOWN	0x70
#define ARCH_PEBS	0xf	/* as a PEBS format */

enum {
	MAX, FEATURES, EXTENDED, EXTENDED_1, PERFMON, LBR, PERFMON_EXT, COUNTERS,
	AMD_MAX, AMD_FEATURES, AMD_PERFMON,
};

struct view {
	struct {
		__u32 eax, ebx, ecx, edx;
	} leaf[NR_LEAVES];
	__u64 caps;	/* IA32_PERF_CAPABILITIES */
	__u64 lbr_ctl_works;
};

static const __u32 leaves[NR_LEAVES] = { LEAVES }, subleaves[NR_LEAVES] = { SUBLEAVES };

static unsigned int bits(__u64 value, int high, int low)
{
	return (value >> low) & ((2ULL << (high - low)) - 1);
}

static bool bit(__u64 value, int number)
{
	return bits(value, number, number);
}

/* CPUID answers for a leaf that doesn't exist with another's contents. */
static void drop_missing_leaves(struct view *v)
{
	for (int i = 0; i < NR_LEAVES; i++) {
		if (leaves[i] > v->leaf[i < AMD_MAX ? MAX : AMD_MAX].eax ||
		    (leaves[i] == leaves[PERFMON_EXT] && !bit(v->leaf[EXTENDED_1].eax, 8)))
			memset(&v->leaf[i], 0, sizeof(v->leaf[i]));
	}
}

static bool is_amd(const struct view *v)
{
	return v->leaf[MAX].ebx == signature_AMD_ebx;
}

/* AMD's first four counters aren't enumerated, so every such CPU claims to have them. */
static unsigned int version(const struct view *v)
{
	if (is_amd(v))
		return 1 + bit(v->leaf[AMD_PERFMON].eax, 0);
	return bits(v->leaf[PERFMON].eax, 7, 0);
}

static bool lists_counters(const struct view *v)
{
	return bit(v->leaf[PERFMON_EXT].eax, 1);
}

static unsigned int fixed_counters(const struct view *v)
{
	if (lists_counters(v))
		return v->leaf[COUNTERS].ebx;
	return ((1U << bits(v->leaf[PERFMON].edx, 4, 0)) - 1) |
	       (version(v) >= 5 ? v->leaf[PERFMON].ecx : 0);
}

static bool has_arch_lbr(const struct view *v)
{
	return bit(v->leaf[EXTENDED].edx, 19) && v->leaf[LBR].eax;
}

static bool has_arch_pebs(const struct view *v)
{
	return version(v) >= 6 && bits(v->leaf[PERFMON_EXT].eax, 5, 4) == 3;
}

/* In the form of QEMU's options. */
static void print_model(const struct view *v)
{
	__u32 eax = v->leaf[FEATURES].eax;

	printf("model family=%u,model=%u\n", bits(eax, 11, 8) + bits(eax, 27, 20),
	       bits(eax, 19, 16) << 4 | bits(eax, 7, 4));
}

static void print_amd_pmu(const struct view *v)
{
	__u32 features = v->leaf[AMD_FEATURES].ecx, perfmon = v->leaf[AMD_PERFMON].eax;

	printf("general %u\nfixed 0\n", version(v) > 1 ? bits(v->leaf[AMD_PERFMON].ebx, 3, 0) :
				       bit(features, 23) ? 6 : 4);
	if (bit(perfmon, 1))
		printf("lbr version 2, %s the freeze\n", bit(perfmon, 2) ? "with" : "without");
	if (bit(features, 10) && bit(features, 3))
		puts("ibs fetch and op");
}

static void print_counters(const struct view *v)
{
	printf("version %u\n", version(v));
	if (is_amd(v)) {
		print_amd_pmu(v);
		return;
	}

	printf("general %u\n", lists_counters(v) ? __builtin_popcount(v->leaf[COUNTERS].eax) :
						   (int)bits(v->leaf[PERFMON].eax, 15, 8));
	printf("fixed %u\n", __builtin_popcount(fixed_counters(v)));
	if ((fixed_counters(v) & FIXED_TOPDOWN) == FIXED_TOPDOWN)
		puts("topdown fixed counters 4 to 6");
}

/* A feature that is missing gets no line. */
static void print_vpmu(struct view *v)
{
	unsigned int lbr = bits(v->caps, 5, 0), pebs = bits(v->caps, 11, 8);

	drop_missing_leaves(v);
	print_counters(v);
	if (!version(v) || is_amd(v))
		return;

	printf("capabilities %#llx\n", v->caps);
	/* Linux finds architectural LBRs in CPUID alone, and needs no format. */
	if (has_arch_lbr(v) && v->lbr_ctl_works)
		puts("lbr architectural");
	else if (lbr && lbr != 0x3f)
		puts("lbr legacy");
	if (bit(v->caps, 15) && (fixed_counters(v) & FIXED_SLOTS))
		puts("topdown PERF_METRICS");
	if (pebs == ARCH_PEBS && has_arch_pebs(v))
		puts("pebs architectural");
	else if (pebs && pebs != ARCH_PEBS && bit(v->leaf[FEATURES].edx, 21))
		puts(bit(v->caps, 14) ? "pebs adaptive" : "pebs basic");
}

/* The MSR needs root and a module, so the script "facts" asks perf for the rest. */
static void probe_cpu(void)
{
	struct view v;

	for (int i = 0; i < NR_LEAVES; i++)
		__cpuid_count(leaves[i], subleaves[i], v.leaf[i].eax, v.leaf[i].ebx,
			      v.leaf[i].ecx, v.leaf[i].edx);
	drop_missing_leaves(&v);

	printf("intel %d\n", v.leaf[MAX].ebx == signature_INTEL_ebx);
	printf("amd %d\n", is_amd(&v));
	printf("svm %d\n", bit(v.leaf[AMD_FEATURES].ecx, 2));
	printf("signature %#x\n", v.leaf[FEATURES].eax);
	printf("vmx %d\n", bit(v.leaf[FEATURES].ecx, 5));
	printf("virtual %d\n", bit(v.leaf[FEATURES].ecx, 31));
	printf("hybrid %d\n", bit(v.leaf[EXTENDED].edx, 15));
	printf("arch_lbr %d\n", has_arch_lbr(&v));
	printf("arch_pebs %d\n", has_arch_pebs(&v));
	print_model(&v);
	print_counters(&v);
}

/* That KVM refuses is a finding too. */
static int must(int ret, const char *what)
{
	if (ret < 0) {
		printf("errno %d\nerror %s: %s\n", errno, what, strerror(errno));
		exit(0);
	}
	return ret;
}

#define KVM_IOCTL(fd, request, arg)	must(ioctl(fd, request, arg), #request)

static void probe_kvm(void)
{
	static struct {
		struct kvm_cpuid2 header;
		struct kvm_cpuid_entry2 entry[MAX_ENTRIES];
	} cpuid = { .header.nent = MAX_ENTRIES };
	struct {
		struct kvm_msrs header;
		struct kvm_msr_entry entry;
	} msrs = { .header.nmsrs = 1, .entry.index = MSR_PERF_CAPABILITIES };
	struct kvm_enable_cap ask = {
		.cap = KVM_CAP_PMU_CAPABILITY,
		.args = { KVM_PMU_CAP_EXTENDED },
	};
	int kvm = must(open("/dev/kvm", O_RDWR), "/dev/kvm");
	int vm = KVM_IOCTL(kvm, KVM_CREATE_VM, 0), source = kvm;
	int flags = KVM_IOCTL(vm, KVM_CHECK_EXTENSION, KVM_CAP_PMU_CAPABILITY), vcpu;
	struct kvm_cpuid_entry2 *e;
	struct view v = { .lbr_ctl_works = true };

	if (flags & KVM_PMU_CAP_MEDIATED)
		puts("mediates_on_request 1");
	if (flags & KVM_PMU_CAP_EXTENDED) {
		KVM_IOCTL(vm, KVM_ENABLE_CAP, &ask);
		source = vm;
		puts("on_request 1");
	}

	KVM_IOCTL(source, KVM_GET_SUPPORTED_CPUID, &cpuid);
	for (e = cpuid.entry; e < cpuid.entry + cpuid.header.nent; e++) {
		for (int i = 0; i < NR_LEAVES; i++) {
			if (e->function == leaves[i] && e->index == subleaves[i])
				memcpy(&v.leaf[i], &e->eax, sizeof(v.leaf[i]));
		}
	}
	if (KVM_IOCTL(source, KVM_GET_MSRS, &msrs))
		v.caps = msrs.entry.data;
	print_vpmu(&v);

	/* A mediated PMU is claimed, or refused, with the vCPU or with its CPUID. */
	KVM_IOCTL(vm, KVM_CREATE_IRQCHIP, 0);
	vcpu = KVM_IOCTL(vm, KVM_CREATE_VCPU, 0);
	KVM_IOCTL(vcpu, KVM_SET_CPUID2, &cpuid);
}

static void probe_guest(void)
{
	struct view v;

	if (fread(&v, sizeof(v), 1, stdin) != 1 || getchar() != EOF)
		errx(1, "the guest did not answer");
	print_vpmu(&v);
	print_model(&v);
	printf("lbr_in_cpuid %d\n", bit(v.leaf[EXTENDED].edx, 19));
	printf("lbr_ctl_works %d\n", !!v.lbr_ctl_works);
}

int main(int argc, char *argv[])
{
	const char *what = argc == 2 ? argv[1] : "";

	if (!strcmp(what, "cpu"))
		probe_cpu();
	else if (!strcmp(what, "kvm"))
		probe_kvm();
	else if (!strcmp(what, "guest"))
		probe_guest();
	else
		errx(2, "usage: probe cpu|kvm|guest");
	return 0;
}
