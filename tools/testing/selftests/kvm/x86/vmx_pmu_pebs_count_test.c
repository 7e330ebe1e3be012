// SPDX-License-Identifier: GPL-2.0-only
/* Whatever happens to the vCPU or its memory, no PEBS record is lost or doubled. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <linux/bitmap.h>

#include "kselftest_harness.h"
#include "pebs_format.h"
#include "smm.h"

/* Counter 0 may write its record at the overflow.  Counter 3 is armed until the next event. */
#define COUNTERS	(BIT_ULL(0) | BIT_ULL(3))

/* The rounds around the first overflow, from before it to after its record. */
#define FIRST_PHASE	(PEBS_PERIOD - 2)
#define NR_PHASES	6
#define SHORT_SAMPLES	3
#define SHORT_ROUNDS	(SHORT_SAMPLES * PEBS_PERIOD + PEBS_PERIOD / 4)

static void guest_with_exits(void)
{
	guest_pebs_format_sample(COUNTERS, PEBS_LOOP_WITH_EXITS(PEBS_PORT_VMM));
	GUEST_DONE();
}

/* Every record finds its memory missing from EPT. */
TEST(unmapped_in_ept)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_with_exits);
	struct pebs_area area = pebs_format->area(vcpu->vm);
	void *memory = addr_gpa2hva(vcpu->vm, area.gpa);
	u64 faults;
	int i;

	pebs_run_to_exit(vcpu);
	for (i = 1; i < PEBS_NR_EXITS; i++) {
		faults = vcpu_get_stat(vcpu, pf_taken);
		ASSERT_EQ(0, mprotect(memory, area.size, PROT_NONE));
		ASSERT_EQ(0, mprotect(memory, area.size, PROT_READ | PROT_WRITE));
		pebs_run_to_exit(vcpu);
		ASSERT_GT(vcpu_get_stat(vcpu, pf_taken), faults);
	}
	vpmu_finish(vcpu);
}

/* Copy the memory as a live migration would, and compare after each record. */
TEST(dirty_logging)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_with_exits);
	struct kvm_vm *vm = vcpu->vm;
	struct pebs_area area = pebs_format->area(vm);
	struct kvm_userspace_memory_region2 *slot = &memslot2region(vm, area.slot)->region;
	unsigned long *dirty = bitmap_zalloc(slot->memory_size / PAGE_SIZE);
	void *memory = addr_gpa2hva(vm, area.gpa), *copy = malloc(area.size);
	u64 start = area.gpa - slot->guest_phys_addr, at;
	int i;

	vm_mem_region_set_flags(vm, area.slot, KVM_MEM_LOG_DIRTY_PAGES);
	memcpy(copy, memory, area.size);

	for (i = 0; i < PEBS_NR_EXITS; i++) {
		pebs_run_to_exit(vcpu);
		kvm_vm_get_dirty_log(vm, area.slot, dirty);
		TEST_ASSERT(!i || memcmp(copy, memory, area.size), "Pass %d has no record", i);

		for (at = 0; at < area.size; at += PAGE_SIZE) {
			if (test_bit((start + at) / PAGE_SIZE, dirty))
				memcpy(copy + at, memory + at, PAGE_SIZE);
		}
		TEST_ASSERT(!memcmp(copy, memory, area.size), "Pass %d missed a write", i);
	}
	free(copy);
	free(dirty);
	vpmu_finish(vcpu);
}

static const struct pebs_loop exit_in_each_phase = {
	.counters = COUNTERS,
	.rounds = SHORT_ROUNDS,
	.first_exit = FIRST_PHASE,
	.nr_exits = NR_PHASES,
	.port = PEBS_PORT_VMM,
};

static void guest_exit_in_each_phase(void)
{
	guest_pebs_format_sample(COUNTERS, exit_in_each_phase);
	GUEST_DONE();
}

/* The host switches tasks just before an overflow, and while a record is due. */
TEST(sleep_in_each_phase)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_exit_in_each_phase);
	int i;

	for (i = 0; i < NR_PHASES; i++) {
		pebs_run_to_exit(vcpu);
		usleep(100);
	}
	vpmu_finish(vcpu);
}

#define SMRAM_GPA		0x1000000

static void guest_beside_smm(void)
{
	struct pebs_loop loop = exit_in_each_phase;

	guest_pebs_format_prepare(COUNTERS);
	guest_pebs_loop(&loop);

	/* The handler's branches may count, so the records can come early. */
	GUEST_ASSERT_EQ(guest_pebs_format_count(0), SHORT_SAMPLES);
	GUEST_ASSERT_EQ(guest_pebs_format_count(3), SHORT_SAMPLES);
	GUEST_DONE();
}

/* No record is written in SMM, where its address means something else. */
TEST(smi_in_each_phase)
{
	/* Two jumps to the next instruction, and RSM. */
	static const u8 handler[] = { 0xeb, 0x00, 0xeb, 0x00, 0x0f, 0xaa };
	struct kvm_vcpu *vcpu = pebs_create(guest_beside_smm);
	int i;

	TEST_REQUIRE(kvm_has_cap(KVM_CAP_X86_SMM));
	setup_smram(vcpu->vm, vcpu, SMRAM_GPA, handler, sizeof(handler));

	for (i = 0; i < NR_PHASES; i++) {
		pebs_run_to_exit(vcpu);
		inject_smi(vcpu);
	}
	vpmu_finish(vcpu);
}

static void guest_sample_forever(void)
{
	for (;;) {
		guest_pebs_format_sample(COUNTERS, PEBS_LOOP);
		GUEST_SYNC(0);
	}
}

static void *run_other_vm(void *data)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_sample_forever);

	vpmu_run_to(&vcpu, 0);
	kvm_vm_free(vcpu->vm);
	return NULL;
}

/* A record that's due belongs to its vCPU, and not to the counter's next user. */
TEST(other_vm_while_armed)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_exit_in_each_phase);
	pthread_t thread;
	int i;

	vpmu_pin();
	for (i = 0; i < NR_PHASES; i++) {
		pebs_run_to_exit(vcpu);
		if (FIRST_PHASE + i == PEBS_PERIOD) {
			TEST_ASSERT_EQ(pthread_create(&thread, NULL, run_other_vm, NULL), 0);
			pthread_join(thread, NULL);
		}
	}
	vpmu_finish(vcpu);
}

/* Two vCPUs take turns in a thread, a round apart, and each has a record due in between. */
TEST(two_vms_in_each_phase)
{
	struct kvm_vcpu *first = pebs_create(guest_exit_in_each_phase);
	struct kvm_vcpu *second = pebs_create(guest_exit_in_each_phase);
	int i;

	vpmu_pin();
	pebs_run_to_exit(first);
	for (i = 1; i < NR_PHASES; i++) {
		pebs_run_to_exit(second);
		pebs_run_to_exit(first);
		vpmu_move();
	}
	pebs_run_to_exit(second);
	vpmu_finish(second);
	vpmu_finish(first);
}

/* Each migration delays a due record by the faults that map its memory again. */
TEST(migrate_in_each_phase)
{
	struct kvm_vcpu *vcpu;
	int how, i;

	for (how = VPMU_MIGRATE_FORWARD; how <= VPMU_MIGRATE_SHUFFLED; how++) {
		vcpu = pebs_create(guest_exit_in_each_phase);
		for (i = 0; i < NR_PHASES; i++) {
			pebs_run_to_exit(vcpu);
			if (i < NR_PHASES - 1)
				vcpu = vpmu_migrate(vcpu, how);
		}
		vpmu_finish(vcpu);
	}
}

static void guest_stop_in_each_phase(bool disturbed, enum vpmu_disturbance how)
{
	struct pebs_loop loop = { .counters = COUNTERS, .rounds = FIRST_PHASE };
	int i;

	guest_pebs_format_prepare(COUNTERS);
	for (i = 0; i < NR_PHASES; i++, loop.rounds = 1) {
		guest_pebs_loop(&loop);
		if (disturbed && (how < VPMU_MIGRATE_FORWARD || loop.done == PEBS_PERIOD))
			guest_disturb(how);
	}

	loop.rounds = SHORT_ROUNDS - loop.done;
	guest_pebs_loop(&loop);
	guest_pebs_format_verify(&loop);
}

static void guest_stop_and_go(void)
{
	int how;

	guest_stop_in_each_phase(false, 0);

	guest_pmi_init();
	for (how = 0; how <= VPMU_MIGRATE_SHUFFLED; how++)
		guest_stop_in_each_phase(true, how);
	GUEST_DONE();
}

/* The guest clears GLOBAL_CTRL for a while, as its PMI handler and scheduler do. */
TEST(stop_in_each_phase)
{
	vpmu_finish(pebs_create(guest_stop_and_go));
}

#define NR_PREEMPTIONS	20

/* Another task wakes up on the vCPU's CPU, at no particular place in the loop. */
TEST(preempted)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_sample_forever);
	struct rusage usage;
	long before;
	pid_t rival;

	vpmu_pin();
	rival = fork();
	ASSERT_GE(rival, 0);
	if (!rival) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		for (;;)
			usleep(200);
	}

	getrusage(RUSAGE_THREAD, &usage);
	for (before = usage.ru_nivcsw; usage.ru_nivcsw - before < NR_PREEMPTIONS;) {
		vpmu_run_to(&vcpu, 0);
		getrusage(RUSAGE_THREAD, &usage);
	}

	kill(rival, SIGKILL);
	waitpid(rival, NULL, 0);
	kvm_vm_free(vcpu->vm);
}

/* The shortest period that all counters support; prime, to hit each instruction in turn. */
#define SHORT_PERIOD	257

/* Some CPUs count VM exits as instructions, so counter 1 says how many there were. */
static void guest_emulated_instructions(u32 counter)
{
	u64 n, total;

	guest_pebs_format_start(BIT_ULL(counter), EVENTSEL_INSNS, SHORT_PERIOD, PEBS_GPRS);
	wrmsr(MSR_P6_EVNTSEL1, EVENTSEL_INSNS);
	guest_pebs_loop(&(struct pebs_loop) {
		.counters = BIT_ULL(counter) | BIT_ULL(1),
		.port = PEBS_PORT_KVM,
		.nr_exits = -1,
		.rounds = (2 * PEBS_SAMPLES + 1) * SHORT_PERIOD / 2 / (PEBS_ROUND_INSNS + 1),
	});

	n = guest_pebs_format_count(counter);
	total = rdmsr(MSR_IA32_PERFCTR1);
	__GUEST_ASSERT(n >= PEBS_SAMPLES && n * SHORT_PERIOD <= total &&
		       total < (n + 1) * SHORT_PERIOD + n * PEBS_MAX_LATE,
		       "%lu records in %lu instructions", n, total);
	if (!this_pmu_has_errata(INSTRUCTIONS_RETIRED_OVERCOUNT))
		GUEST_ASSERT_EQ(n, PEBS_SAMPLES);
	GUEST_DONE();
}

static void test_emulated_instructions(u32 counter)
{
	struct kvm_vcpu *vcpu = pebs_create(guest_emulated_instructions);

	vcpu_args_set(vcpu, 1, counter);
	vpmu_finish(vcpu);
}

/* KVM counts the OUT of each round, and so some overflows are KVM's. */
TEST(emulated_instructions)
{
	/* With a debug store, Sapphire Rapids can't sample this event on counter 0. */
	if (pebs_is_architectural())
		test_emulated_instructions(0);
	test_emulated_instructions(3);
}

TEST(emulated_instructions_fixed)
{
	test_emulated_instructions(PEBS_FIXED(0));
}

int main(int argc, char *argv[])
{
	pebs_format_require();
	return test_harness_run(argc, argv);
}
