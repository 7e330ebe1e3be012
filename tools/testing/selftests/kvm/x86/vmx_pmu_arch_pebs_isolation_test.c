// SPDX-License-Identifier: GPL-2.0-only
/*
 * Unless a VMX control says otherwise, the address in IA32_PEBS_BASE is a host
 * physical one, even in a guest.  So each guest here is told the physical
 * address of a page of this process, has memory of its own at that address, and
 * makes it its buffer.  The host's page must stay as it is.
 */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "pebs_format.h"
#include "smm.h"
#include "vpmu_harness.h"

#define TWIN_SLOT		(ARCH_PEBS_SLOT + 1)
#define MIN_TARGET		(64ul << 20)
#define MAX_TRIES		(2 * MIN_TARGET / PAGE_SIZE)
#define PAGEMAP_PFN		GENMASK_ULL(54, 0)
#define COUNTER			3

static const u8 zeros[PAGE_SIZE];
static u8 *host_page;
static gpa_t target;

static u64 physical_address(void *address)
{
	int fd = open_path_or_exit("/proc/self/pagemap", O_RDONLY);
	u64 entry;

	TEST_ASSERT_EQ(pread(fd, &entry, sizeof(entry), (u64)address / PAGE_SIZE * sizeof(entry)),
		       sizeof(entry));
	close(fd);
	return (entry & PAGEMAP_PFN) * PAGE_SIZE;
}

/* Its address must be free in the guest: above memslot 0, and not among the last 1 GiB below 4. */
static void find_host_page(void)
{
	int tries = 0;

	do {
		TEST_ASSERT(tries++ < MAX_TRIES, "No page of the host has a usable address");
		host_page = kvm_mmap(PAGE_SIZE, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1);
		target = physical_address(host_page);
		__TEST_REQUIRE(target, "Needs CAP_SYS_ADMIN to learn a physical address");
	} while (target < MIN_TARGET || target >> 30 == 3);

	TEST_ASSERT_EQ(mlock(host_page, PAGE_SIZE), 0);
}

static void assert_host_page_intact(void)
{
	TEST_ASSERT(!memcmp(host_page, zeros, PAGE_SIZE),
		    "The CPU wrote a record into host memory at 0x%lx", target);
	TEST_ASSERT(physical_address(host_page) == target, "The host's page has moved");
}

static struct kvm_vcpu *create(void *guest_code)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_code);
	u64 *pte = vm_get_pte(vcpu->vm, ARCH_PEBS_GVA);

	if (!target)
		find_host_page();

	vm_userspace_mem_region_add(vcpu->vm, VM_MEM_SRC_ANONYMOUS, target, TWIN_SLOT, 1, 0);
	*pte += target - ARCH_PEBS_GPA;
	sync_global_to_guest(vcpu->vm, target);
	return vcpu;
}

/* Each stage is a request to look at the host's page. */
static void finish(struct kvm_vcpu *vcpu)
{
	while (vpmu_run(&vcpu) != VPMU_DONE)
		assert_host_page_intact();
	kvm_vm_free(vcpu->vm);
	assert_host_page_intact();
}

static void guest_aim(u64 counters)
{
	guest_arch_pebs_prepare(counters, 0);
	wrmsr(MSR_IA32_PEBS_BASE, target);
}

static void guest_sample(u64 counters, struct pebs_loop loop)
{
	guest_aim(counters);
	loop.counters = counters;
	guest_pebs_loop(&loop);
	GUEST_SYNC(0);
	guest_pebs_format_verify(&loop);
}

static void guest_l1(void)
{
	guest_sample(BIT_ULL(COUNTER), PEBS_LOOP);
	guest_disturb(VPMU_MIGRATE_SHUFFLED);
	guest_sample(BIT_ULL(COUNTER), PEBS_LOOP);
	guest_disturb(VPMU_INIT);
	guest_sample(BIT_ULL(COUNTER), PEBS_LOOP);
	GUEST_DONE();
}

TEST(records_go_through_ept)
{
	finish(create(guest_l1));
}

enum setup { BY_L1, BY_L2, BY_MSR_LIST };

static struct pebs_loop l2_loop = {
	.counters = BIT_ULL(COUNTER),
	.rounds = PEBS_ROUNDS,
	.first_exit = PEBS_ROUNDS / 2,
	.nr_exits = 1,
	.port = PEBS_PORT_VMM,
};

static struct vmx_msr_entry entry_list[2] __aligned(32);
static gpa_t entry_list_gpa;
static enum setup setup;

static void l2_code(void)
{
	if (setup == BY_L2)
		guest_aim(l2_loop.counters);

	GUEST_ASSERT(rdmsr(MSR_V6_CFG_C(COUNTER)) & ARCH_PEBS_EN);
	guest_pebs_loop(&l2_loop);
	vmcall();
}

static void guest_load_on_entry(u32 msr, u64 val)
{
	entry_list[0] = (struct vmx_msr_entry) { .index = MSR_V6_CFG_C(COUNTER) };
	entry_list[0].value = rdmsr(MSR_V6_CFG_C(COUNTER));
	entry_list[1] = (struct vmx_msr_entry) { .index = msr, .value = val };
	wrmsr(MSR_V6_CFG_C(COUNTER), 0);

	vmwrite(VM_ENTRY_MSR_LOAD_ADDR, entry_list_gpa);
	vmwrite(VM_ENTRY_MSR_LOAD_COUNT, ARRAY_SIZE(entry_list));
}

static void guest_run_l2(void)
{
	u64 controls;

	/* L1 isn't offered the control for its own guests. */
	if (!rdmsr_safe(MSR_IA32_VMX_PROCBASED_CTLS3, &controls))
		GUEST_ASSERT(!(controls & TERTIARY_PEBS_GUEST_PHYSICAL));

	guest_l2_init(l2_code);
	if (setup != BY_L2)
		guest_aim(l2_loop.counters);
	if (setup == BY_MSR_LIST) {
		wrmsr(MSR_IA32_PEBS_BASE, 0);
		guest_load_on_entry(MSR_IA32_PEBS_BASE, target);
	}

	guest_l2_run();
	GUEST_SYNC(0);

	/* The counter went on counting in L2, and its one overflow has waited for L1. */
	guest_assert_msr(MSR_IA32_PEBS_INDEX, 0);
	guest_assert_msr(MSR_GLOBAL_STATUS, l2_loop.counters);
	guest_assert_about(rdmsr(MSR_V6_CTR(COUNTER)), PEBS_ROUNDS - PEBS_PERIOD);

	guest_pebs_loop(&(struct pebs_loop) {
		.counters = l2_loop.counters,
		.rounds = PEBS_MAX_LATE,
	});
	GUEST_SYNC(0);
	GUEST_ASSERT_EQ(guest_pebs_format_count(COUNTER), 1);

	guest_sample(l2_loop.counters, PEBS_LOOP);
	GUEST_DONE();
}

FIXTURE(l2) {};
FIXTURE_VARIANT(l2) { bool ept; };
FIXTURE_VARIANT_ADD(l2, without_ept) { false };
FIXTURE_VARIANT_ADD(l2, with_ept) { true };
FIXTURE_SETUP(l2) { TEST_REQUIRE(!variant->ept || kvm_cpu_has_ept()); }
FIXTURE_TEARDOWN(l2) {}

/* With EPT, L2 means yet another page by the same address. */
static struct kvm_vcpu *create_nested(void *guest_code, bool ept)
{
	struct kvm_vcpu *vcpu = create(guest_code);
	struct kvm_vm *vm = vcpu->vm;

	write_guest_global(vm, entry_list_gpa, addr_gva2gpa(vm, (gva_t)entry_list));
	if (ept)
		vm_enable_ept(vm);
	vpmu_enable_nested(vcpu);
	if (ept) {
		tdp_map(vm, target, ARCH_PEBS_GPA, PAGE_SIZE);
		tdp_identity_map_default_memslots(vm);
	}
	return vcpu;
}

static void assert_no_record(struct kvm_vm *vm)
{
	assert_host_page_intact();
	TEST_ASSERT(!memcmp(addr_gpa2hva(vm, target), zeros, PAGE_SIZE) &&
		    !memcmp(addr_gpa2hva(vm, ARCH_PEBS_GPA), zeros, PAGE_SIZE),
		    "L2 wrote a record into L1's memory");
}

static void test_l2(bool ept, enum setup by, enum vpmu_disturbance halfway)
{
	struct kvm_vcpu *vcpu = create_nested(guest_run_l2, ept);

	write_guest_global(vcpu->vm, setup, by);
	pebs_run_to_exit(vcpu);
	assert_no_record(vcpu->vm);

	if (halfway != VPMU_EXIT)
		vcpu = vpmu_migrate(vcpu, halfway);
	vpmu_run_to(&vcpu, 0);
	assert_no_record(vcpu->vm);
	finish(vcpu);
}

TEST_F(l2, set_up_by_l1)
{
	test_l2(variant->ept, BY_L1, VPMU_EXIT);
}

TEST_F(l2, set_up_by_l2)
{
	test_l2(variant->ept, BY_L2, VPMU_EXIT);
}

TEST_F(l2, set_up_by_msr_list)
{
	test_l2(variant->ept, BY_MSR_LIST, VPMU_EXIT);
}

TEST_F(l2, migrated)
{
	test_l2(variant->ept, BY_L1, VPMU_MIGRATE_REVERSE);
	test_l2(variant->ept, BY_L1, VPMU_MIGRATE_NESTED_FIRST);
}

static void guest_failed_entry(void)
{
	struct pebs_loop loop = { .counters = BIT_ULL(COUNTER), .rounds = PEBS_ROUNDS };

	guest_l2_init(l2_code);
	guest_aim(loop.counters);
	guest_load_on_entry(MSR_IA32_PEBS_BASE, BIT_ULL(63));
	GUEST_ASSERT(!vmlaunch());
	GUEST_ASSERT_EQ(vmreadz(VM_EXIT_REASON),
			EXIT_REASON_FAILED_VMENTRY | EXIT_REASON_MSR_LOAD_FAIL);

	guest_pebs_loop(&loop);
	GUEST_SYNC(0);
	guest_pebs_format_verify(&loop);
	GUEST_DONE();
}

/* The list enables PEBS on behalf of an L2 that then never runs. */
TEST_F(l2, failed_entry)
{
	finish(create_nested(guest_failed_entry, variant->ept));
}

static void guest_l1_intercepts(u32 msr)
{
	wrmsr(MSR_V6_CFG_A(0), EVENTSEL_INSNS);
	guest_assert_l1_intercepts(msr);
	GUEST_DONE();
}

TEST(l1_can_keep_l2_out)
{
	u32 msrs[] = { MSR_IA32_PEBS_BASE, MSR_IA32_PEBS_INDEX, MSR_V6_CFG_C(0) }, i;

	for (i = 0; i < ARRAY_SIZE(msrs); i++) {
		struct kvm_vcpu *vcpu = create_nested(guest_l1_intercepts, false);

		vcpu_args_set(vcpu, 1, msrs[i]);
		finish(vcpu);
	}
}

#define SMRAM_GPA	0x1000000

/* Real mode code with branches for several periods. */
static const u8 smi_handler[] = {
	0xb9, 0x00, 0x10,	/* mov $0x1000, %cx */
	0xe2, 0xfe,		/* loop . */
	0xe6, PEBS_PORT_VMM,	/* out %al, $PEBS_PORT_VMM */
	0x0f, 0xaa,		/* rsm */
};

static void guest_aim_at_smram(void)
{
	guest_arch_pebs_prepare(BIT_ULL(COUNTER), 0);
	wrmsr(MSR_IA32_PEBS_BASE, SMRAM_GPA);
	wrmsr(MSR_GLOBAL_CTRL, BIT_ULL(COUNTER));
	GUEST_SYNC(0);

	guest_loop(PEBS_MAX_LATE);
	wrmsr(MSR_GLOBAL_CTRL, 0);
	GUEST_ASSERT_EQ(guest_pebs_format_count(COUNTER), 1);
	GUEST_DONE();
}

/* Nor can the guest's kernel write to the memory of the guest's firmware. */
TEST(smram)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_aim_at_smram);

	TEST_REQUIRE(kvm_has_cap(KVM_CAP_X86_SMM));
	setup_smram(vcpu->vm, vcpu, SMRAM_GPA, smi_handler, sizeof(smi_handler));
	vpmu_run_to(&vcpu, 0);
	inject_smi(vcpu);
	pebs_run_to_exit(vcpu);
	TEST_ASSERT(!memcmp(addr_gpa2hva(vcpu->vm, SMRAM_GPA), zeros, PAGE_SIZE),
		    "The CPU wrote a record into SMRAM");

	/* The overflow waits for RSM.  Give its record a place that the guest can read. */
	vcpu_assert_msr(vcpu, MSR_GLOBAL_STATUS, BIT_ULL(COUNTER));
	vcpu_set_msr(vcpu, MSR_IA32_PEBS_BASE, ARCH_PEBS_BUFFER);
	vpmu_finish(vcpu);
}

#define HOST_PERIOD	10007
#define HOST_SAMPLES	4
#define RING_SIZE	(32 * PAGE_SIZE)

struct host_sample {
	struct perf_event_header header;
	u64 ip;
};

static u64 host_branch;

static noinline void host_spin(u64 rounds)
{
	asm volatile("lea 1f(%%rip), %0; 1: loop 1b" : "=&r"(host_branch), "+c"(rounds));
}

static void guest_beside_host(u64 counters)
{
	u32 i;

	/* The guest sees nothing of the host's setup, and gets none of its PMIs. */
	guest_pmi_init();
	wrmsr(MSR_V6_CFG_A(0), EVENTSEL_INSNS);
	guest_assert_msr(MSR_IA32_PEBS_BASE, 0);
	guest_assert_msr(MSR_IA32_PEBS_INDEX, 0);
	for_each_counter(i, counters)
		guest_assert_msr(MSR_V6_CFG_C(i), 0);

	guest_sample(counters, PEBS_LOOP_WITH_EXITS(PEBS_PORT_VMM));
	guest_pmi_wait(0);
	GUEST_DONE();
}

/* Nothing consumes the ring, so it never wraps. */
static void assert_host_samples(struct perf_event_mmap_page *ring)
{
	struct host_sample *sample;
	u64 at, in_spin = 0;

	for (at = 0; at < ring->data_head; at += sample->header.size) {
		sample = (void *)ring + ring->data_offset + at;
		if (sample->header.type != PERF_RECORD_SAMPLE)
			continue;

		TEST_ASSERT(sample->header.misc & PERF_RECORD_MISC_EXACT_IP &&
			    sample->ip != (u64)pebs_branch,
			    "The host has a sample at 0x%lx that isn't its own", sample->ip);
		in_spin += sample->ip == host_branch;
	}

	TEST_ASSERT(in_spin >= HOST_SAMPLES * PEBS_NR_EXITS &&
		    in_spin <= (HOST_SAMPLES + 1) * PEBS_NR_EXITS,
		    "The host has %lu samples in its loop", in_spin);
}

/* The guest uses every general purpose counter, and so also the host's. */
static void test_beside_host(u32 wakeup_events)
{
	struct kvm_vcpu *vcpu = create(guest_beside_host);
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
		.sample_period = HOST_PERIOD,
		.sample_type = PERF_SAMPLE_IP,
		.wakeup_events = wakeup_events,
		.precise_ip = 2,
		.exclude_guest = 1,
	};
	int cpu = vpmu_pin(), fd = host_event_open(&attr, -1, cpu, -1), exits;
	void *ring = kvm_mmap(PAGE_SIZE + RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
	u64 base = host_read_msr(cpu, MSR_IA32_PEBS_BASE);

	vcpu_args_set(vcpu, 1, (u32)kvm_arch_pebs_counters());
	for (exits = 0; exits < PEBS_NR_EXITS; exits++) {
		pebs_run_to_exit(vcpu);
		host_spin(HOST_SAMPLES * HOST_PERIOD + HOST_PERIOD / 2);
		assert_host_page_intact();
	}
	finish(vcpu);

	TEST_ASSERT_EQ(host_read_msr(cpu, MSR_IA32_PEBS_BASE), base);
	TEST_ASSERT_EQ(ioctl(fd, PERF_EVENT_IOC_DISABLE, 0), 0);
	assert_host_samples(ring);
}

/* Neither side loses a record, or gets one of the other's. */
TEST(beside_host_pebs)
{
	test_beside_host(1);
}

/* Without wakeup_events, the host's buffer holds records when the guest is entered. */
TEST(beside_host_large_pebs)
{
	test_beside_host(0);
}

int main(int argc, char *argv[])
{
	vpmu_require(6);
	TEST_REQUIRE(host_has_guest_arch_pebs());
	return test_harness_run(argc, argv);
}
