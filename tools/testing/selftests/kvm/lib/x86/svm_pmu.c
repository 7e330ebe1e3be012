// SPDX-License-Identifier: GPL-2.0-only
/* Helpers for tests of AMD's virtual PMU. */
#include <linux/stringify.h>
#include <sys/ioctl.h>

#include "svm_pmu.h"

#define TRACK_SIZE	256
#define JUMP_SIZE	9
#define RING_SIZE	((1 + 512) * PAGE_SIZE)

#define TRACK							\
	".balign " __stringify(TRACK_SIZE) "\n"			\
	".rept " __stringify(AMD_TRACK_JUMPS) "\n"		\
	"lea 1f(%rip), %rax; jmp *%rax; 1:\n"			\
	".endr\n"						\
	"ret\n"

asm(".pushsection .text\n"
	".balign 4096\n"
	"amd_tracks:\n"
	TRACK TRACK TRACK
	".balign " __stringify(TRACK_SIZE) "\n"
	"amd_call_as_user:\n"
	"call guest_toggle_user\n"
	"call *%rdi\n"
	"call guest_toggle_user\n"
	"ret\n"
	".popsection");

static struct svm_test_data *l1_data;
static u64 sample_period, ibs_period;

void svm_pmu_require(void)
{
	TEST_REQUIRE(host_cpu_is_amd);
	TEST_REQUIRE(kvm_is_pmu_enabled());
	TEST_REQUIRE(kvm_cpu_has(X86_FEATURE_PERFMON_V2));

	/* Go on with a KVM that has no extended PMU, to show what it lacks. */
	kvm_use_extended_pmu(true);
}

static void guest_nmi_handler(struct ex_regs *regs)
{
	if (guest_pmi.hook)
		guest_pmi.hook(regs);
	WRITE_ONCE(guest_pmi.count, guest_pmi.count + 1);
}

static struct kvm_vcpu *create(void *guest_code, bool nested)
{
	struct kvm_vcpu *vcpu;
	struct kvm_vm *vm;
	gva_t gva;

	svm_pmu_require();
	vm = vm_create_with_one_vcpu(&vcpu, guest_code);
	vm_install_exception_handler(vm, NMI_VECTOR, guest_nmi_handler);

	if (nested) {
		TEST_REQUIRE(kvm_cpu_has(X86_FEATURE_SVM));
		vcpu_alloc_svm(vm, &gva);
		write_guest_global(vm, l1_data, (struct svm_test_data *)gva);
	}

	vpmu_enable_user(vcpu);
	return vcpu;
}

struct kvm_vcpu *svm_pmu_create(void *guest_code)
{
	return create(guest_code, false);
}

struct kvm_vcpu *svm_pmu_create_nested(void *guest_code)
{
	return create(guest_code, true);
}

struct vmcb *guest_svm_l2_init(void *l2_code)
{
	generic_svm_setup(l1_data, l2_code);
	return l1_data->vmcb;
}

void guest_svm_l2_run(void)
{
	run_guest(l1_data->vmcb, l1_data->vmcb_gpa);
	stgi();

	GUEST_ASSERT_EQ(l1_data->vmcb->control.exit_code, SVM_EXIT_VMMCALL);
	l1_data->vmcb->save.rip += 3;
}

static void *track_start(enum amd_track track)
{
	return (void *)amd_tracks + track * TRACK_SIZE;
}

enum amd_track amd_track_of(u64 address)
{
	u64 offset = (address & GENMASK_ULL(47, 0)) - (u64)amd_tracks;

	return offset < NR_AMD_TRACKS * TRACK_SIZE ? offset / TRACK_SIZE : NO_TRACK;
}

void amd_run_track(enum amd_track track)
{
	((void (*)(void))track_start(track))();
	/* A tail call would be an indirect jump too. */
	barrier();
}

void guest_run_track(enum amd_track track)
{
	amd_call_as_user(track_start(track));
}

void guest_amd_lbr_enable(void)
{
	wrmsr(MSR_AMD64_LBR_SELECT, AMD_LBR_TRACKS_ONLY);
	wrmsr(MSR_AMD_DBG_EXTN_CFG, DBG_EXTN_CFG_LBRV2EN);
}

void guest_assert_track_recorded(enum amd_track track)
{
	for (int i = 0; i < AMD_LBR_DEPTH; i++) {
		u64 target = (u64)track_start(track) + (AMD_TRACK_JUMPS - i) * JUMP_SIZE;
		u64 to = rdmsr(AMD_LBR_TO(i));

		__GUEST_ASSERT((to & GENMASK_ULL(47, 0)) == target,
			       "Record %d goes to 0x%lx, not to 0x%lx", i, to, target);
		GUEST_ASSERT_EQ(amd_track_of(rdmsr(AMD_LBR_FROM(i))), track);
	}
}

void guest_loop_with_exits(u64 n)
{
	/* A prime, so that the exits drift across a period. */
	const u64 step = 397;

	for (; n > step; n -= step) {
		guest_loop(step - 1);
		guest_slow_exit();
	}
	guest_loop(n);
}

static void guest_reload_counter(struct ex_regs *regs)
{
	wrmsr(AMD_GLOBAL_CTL, 0);
	guest_pmi.status = rdmsr(AMD_STATUS);
	__GUEST_ASSERT(guest_pmi.status & BIT(0), "An NMI came without an overflow");

	/* Keep what was counted during the skid, unless that outlasted a period. */
	wrmsr(AMD_CTR(0), (rdpmc(0) % sample_period - sample_period) & AMD_COUNTER_MASK);
	wrmsr(AMD_STATUS_CLR, ~0ull);
	wrmsr(AMD_GLOBAL_CTL, AMD_ALL_COUNTERS);
}

void guest_amd_start_sampling(u64 period)
{
	sample_period = period;
	guest_pmi = (struct guest_pmi) { .hook = guest_reload_counter };
	guest_pmi_init();
	wrmsr(AMD_CTR(0), -period & AMD_COUNTER_MASK);
	wrmsr(AMD_CTL(0), AMD_BRANCHES | ARCH_PERFMON_EVENTSEL_INT);
}

static void guest_restart_ibs(struct ex_regs *regs)
{
	__GUEST_ASSERT(rdmsr(MSR_AMD64_IBSOPCTL) & IBS_OP_VALID, "An NMI came without a sample");
	guest_pmi.status = rdmsr(MSR_AMD64_IBSOPRIP);
	__GUEST_ASSERT(guest_pmi.status < BIT_ULL(32) &&
		       amd_track_of(guest_pmi.status) != TRACK_HOST,
		       "The guest has a sample of the host, at 0x%lx", guest_pmi.status);
	wrmsr(MSR_AMD64_IBSOPCTL, IBS_EVERY_OPS(ibs_period));
}

void guest_ibs_start_sampling(u64 period)
{
	ibs_period = period;
	guest_pmi = (struct guest_pmi) { .hook = guest_restart_ibs };
	guest_pmi_init();
	x2apic_write_reg(APIC_EXT_LVT, APIC_DM_NMI);
	wrmsr(MSR_AMD64_IBSOPCTL, IBS_EVERY_OPS(period));
}

void host_sampler_start(struct host_sampler *sampler, struct perf_event_attr *attr)
{
	attr->sample_type |= PERF_SAMPLE_IP;
	sampler->fd = host_event_open(attr, 0, -1, -1);
	sampler->ring = kvm_mmap(RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, sampler->fd);
}

void host_sampler_stop(struct host_sampler *sampler)
{
	TEST_ASSERT_EQ(ioctl(sampler->fd, PERF_EVENT_IOC_DISABLE, 0), 0);
}

/* Nothing is consumed while the event runs, so the ring never wraps. */
u64 *host_sampler_next(struct host_sampler *sampler)
{
	struct perf_event_mmap_page *ring = sampler->ring;
	struct perf_event_header *header;

	while (ring->data_tail < ring->data_head) {
		header = (void *)ring + ring->data_offset + ring->data_tail;
		ring->data_tail += header->size;
		if (header->type == PERF_RECORD_SAMPLE)
			return (u64 *)(header + 1);
	}
	return NULL;
}

void host_sampler_close(struct host_sampler *sampler)
{
	kvm_munmap(sampler->ring, RING_SIZE);
	close(sampler->fd);
}

u32 host_pmu_type(const char *name)
{
	char path[128];
	FILE *file;
	u32 type;

	snprintf(path, sizeof(path), "/sys/bus/event_source/devices/%s/type", name);
	file = fopen(path, "r");
	__TEST_REQUIRE(file, "The host has no PMU named %s", name);
	TEST_ASSERT_EQ(fscanf(file, "%u", &type), 1);
	fclose(file);
	return type;
}
