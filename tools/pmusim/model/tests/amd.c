// SPDX-License-Identifier: GPL-2.0-only
/* AMD's counters, LBRs and IBS, and how SVM switches them. */
#include <stddef.h>

#include "harness.h"

#define CTL(n)		(0xc0010200 + 2 * (n))
#define CTR(n)		(0xc0010201 + 2 * (n))
#define STATUS		0xc0000300
#define GLOBAL_CTL	0xc0000301
#define STATUS_CLR	0xc0000302
#define STATUS_SET	0xc0000303
#define SELECT		0xc000010e
#define EXTENSION	0xc000010f
#define FROM(n)		(0xc0010300 + 2 * (n))
#define TO(n)		(0xc0010301 + 2 * (n))
#define FETCH_CTL	0xc0011030
#define OP_CTL		0xc0011033
#define OP_RIP		0xc0011034
#define OP_DATA2	0xc0011036
#define OP_DATA3	0xc0011037

/* A sample for each 16 ops. */
#define SAMPLE_OPS	(BIT(19) | BIT(17) | 1)

enum { LBRV = 1, VIBS = 4, PMCV = 8 };

static uint64_t save[0x800 / 8];

static void boot_amd(const char *cpu, const char *quirk, unsigned int skid)
{
	boot_with(pmu_find_profile(cpu), skid, 1);
	EXPECT(!quirk || pmu_find_quirks(quirk));
	m.pmu.config.quirks = quirk ? pmu_find_quirks(quirk) : 0;
	pmu_svm_enable(&m.pmu, true);
}

TEST(amd_cpuid)
{
	struct pmu_cpuid regs = {};

	pmu_cpuid(pmu_find_profile("genoa"), 0x80000022, 0, &regs);
	EXPECT(regs.eax == 7 && regs.ebx == 0x106);
	pmu_cpuid(pmu_find_profile("bergamo"), 0x80000022, 0, &regs);
	EXPECT_EQ(regs.eax, 3);
	pmu_cpuid(pmu_find_profile("genoa"), 0x8000000a, 0, &regs);
	EXPECT_EQ(regs.edx, BIT(26));
	pmu_cpuid(pmu_find_profile("turin"), 0x8000000a, 0, &regs);
	EXPECT_EQ(regs.edx, BIT(26) | BIT(8));
}

TEST(amd_registers)
{
	boot("genoa");
	EXPECT_EQ(rd(GLOBAL_CTL), 0x3f);
	EXPECT(rd_faults(CTL(6)) && rd_faults(0x38f) && rd_faults(FROM(16)));

	wr(0xc0010003, ~0ULL);
	wr(0xc0010007, ~0ULL);
	wr(STATUS_SET, ~0ULL);
	wr(STATUS, 0);
	wr(SELECT, ~0ULL);
	wr(0x1d9, ~0x78ULL);
	EXPECT_EQ(rd(CTL(3)), 0x30fffd7ffff);
	EXPECT_EQ(rd(CTR(3)), BIT(48) - 1);
	EXPECT_EQ(rd(STATUS), BIT(59) | BIT(58) | 0x3f);
	EXPECT_EQ(rd(SELECT), 0x1ff);
	EXPECT_EQ(rd(0x1d9), 0x1803);
	EXPECT_EQ(writable(0x1d9), ~0x78ULL);
	EXPECT_EQ(writable(EXTENSION), BIT(6));
	EXPECT_EQ(m.pmis, 0);

	wr(FROM(3), BIT(57));
	wr(TO(3), BIT(61) | BIT(59));
	EXPECT_EQ(rd(FROM(3)), 0x7e00000000000000);
	EXPECT_EQ(rd(TO(3)), BIT(61));
}

TEST(amd_host_and_guest)
{
	for (uint64_t svme = 0; svme < 2; svme++) {
		boot("genoa");
		pmu_svm_enable(&m.pmu, svme);
		for (uint64_t i = 0; i < 4; i++)
			wr(CTL(i), INSNS | i << 40);
		nops(10);
		EXPECT(rd(CTR(0)) == 10 && !rd(CTR(1)));
		EXPECT(rd(CTR(2)) == 10 * svme && rd(CTR(3)) == 10 * svme);
	}

	/* VMRUN is the guest's. */
	pmu_svm_enter(&m.pmu, 0, save);
	nops(100);
	pmu_svm_exit(&m.pmu, save);
	EXPECT(rd(CTR(0)) == 111 && rd(CTR(1)) == 101 && rd(CTR(2)) == 10 && rd(CTR(3)) == 111);
}

TEST(amd_uncore)
{
	uint64_t val;

	boot_amd("genoa", NULL, 0);
	wr(0xc0010232, EN | 0xff04);
	pmu_svm_enter(&m.pmu, 0, save);
	load(0x8000);

	/* One for the fetch, and one for the load. */
	EXPECT(pmu_rdpmc(&m.pmu, 11, &val) && val == 2 && rd(0xc0010233) == 2);
	EXPECT(!pmu_rdpmc(&m.pmu, 6, &val) && !pmu_rdpmc(&m.pmu, 16, &val));
}

TEST(amd_pipeline_shares_add_up)
{
	static const uint64_t events[] = { 0x76, 0x7aa, 0x1000001a0, 0x100001ea0 };
	uint64_t slots;

	boot("turin");
	for (unsigned int i = 0; i < 4; i++)
		wr(CTL(i), ALWAYS | events[i]);
	for (unsigned int i = 0; i < 100; i++) {
		load(0x8000 + 64 * i);
		jump(PMU_BR_INDIRECT_JUMP, 0x400000 + 64 * i);
	}
	slots = rd(CTR(1)) + rd(CTR(2)) + rd(CTR(3));
	EXPECT(rd(CTR(1)) && rd(CTR(2)) && rd(CTR(3)));
	EXPECT_EQ(slots / 8, rd(CTR(0)));
}

TEST(amd_lbr_order_and_freeze)
{
	for (int freezes = 0; freezes < 2; freezes++) {
		boot(freezes ? "genoa" : "bergamo");
		wr(EXTENSION, BIT(6));
		wr(SELECT, BIT(3));
		wr(0x1d9, BIT(11));
		wr(CTR(0), MINUS(3));
		wr(CTL(0), INSNS | INT);
		jump(PMU_BR_JUMP, 0x1000);
		jump(PMU_BR_CALL, 0x2000);
		jump(PMU_BR_JUMP, 0x3000);
		jump(PMU_BR_JUMP, 0x4000);

		EXPECT_EQ(m.pmis, 1);
		EXPECT_EQ(rd(STATUS), freezes ? BIT(58) | 1 : 1);
		EXPECT_EQ(rd(FROM(!freezes)), 0x2000);
		EXPECT_EQ(rd(TO(!freezes)), BIT(63) | 0x3000);
		EXPECT_EQ(rd(TO(!freezes + 1)), BIT(63) | 0x1000);
		EXPECT_EQ(rd(0x1db), 0);
	}
	pmu_debug_exception(&m.pmu);
	EXPECT_EQ(rd(EXTENSION), 0);
}

TEST(amd_lbr_virtualization)
{
	boot_amd("genoa", NULL, 0);
	wr(0x1d9, 1);
	wr(SELECT, 4);
	wr(FROM(5), 0x777);
	jump(PMU_BR_JUMP, 0x1000);

	save[0x298 / 8] = BIT(6);
	save[0x670 / 8] = 0x123;
	pmu_svm_enter(&m.pmu, LBRV, save);
	EXPECT(!rd(0x1d9) && !rd(0x1dc) && !rd(FROM(5)));
	jump(PMU_BR_JUMP, 0x2000);
	pmu_svm_exit(&m.pmu, save);

	EXPECT(save[0x670 / 8] == 0x1000 && save[0x680 / 8] == 0x123);
	EXPECT(rd(0x1d9) == 1 && rd(0x1dc) == 0x1000 && !rd(EXTENSION));
	EXPECT(rd(FROM(0)) == 0x1000 && !rd(SELECT));
}

TEST(ibs_op)
{
	boot("genoa");
	wr(OP_CTL, SAMPLE_OPS);
	nops(15);
	EXPECT_EQ(rd(OP_CTL), 15ULL << 32 | SAMPLE_OPS);
	load(0x8000);
	nops(1000);

	EXPECT(m.ibs_nmis == 1 && !m.pmis && rd(OP_CTL) & BIT(18));
	EXPECT_EQ(rd(OP_RIP), 0x400000 + 4 * 15);
	EXPECT_EQ(rd(OP_DATA2), 3);
	EXPECT_EQ(rd(OP_DATA3), 150ULL << 32 | BIT(20) | BIT(18) | BIT(17) | BIT(7) | BIT(0));
	EXPECT(rd(0xc0011038) == 0x8000 && rd(0xc0011039) == PHYSICAL(0x8000));
}

TEST(ibs_load_latency)
{
	boot("genoa");
	wr(OP_CTL, BIT(63));
	EXPECT_EQ(rd(OP_CTL), 0);

	for (uint64_t threshold = 0; threshold < 2; threshold++) {
		boot("turin");
		wr(OP_CTL, BIT(63) | threshold << 59 | SAMPLE_OPS);
		nops(1000);
		EXPECT_EQ(m.ibs_nmis, 0);
		for (unsigned int i = 0; i < 100; i++)
			load(0x8000 + 64 * i);
		EXPECT_EQ(m.ibs_nmis, !threshold);
	}
}

TEST(ibs_fetch)
{
	boot("genoa");
	wr(FETCH_CTL, BIT(48) | 2);
	for (unsigned int i = 1; i <= 40; i++) {
		nops(1);
		jump(PMU_BR_JUMP, 0x1000 * i);
	}
	EXPECT(m.ibs_nmis == 1 && rd(FETCH_CTL) & BIT(49) && rd(FETCH_CTL) & BIT(52));
	EXPECT(rd(0xc0011031) == 0x1f000 && rd(0xc0011032) == PHYSICAL(0x1f000));
}

TEST(ibs_virtualization)
{
	for (int quirk = 0; quirk < 2; quirk++) {
		boot_amd("genoa", quirk ? "exit-leaves-guest-values" : NULL, 0);
		wr(OP_RIP, 0x777);
		wr(0xc0011039, 0x777);
		save[0x788 / 8] = 15ULL << 32 | SAMPLE_OPS;
		save[0x790 / 8] = 0;
		pmu_svm_enter(&m.pmu, VIBS, save);
		EXPECT_EQ(rd(OP_RIP), 0);
		load(0x8000);
		EXPECT(!(rd(OP_DATA3) & BIT(18)) && !rd(0xc0011039));
		pmu_svm_exit(&m.pmu, save);

		EXPECT(m.virtual_nmis == 1 && !m.ibs_nmis);
		EXPECT(save[0x790 / 8] == 0x400000 && save[0x7b0 / 8] == 0x8000);
		EXPECT_EQ(rd(OP_RIP), quirk ? 0x400000 : 0);
		EXPECT(!(rd(OP_CTL) & BIT(17)));
	}
}

TEST(ibs_of_host_leaks_while_enabled)
{
	for (int stopped = 0; stopped < 2; stopped++) {
		boot_amd("genoa", NULL, 100000);
		wr(OP_CTL, SAMPLE_OPS);
		nops(16);
		if (stopped)
			wr(OP_CTL, 0);
		pmu_svm_enter(&m.pmu, VIBS, save);
		pmu_halt(&m.pmu);
		EXPECT(m.ibs_nmis == !!stopped && m.virtual_nmis == !stopped);
	}
}

TEST(amd_counter_virtualization)
{
	for (int quirk = 0; quirk < 2; quirk++) {
		boot_amd("turin", quirk ? "late-nmi-hits-host" : NULL, 100000);
		wr(STATUS_SET, 4);
		wr(CTL(0), INSNS);
		save[0xf0 / 8] = INSNS | INT;
		save[0xf8 / 8] = MINUS(5);
		save[0x1c8 / 8] = 0;
		save[0x1d0 / 8] = 2;
		pmu_svm_enter(&m.pmu, PMCV, save);
		nops(10);
		pmu_svm_exit(&m.pmu, save);
		pmu_halt(&m.pmu);

		EXPECT(m.virtual_nmis == !quirk && m.pmis == !!quirk);
		EXPECT(save[0xf8 / 8] == 6 && save[0x1c8 / 8] == 2);
		EXPECT(rd(STATUS) == 4 && !rd(CTL(0)) && !rd(CTL(1)) && rd(GLOBAL_CTL) == 0x3f);
	}
}

TEST(amd_quirks)
{
	for (int quirk = 0; quirk < 2; quirk++) {
		boot_amd("turin", quirk ? "all" : NULL, 0);
		EXPECT_EQ(wr_faults(OP_CTL, BIT(27)), quirk);
		EXPECT_EQ(pmu_svm_check(&m.pmu, VIBS, false), -quirk);
		EXPECT_EQ(pmu_svm_check(&m.pmu, PMCV, true), -4 * quirk);

		wr(STATUS_SET, 1);
		wr(CTR(0), MINUS(1));
		wr(CTL(0), INSNS | INT);
		nops(1);
		EXPECT_EQ(m.pmis, !quirk);

		save[0xe0 / 8] = INSNS | BIT(41);
		save[0xe8 / 8] = 0;
		save[0x1d0 / 8] = 1;
		pmu_svm_enter(&m.pmu, PMCV, save);
		EXPECT_EQ(rd(CTR(0)), quirk);
	}
}
