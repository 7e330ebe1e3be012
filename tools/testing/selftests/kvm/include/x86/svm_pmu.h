/* SPDX-License-Identifier: GPL-2.0-only */
/* Helpers for tests of AMD's virtual PMU, on top of those of vpmu.h. */
#ifndef SELFTEST_KVM_SVM_PMU_H
#define SELFTEST_KVM_SVM_PMU_H

#include "apic.h"
#include "svm_util.h"
#include "vpmu.h"

#define X86_FEATURE_EXTAPIC	KVM_X86_CPU_FEATURE(0x80000001, 0, ECX, 3)
#define X86_FEATURE_IBS		KVM_X86_CPU_FEATURE(0x80000001, 0, ECX, 10)
#define X86_FEATURE_V_PMC	KVM_X86_CPU_FEATURE(0x8000000A, 0, EDX, 8)
#define X86_FEATURE_V_IBS	KVM_X86_CPU_FEATURE(0x8000000A, 0, EDX, 26)
#define X86_FEATURE_IBS_LDLAT	KVM_X86_CPU_FEATURE(0x8000001B, 0, EAX, 12)
#define X86_FEATURE_LBR_V2	KVM_X86_CPU_FEATURE(0x80000022, 0, EAX, 1)
#define X86_PROPERTY_LBR_DEPTH	KVM_X86_CPU_PROPERTY(0x80000022, 0, EBX, 4, 9)

#define AMD_NR_COUNTERS		6
#define AMD_ALL_COUNTERS	(BIT_ULL(AMD_NR_COUNTERS) - 1)
#define AMD_COUNTER_MASK	(BIT_ULL(48) - 1)
#define AMD_CTL(i)		(MSR_F15H_PERF_CTL + 2 * (i))
#define AMD_CTR(i)		(MSR_F15H_PERF_CTR + 2 * (i))
#define AMD_GLOBAL_CTL		MSR_AMD64_PERF_CNTR_GLOBAL_CTL
#define AMD_STATUS		MSR_AMD64_PERF_CNTR_GLOBAL_STATUS
#define AMD_STATUS_CLR		MSR_AMD64_PERF_CNTR_GLOBAL_STATUS_CLR
#define AMD_STATUS_SET		MSR_AMD64_PERF_CNTR_GLOBAL_STATUS_SET
#define AMD_INSNS		EVENTSEL_COUNT(AMD_ZEN_INSTRUCTIONS_RETIRED)
#define AMD_BRANCHES		EVENTSEL_COUNT(AMD_ZEN_BRANCHES_RETIRED)

#define AMD_LBR_DEPTH		16
#define AMD_LBR_FROM(i)		(MSR_AMD_SAMP_BR_FROM + 2 * (i))
#define AMD_LBR_TO(i)		(MSR_AMD_SAMP_BR_FROM + 2 * (i) + 1)
/* Admits indirect jumps at CPL 3, which nothing but a track has. */
#define AMD_LBR_TRACKS_ONLY	(0x1ff & ~BIT(6) & ~BIT(1))

#define IBS_FETCH_EN		BIT_ULL(48)
#define IBS_FETCH_VALID		BIT_ULL(49)
#define IBS_OP_EN		BIT_ULL(17)
#define IBS_OP_VALID		BIT_ULL(18)
/* Sample one in about @n ops. */
#define IBS_EVERY_OPS(n)	(IBS_OP_EN | BIT_ULL(19) | (n) / 16)

#define APIC_EXT_FEATURES	0x400
#define APIC_EXT_LVT		0x500
#define MSR_EXT_LVT		0x850

/* Unlike rdpmc_safe(), this retires no branch of its own. */
static inline u64 rdpmc(u32 index)
{
	u32 low, high;

	asm volatile("rdpmc" : "=a"(low), "=d"(high) : "c"(index));
	return (u64)high << 32 | low;
}

/* Skip unless this is an AMD host with PerfMonV2.  Later VMs ask for the extended PMU. */
void svm_pmu_require(void);

/*
 * Create a VM that can run tracks.  Its NMI handler counts in guest_pmi, and
 * calls the hook there.
 */
struct kvm_vcpu *svm_pmu_create(void *guest_code);

/* The same, for a guest that also runs an L2, which shares its memory and IDT. */
struct kvm_vcpu *svm_pmu_create_nested(void *guest_code);
struct vmcb *guest_svm_l2_init(void *l2_code);
/* Run L2 until its next vmmcall(). */
void guest_svm_l2_run(void);

/*
 * A track is a run of indirect jumps at addresses of its own, so that a record or
 * a sample tells who ran it.
 */
enum amd_track { TRACK_A, TRACK_B, TRACK_HOST, NR_AMD_TRACKS, NO_TRACK };

#define AMD_TRACK_JUMPS		20

enum amd_track amd_track_of(u64 address);
void amd_run_track(enum amd_track track);
/* Run @track at CPL 3. */
void guest_run_track(enum amd_track track);

void guest_amd_lbr_enable(void);
/* The stack holds the last jumps of @track, in order. */
void guest_assert_track_recorded(enum amd_track track);

/* Exit to KVM, on its slow path and not to userspace. */
#define guest_slow_exit()	guest_cpuids(1)

/* Retire @n branches, and exit after each few. */
void guest_loop_with_exits(u64 n);

/* Sample as Linux does: stop, read, reload, acknowledge and go on. */
void guest_amd_start_sampling(u64 period);
void guest_ibs_start_sampling(u64 period);

struct host_sampler {
	int fd;
	struct perf_event_mmap_page *ring;
};

/* Sample the calling thread.  A sample starts with its IP. */
void host_sampler_start(struct host_sampler *sampler, struct perf_event_attr *attr);
/* Returns each sample of a stopped sampler in turn, and then NULL. */
u64 *host_sampler_next(struct host_sampler *sampler);
void host_sampler_stop(struct host_sampler *sampler);
void host_sampler_close(struct host_sampler *sampler);

/* The perf_event_attr.type of a PMU.  Skips if the host has no such PMU. */
u32 host_pmu_type(const char *name);

/* For the library's own use. */
void amd_tracks(void);
void amd_call_as_user(void *function);

#endif /* SELFTEST_KVM_SVM_PMU_H */
