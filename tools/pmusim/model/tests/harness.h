/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A stand-in CPU for the model.  Tests spell registers as numbers from the
 * manuals, so that a wrong constant in the model cannot agree with itself.
 */
#ifndef PMUSIM_HARNESS_H
#define PMUSIM_HARNESS_H

#include <setjmp.h>

#include "../pmu.h"

#define BIT(n)		(1ULL << (n))
#define MINUS(n)	(BIT(48) - (n))

/* Event selector bits, and selectors that count at every privilege level. */
#define USR		0x010000
#define OS		0x020000
#define INT		0x100000
#define EN		0x400000
#define ALWAYS		(EN | OS | USR)
#define INSNS		(ALWAYS | 0xc0)
#define CYCLES		(ALWAYS | 0x3c)

#define KERNEL_IP	0xffffffff81000000ULL
#define PHYSICAL(addr)	((addr) + BIT(36))
#define MEM_BASE	0x10000
#define MEM_WORDS	1024

struct machine {
	struct pmu pmu;
	uint64_t ip;
	unsigned int cpl, pmis, ibs_nmis, virtual_nmis;
	/* Memory from MEM_BASE; the bytes from mem_limit on are inaccessible. */
	uint64_t mem[MEM_WORDS], mem_limit;
	bool swap_pages, masked;
	jmp_buf vm_exit;
};

extern struct machine m;

void boot(const char *cpu);
void boot_with(const struct pmu_profile *profile, unsigned int max_skid, uint64_t seed);
uint64_t rd(uint32_t msr);
void wr(uint32_t msr, uint64_t val);
bool rd_faults(uint32_t msr);
bool wr_faults(uint32_t msr, uint64_t val);
/* The bits that may be written singly. */
uint64_t writable(uint32_t msr);

/* Instructions are four bytes long. */
void execute(struct pmu_insn insn);
void nops(unsigned int nr);
void jump(enum pmu_branch kind, uint64_t to);
void load(uint64_t addr);

void add_test(const char *name, void (*fn)(void));
void expect_equal(const char *file, int line, const char *what, uint64_t got, uint64_t want);

#define EXPECT_EQ(got, want)	expect_equal(__FILE__, __LINE__, #got, got, want)
#define EXPECT(cond)		expect_equal(__FILE__, __LINE__, #cond, !!(cond), 1)

#define TEST(name)							\
	static void test_##name(void);					\
	static __attribute__((constructor)) void add_##name(void)	\
	{								\
		add_test(#name, test_##name);				\
	}								\
	static void test_##name(void)

#endif
