// SPDX-License-Identifier: GPL-2.0-only
/* Overflow, the PMI, and the freezes. */
#include "harness.h"

static void overflow_in(unsigned int insns, uint64_t flags)
{
	wr(0x4c1, MINUS(insns));
	wr(0x186, INSNS | flags);
}

TEST(overflow_without_pmi_freezes_nothing)
{
	boot("skx");
	wr(0x1d9, 0x1801);
	overflow_in(2, 0);
	nops(1);
	EXPECT_EQ(rd(0x38e), 0);
	nops(3);
	EXPECT_EQ(rd(0x38e), 1);
	EXPECT_EQ(rd(0xc1), 2);
	EXPECT_EQ(m.pmis, 0);
}

TEST(legacy_freeze)
{
	boot("bdx");
	wr(0x1d9, 0x1801);
	overflow_in(1, INT);
	nops(5);
	EXPECT_EQ(m.pmis, 1);
	EXPECT_EQ(rd(0x1d9), 0x1800);
	EXPECT_EQ(rd(0x38f), 0);
	EXPECT_EQ(rd(0x38e), 1);
	EXPECT_EQ(rd(0xc1), 0);
}

TEST(streamlined_freeze)
{
	boot("skx");
	wr(0x1d9, 0x1801);
	overflow_in(1, INT);
	jump(PMU_BR_JUMP, 0x1000);
	EXPECT_EQ(rd(0x1d9), 0x1801);
	EXPECT_EQ(rd(0x38f), 0xf);
	EXPECT_EQ(rd(0x38e), BIT(59) | BIT(58) | 1);

	/* Clearing the controls does not thaw. */
	wr(0x1d9, 1);
	jump(PMU_BR_JUMP, 0x2000);
	EXPECT_EQ(rd(0x6c0 + rd(0x1c9)), 0x1000);
	EXPECT_EQ(rd(0xc1), 0);

	wr(0x390, BIT(58));
	jump(PMU_BR_JUMP, 0x3000);
	EXPECT_EQ(rd(0x6c0 + rd(0x1c9)), 0x3000);
	EXPECT_EQ(rd(0xc1), 0);
	wr(0x390, BIT(59));
	nops(2);
	EXPECT_EQ(rd(0xc1), 2);
}

TEST(status_set_freezes_without_a_pmi)
{
	boot("icx");
	wr(0x186, INSNS | INT);
	wr(0x391, BIT(59) | 1);
	nops(4);
	EXPECT_EQ(rd(0x38e), BIT(59) | 1);
	EXPECT_EQ(rd(0x391), 0);
	EXPECT_EQ(rd(0xc1), 0);
	EXPECT_EQ(m.pmis, 0);
}

TEST(simultaneous_overflows_share_a_pmi)
{
	boot("icx");
	overflow_in(3, INT);
	wr(0x309, MINUS(3));
	wr(0x38d, 0xb);
	wr(0x38f, BIT(32) | 1);
	nops(9);
	EXPECT_EQ(rd(0x38e), BIT(32) | 1);
	EXPECT_EQ(m.pmis, 1);
}

/* Twenty skids as a number in base 8.  Counters freeze meanwhile, and the PMI still comes. */
static uint64_t skids(uint64_t seed)
{
	uint64_t digits = 0;

	boot_with(pmu_find_profile("icx"), 5, seed);
	wr(0x1d9, 0x1000);
	for (unsigned int round = 0; round < 20; round++) {
		unsigned int skid = 0;

		wr(0x390, BIT(59));
		overflow_in(1, INT);
		for (nops(1); m.pmis == round; nops(1))
			EXPECT(++skid <= 5);
		EXPECT_EQ(rd(0xc1), 0);
		digits = digits << 3 | skid;
	}
	return digits;
}

TEST(skid_is_bounded_and_follows_the_seed)
{
	uint64_t first = skids(1);

	EXPECT_EQ(skids(1), first);
	EXPECT(skids(2) != first);
}

TEST(halt_ends_the_skid)
{
	boot_with(pmu_find_profile("icx"), 100000, 1);
	overflow_in(1, INT);
	nops(1);
	EXPECT_EQ(m.pmis, 0);
	pmu_halt(&m.pmu);
	pmu_halt(&m.pmu);
	EXPECT_EQ(m.pmis, 1);
}

TEST(freeze_while_in_smm)
{
	boot("skx");
	wr(0x38f, 1);
	wr(0x1d9, 1);
	pmu_smi(&m.pmu);
	EXPECT(rd(0x38f) == 1 && rd(0x1d9) == 1);
	pmu_rsm(&m.pmu, 0x1000, 0);

	wr(0x1d9, 0x4003);
	pmu_smi(&m.pmu);
	EXPECT(rd(0x38f) == 0 && rd(0x1d9) == 0x4000);
	pmu_rsm(&m.pmu, 0x1000, 0);
	EXPECT(rd(0x38f) == 0x70000000f && rd(0x1d9) == 0x4003);
}
