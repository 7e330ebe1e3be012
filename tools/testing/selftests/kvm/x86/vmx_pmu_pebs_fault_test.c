// SPDX-License-Identifier: GPL-2.0-only
/*
 * Memory that can't take a PEBS record costs the guest its records, and nothing
 * else.
 */
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "apic.h"
#include "kselftest_harness.h"
#include "pebs_format.h"
#include "vmx.h"

#define BAD_SLOT	10
#define BAD_ADDR	0xc0000000ul
#define BAD_SIZE	PAGE_SIZE
#define BAD_COUNTERS	(BIT_ULL(0) | BIT_ULL(3))
#define BAD_ROUNDS	(2 * PEBS_PERIOD + PEBS_PERIOD / 4)

enum part { AREA, BUFFER };

static void guest_aim(enum part part, u64 addr)
{
	/* The records would go into the buffer's last page. */
	if (pebs_is_architectural()) {
		wrmsr(MSR_IA32_PEBS_BASE, addr);
		wrmsr(MSR_IA32_PEBS_INDEX, (PAGE_SIZE << (addr & PEBS_BASE_ORDER)) - PAGE_SIZE);
		return;
	}

	if (part == AREA) {
		wrmsr(MSR_IA32_DS_AREA, addr);
	} else {
		pebs_store->base = addr;
		pebs_store->index = addr;
		pebs_store->max = addr + BAD_SIZE;
		pebs_store->threshold = pebs_store->max + 1;
	}
}

/* The first thing that the CPU accesses for a record. */
static enum part first_part(void)
{
	return pebs_is_architectural() ? BUFFER : AREA;
}

static void guest_sample_into(enum part part, u64 addr)
{
	struct pebs_loop loop = { .counters = BAD_COUNTERS, .rounds = BAD_ROUNDS };

	guest_pebs_format_prepare(loop.counters);
	guest_aim(part, addr);

	GUEST_SYNC(part);
	guest_pebs_loop(&loop);
	GUEST_SYNC(part);
	GUEST_ASSERT_EQ(loop.done, BAD_ROUNDS);
}

static void guest_bad_store(u64 addr, bool touch)
{
	if (touch)
		READ_ONCE(*(u64 *)addr);

	if (first_part() == AREA && addr != NONCANONICAL)
		guest_sample_into(AREA, addr);
	guest_sample_into(BUFFER, addr);

	/* The guest can put things right. */
	guest_pebs_format_sample(BAD_COUNTERS, PEBS_LOOP);
	GUEST_DONE();
}

static struct kvm_vcpu *create(u64 addr, bool touch)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_bad_store);

	vcpu_args_set(vcpu, 2, addr, touch);
	return vcpu;
}

static void map_page(struct kvm_vm *vm, u64 addr)
{
	virt_map(vm, addr, addr, 1);
	*vm_get_pte(vm, addr) |= PTE_ACCESSED_MASK(&vm->mmu) | PTE_DIRTY_MASK(&vm->mmu);
}

/* The instruction at RIP didn't make the access, and so KVM has nothing to emulate. */
static void run(struct kvm_vcpu *vcpu)
{
	int part;

	while ((part = vpmu_run(&vcpu)) != VPMU_DONE) {
		u64 emulated = vcpu_get_stat(vcpu, insn_emulation);
		u64 index = pebs_is_architectural() ? vcpu_get_msr(vcpu, MSR_IA32_PEBS_INDEX) : 0;

		vpmu_run_to(&vcpu, part);
		emulated = vcpu_get_stat(vcpu, insn_emulation) - emulated;
		TEST_ASSERT(!emulated, "KVM emulated %lu instructions for a bad %s",
			    emulated, part == AREA ? "DS area" : "buffer");
		if (pebs_is_architectural())
			vcpu_assert_msr(vcpu, MSR_IA32_PEBS_INDEX, index);
	}
}

static void finish(struct kvm_vcpu *vcpu)
{
	run(vcpu);
	kvm_vm_free(vcpu->vm);
}

TEST(no_memslot)
{
	struct kvm_vcpu *vcpu = create(BAD_ADDR, false);

	map_page(vcpu->vm, BAD_ADDR);
	finish(vcpu);
}

static void l2_bad_store(void)
{
	/* Architectural PEBS writes no record for L2, whatever the address. */
	if (pebs_is_architectural()) {
		guest_sample_into(BUFFER, BAD_ADDR);
		GUEST_DONE();
	}

	guest_bad_store(BAD_ADDR, false);
}

static void guest_run_l2(void)
{
	guest_l2_init(l2_bad_store);
	guest_l2_run();
}

/* L1 maps the page, so the fault is not L1's. */
TEST(no_memslot_in_l2)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_run_l2);

	TEST_REQUIRE(kvm_cpu_has_ept());
	map_page(vcpu->vm, BAD_ADDR);
	vm_enable_ept(vcpu->vm);
	vpmu_enable_nested(vcpu);
	tdp_map(vcpu->vm, BAD_ADDR, BAD_ADDR, BAD_SIZE);
	tdp_identity_map_default_memslots(vcpu->vm);
	finish(vcpu);
}

/* After a real MMIO access, KVM makes the page raise EPT misconfigurations. */
static struct kvm_vcpu *create_with_mmio(void)
{
	struct kvm_vcpu *vcpu = create(BAD_ADDR, true);

	map_page(vcpu->vm, BAD_ADDR);
	vcpu_run(vcpu);
	TEST_ASSERT_KVM_EXIT_REASON(vcpu, KVM_EXIT_MMIO);
	return vcpu;
}

TEST(mmio)
{
	finish(create_with_mmio());
}

/* For an ioeventfd of any length, KVM skips the instruction without decoding it. */
TEST(fast_mmio)
{
	struct kvm_vcpu *vcpu = create_with_mmio();
	struct kvm_ioeventfd doorbell = { .addr = BAD_ADDR, .fd = eventfd(0, EFD_NONBLOCK) };
	eventfd_t rings;

	vm_ioctl(vcpu->vm, KVM_IOEVENTFD, &doorbell);
	finish(vcpu);
	TEST_ASSERT(eventfd_read(doorbell.fd, &rings), "The doorbell rang %lu times", rings);
}

TEST(apic_page)
{
	struct kvm_vcpu *vcpu = create(APIC_DEFAULT_GPA, false);

	map_page(vcpu->vm, APIC_DEFAULT_GPA);
	finish(vcpu);
}

/* As a DS area, the page points to a buffer in itself that has room. */
static struct pebs_store *add_slot(struct kvm_vm *vm, u32 flags)
{
	struct pebs_store *page;

	vm_userspace_mem_region_add(vm, VM_MEM_SRC_ANONYMOUS, BAD_ADDR, BAD_SLOT, 1, flags);
	map_page(vm, BAD_ADDR);

	page = addr_gpa2hva(vm, BAD_ADDR);
	page->base = BAD_ADDR + BAD_SIZE / 2;
	page->index = page->base;
	page->max = BAD_ADDR + BAD_SIZE;
	page->threshold = page->max + 1;
	return page;
}

TEST(read_only)
{
	struct kvm_vcpu *vcpu = create(BAD_ADDR, false);
	void *page = add_slot(vcpu->vm, KVM_MEM_READONLY);
	u8 before[BAD_SIZE];

	memcpy(before, page, BAD_SIZE);
	run(vcpu);
	TEST_ASSERT(!memcmp(before, page, BAD_SIZE), "A record changed read-only memory");
	kvm_vm_free(vcpu->vm);
}

/* A memslot without memory is the VMM's business, as for any other access. */
TEST(no_host_memory)
{
	struct kvm_vcpu *vcpu = create(BAD_ADDR, false);
	void *page = add_slot(vcpu->vm, 0);
	u8 before[BAD_SIZE];

	memcpy(before, page, BAD_SIZE);
	TEST_ASSERT_EQ(mprotect(page, BAD_SIZE, PROT_NONE), 0);
	vpmu_run_to(&vcpu, first_part());
	TEST_ASSERT(_vcpu_run(vcpu) == -1 && errno == EFAULT, "KVM_RUN didn't fail with EFAULT");
	if (pebs_is_architectural())
		ASSERT_TRUE(vcpu_get_msr(vcpu, MSR_GLOBAL_STATUS) & BIT_ULL(0));

	/* The record waits for the VMM. */
	TEST_ASSERT_EQ(mprotect(page, BAD_SIZE, PROT_READ | PROT_WRITE), 0);
	vpmu_run_to(&vcpu, first_part());
	TEST_ASSERT(memcmp(before, page, BAD_SIZE), "The record was lost");
	finish(vcpu);
}

static void guest_give_up(struct ex_regs *regs)
{
	wrmsr(MSR_GLOBAL_CTRL, 0);
}

/* What the guest gets is undefined, but it may be a fault. */
static void test_guest_fault(u64 addr)
{
	struct kvm_vcpu *vcpu = create(addr, false);

	vm_install_exception_handler(vcpu->vm, PF_VECTOR, guest_give_up);
	vm_install_exception_handler(vcpu->vm, GP_VECTOR, guest_give_up);
	finish(vcpu);
}

TEST(unmapped_in_guest)
{
	test_guest_fault(BAD_ADDR);
}

TEST(bad_address)
{
	/* The last page that the vCPU can address, and a buffer that ends beyond it. */
	if (pebs_is_architectural()) {
		gpa_t last = BIT_ULL(kvm_cpu_property(X86_PROPERTY_MAX_PHY_ADDR)) - PAGE_SIZE;

		finish(create(last, false));
		finish(create(last | PEBS_BASE_ORDER, false));
		return;
	}

	test_guest_fault(NONCANONICAL);
}

static void guest_fault_forever(void)
{
	guest_pebs_format_prepare(BIT_ULL(0));
	guest_aim(first_part(), BAD_ADDR);
	GUEST_SYNC(0);

	/* Overflow again and again, whatever KVM does about it. */
	for (;;) {
		struct pebs_loop loop = { .counters = BIT_ULL(0), .rounds = 4 };

		wrmsr(MSR_IA32_PERFCTR0, (u32)-2);
		guest_pebs_loop(&loop);
	}
}

static void on_alarm(int sig)
{
}

TEST(vmm_can_stop_it)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_fault_forever);

	map_page(vcpu->vm, BAD_ADDR);
	vpmu_run_to(&vcpu, 0);

	signal(SIGALRM, on_alarm);
	ualarm(5000, 5000);
	TEST_ASSERT(__vcpu_run(vcpu) == -1 && errno == EINTR, "KVM_RUN didn't fail with EINTR");
	ualarm(0, 0);
	TEST_ASSERT(vcpu_get_stat(vcpu, signal_exits), "No signal stopped the vCPU");
	kvm_vm_free(vcpu->vm);
}

int main(int argc, char *argv[])
{
	pebs_format_require();
	return test_harness_run(argc, argv);
}
