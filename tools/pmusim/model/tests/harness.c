// SPDX-License-Identifier: GPL-2.0-only
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

struct machine m;

static struct test {
	const char *name;
	void (*fn)(void);
	struct test *next;
} *tests, **last_test = &tests;

void add_test(const char *name, void (*fn)(void))
{
	*last_test = malloc(sizeof(**last_test));
	**last_test = (struct test){ .name = name, .fn = fn };
	last_test = &(*last_test)->next;
}

void expect_equal(const char *file, int line, const char *what, uint64_t got, uint64_t want)
{
	if (got == want)
		return;
	printf("# %s:%d: %s is %#jx, not %#jx\n", file, line, what,
	       (uintmax_t)got, (uintmax_t)want);
	exit(1);
}

static bool interrupt(void *cpu, enum pmu_source source)
{
	struct machine *machine = cpu;

	*(source == PMU_IBS ? &machine->ibs_nmis : &machine->pmis) += !m.masked;
	return !m.masked;
}

static void virtual_nmi(void *cpu)
{
	((struct machine *)cpu)->virtual_nmis++;
}

static bool physical(void *cpu, uint64_t addr, uint64_t *result)
{
	(void)cpu;
	*result = PHYSICAL(addr);
	return true;
}

static void get_state(void *cpu, struct pmu_cpu_state *state)
{
	state->rflags = 0x202;
	state->rip = ((struct machine *)cpu)->ip;
	state->tsc = 0x75c;
	state->ssp = 0x55b;
	state->in_64bit_mode = true;
	for (unsigned int i = 0; i < 16; i++)
		state->gpr[i] = 0x100 + i;
	for (unsigned int i = 0; i < 32; i++)
		state->xmm[i] = 0x200 + i;
}

static bool probe(void *cpu, uint64_t addr, unsigned int len, bool write)
{
	(void)write;
	return addr >= MEM_BASE && addr + len <= ((struct machine *)cpu)->mem_limit;
}

static uint64_t read_word(void *cpu, uint64_t addr)
{
	EXPECT(probe(cpu, addr, 8, false));
	return m.mem[(addr - MEM_BASE) / 8];
}

static void write_word(void *cpu, uint64_t addr, uint64_t val)
{
	EXPECT(probe(cpu, addr, 8, true));
	m.mem[(addr - MEM_BASE) / 8] = val;
}

/* Swap neighbouring pages if asked to, and leave the instruction at an absent one. */
static uint64_t translate(void *cpu, uint64_t addr)
{
	if (!probe(cpu, addr, 8, true))
		longjmp(m.vm_exit, 1);
	return m.swap_pages ? addr ^ 0x1000 : addr;
}

void boot_with(const struct pmu_profile *profile, unsigned int max_skid, uint64_t seed)
{
	static const struct pmu_ops ops = {
		interrupt, get_state, probe, read_word, write_word, translate, write_word,
		virtual_nmi, physical,
	};
	struct pmu_config config = { profile, &ops, &m, max_skid, seed, 0 };

	memset(&m, 0, sizeof(m));
	m.ip = 0x400000;
	m.mem_limit = MEM_BASE + sizeof(m.mem);
	pmu_reset(&m.pmu, &config);
}

void boot(const char *cpu)
{
	boot_with(pmu_find_profile(cpu), 0, 1);
}

uint64_t rd(uint32_t msr)
{
	uint64_t val = 0;

	expect_equal("RDMSR", msr, "the result", pmu_rdmsr(&m.pmu, msr, &val), PMU_MSR_OK);
	return val;
}

void wr(uint32_t msr, uint64_t val)
{
	expect_equal("WRMSR", msr, "the result", pmu_wrmsr(&m.pmu, msr, val), PMU_MSR_OK);
}

bool rd_faults(uint32_t msr)
{
	uint64_t val;

	return pmu_rdmsr(&m.pmu, msr, &val) != PMU_MSR_OK;
}

bool wr_faults(uint32_t msr, uint64_t val)
{
	return pmu_wrmsr(&m.pmu, msr, val) != PMU_MSR_OK;
}

uint64_t writable(uint32_t msr)
{
	uint64_t mask = 0;

	for (unsigned int i = 0; i < 64; i++)
		mask |= wr_faults(msr, BIT(i)) ? 0 : BIT(i);
	return mask;
}

void execute(struct pmu_insn insn)
{
	insn.ip = m.ip;
	insn.len = 4;
	insn.cpl = m.cpl;
	if (insn.branch < PMU_BR_COND)
		insn.next_ip = m.ip + insn.len;
	if (insn.branch != PMU_BR_FAR)
		insn.next_cpl = m.cpl;
	m.ip = insn.next_ip;
	m.cpl = insn.next_cpl;

	if (insn.cpl || pmu_busy(&m.pmu))
		pmu_retire(&m.pmu, &insn);
}

static void execute_fully(struct pmu_insn insn)
{
	execute(insn);
	if (!pmu_pebs_due(&m.pmu))
		return;

	if (setjmp(m.vm_exit))
		pmu_pebs_postpone(&m.pmu);
	else
		pmu_pebs_write(&m.pmu);
}

void nops(unsigned int nr)
{
	while (nr--)
		execute_fully((struct pmu_insn){});
}

/* A far branch ends in the kernel or in user space, according to its target. */
void jump(enum pmu_branch kind, uint64_t to)
{
	execute_fully((struct pmu_insn){
		.branch = kind, .next_ip = to, .next_cpl = to >= KERNEL_IP ? 0 : 3,
	});
}

void load(uint64_t addr)
{
	execute_fully((struct pmu_insn){ .loads = true, .load_addr = addr });
}

/* Each test has a process of its own, so that a sanitizer's report fails only that one. */
int main(void)
{
	int failed = 0;

	for (struct test *test = tests; test; test = test->next) {
		int status = 1;
		pid_t pid;

		fflush(stdout);
		pid = fork();
		if (!pid) {
			test->fn();
			_exit(0);
		}
		if (pid > 0)
			waitpid(pid, &status, 0);
		printf("%s model/%s\n", status ? "not ok" : "ok", test->name);
		failed |= !!status;
	}
	return failed;
}
