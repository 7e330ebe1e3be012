// SPDX-License-Identifier: GPL-2.0-only
/* PEBS that L1 leaves on, or turns on, while L2 runs. */
#include "kselftest_harness.h"
#include "pebs_format.h"
#include "vmx.h"

/* In an EPT violation: the access belongs to no instruction or event. */
#define EPT_ASYNCHRONOUS	BIT_ULL(16)

enum { ON_ENTRY, ON_EXIT };

struct msr_list {
	struct vmx_msr_entry ds_area, data_cfg, enable;
};

static struct pebs_loop l2_loop = { .counters = BIT_ULL(0), .rounds = PEBS_ROUNDS };
static struct pebs_store *l2_store;
static struct msr_list lists[2] __aligned(128);

static void l2_code(void)
{
	guest_pebs_loop(&l2_loop);
	vmcall();
}

static struct kvm_vcpu *create(void *guest_code)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_code);

	vpmu_enable_nested(vcpu);
	return vcpu;
}

static void guest_prepare(void)
{
	guest_l2_init(l2_code);
	guest_pebs_format_prepare(l2_loop.counters);
}

static void guest_sample_in_l1(void)
{
	guest_pebs_format_sample(BIT_ULL(0), PEBS_LOOP);
}

static void guest_shared_store(void)
{
	guest_prepare();
	guest_pebs_interrupt_every(4);
	guest_l2_run();
	guest_pebs_format_verify(&l2_loop);
	guest_pmi_wait(PEBS_SAMPLES / 4);

	guest_sample_in_l1();
	GUEST_DONE();
}

/* A nested transition by itself switches nothing. */
TEST(shared_store)
{
	vpmu_finish(create(guest_shared_store));
}

static void guest_fill_list(struct msr_list *list)
{
	list->ds_area = (struct vmx_msr_entry) { MSR_IA32_DS_AREA };
	list->data_cfg = (struct vmx_msr_entry) { MSR_PEBS_DATA_CFG };
	list->enable = (struct vmx_msr_entry) { MSR_IA32_PEBS_ENABLE };

	list->ds_area.value = rdmsr(MSR_IA32_DS_AREA);
	list->data_cfg.value = rdmsr(MSR_PEBS_DATA_CFG);
	list->enable.value = rdmsr(MSR_IA32_PEBS_ENABLE);
}

static void guest_switched_store(gpa_t lists_gpa)
{
	struct pebs_store *l1_store = pebs_store;

	pebs_store = l2_store;
	guest_prepare();
	guest_fill_list(&lists[ON_ENTRY]);
	guest_pebs_init(l1_store, PEBS_GPRS);
	guest_fill_list(&lists[ON_EXIT]);

	vmwrite(VM_ENTRY_MSR_LOAD_ADDR, lists_gpa);
	vmwrite(VM_ENTRY_MSR_LOAD_COUNT, 3);
	vmwrite(VM_EXIT_MSR_LOAD_ADDR, lists_gpa + sizeof(struct msr_list));
	vmwrite(VM_EXIT_MSR_LOAD_COUNT, 3);
	guest_l2_run();

	guest_pebs_format_verify(&l2_loop);
	for (struct pebs_sample s = {}; pebs_format->guest_next(&s);)
		GUEST_ASSERT_EQ(s.groups, PEBS_GPRS | PEBS_XMMS);

	GUEST_ASSERT_EQ(l1_store->index, l1_store->base);
	guest_assert_msr(MSR_IA32_DS_AREA, l1_store);
	guest_assert_msr(MSR_IA32_PEBS_ENABLE, 0);

	pebs_store = l1_store;
	guest_sample_in_l1();
	pebs_store = l2_store;
	GUEST_ASSERT_EQ(guest_pebs_format_count(0), PEBS_SAMPLES);
	GUEST_DONE();
}

/* L1 gives L2 a store of its own through the MSR load lists, as KVM does. */
TEST(switched_store)
{
	struct kvm_vcpu *vcpu = create(guest_switched_store);

	write_guest_global(vcpu->vm, l2_store, pebs_alloc_store(vcpu->vm));
	vcpu_args_set(vcpu, 1, addr_gva2gpa(vcpu->vm, (gva_t)lists));
	vpmu_finish(vcpu);
}

static void guest_migrated(void)
{
	l2_loop.first_exit = PEBS_PERIOD;
	l2_loop.nr_exits = 2;
	l2_loop.port = PEBS_PORT_VMM;

	guest_prepare();
	guest_l2_run();
	guest_pebs_format_verify(&l2_loop);

	guest_sample_in_l1();
	GUEST_DONE();
}

/* L2 is active, and a record is due. */
TEST(migrate_in_l2)
{
	struct kvm_vcpu *vcpu = create(guest_migrated);

	pebs_run_to_exit(vcpu);
	vcpu = vpmu_migrate(vcpu, VPMU_MIGRATE_FORWARD);
	pebs_run_to_exit(vcpu);
	vpmu_finish(vpmu_migrate(vcpu, VPMU_MIGRATE_NESTED_FIRST));
}

static void guest_nested_ept(gpa_t buffer)
{
	u64 qualification;

	guest_prepare();

	GUEST_ASSERT(!vmlaunch());
	wrmsr(MSR_GLOBAL_CTRL, 0);
	GUEST_ASSERT_EQ(vmreadz(VM_EXIT_REASON), EXIT_REASON_EPT_VIOLATION);
	GUEST_ASSERT_EQ(vmreadz(GUEST_PHYSICAL_ADDRESS), buffer);
	qualification = vmreadz(EXIT_QUALIFICATION);
	__GUEST_ASSERT(qualification & EPT_ASYNCHRONOUS, "Exit qualification 0x%lx", qualification);
	GUEST_SYNC(0);

	wrmsr(MSR_GLOBAL_CTRL, l2_loop.counters);
	GUEST_ASSERT(!vmresume());
	GUEST_ASSERT_EQ(vmreadz(VM_EXIT_REASON), EXIT_REASON_VMCALL);
	GUEST_ASSERT_EQ(guest_pebs_format_count(0), PEBS_SAMPLES);
	GUEST_DONE();
}

/* L1 must learn that the fault is a record's, or it would emulate L2's instruction. */
TEST(nested_ept_violation)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_nested_ept);
	struct kvm_vm *vm = vcpu->vm;
	gpa_t buffer = addr_gva2gpa(vm, pebs_store_gva(vm) + offsetof(struct pebs_store, buffer));
	u64 *pte, mapping;

	TEST_REQUIRE(kvm_cpu_has_ept());
	vm_enable_ept(vm);
	vpmu_enable_nested(vcpu);
	tdp_identity_map_default_memslots(vm);

	pte = tdp_get_pte(vm, buffer);
	mapping = *pte;
	*pte = 0;

	vcpu_args_set(vcpu, 1, buffer);
	vpmu_run_to(&vcpu, 0);
	*pte = mapping;
	vpmu_finish(vcpu);
}

int main(int argc, char *argv[])
{
	pebs_require();
	return test_harness_run(argc, argv);
}
