// SPDX-License-Identifier: GPL-2.0-only
/* Legacy and architectural LBRs. */
#include "harness.h"

#define ARCH_ALL	0x7f0007

TEST(legacy_lbr_ring)
{
	boot("skx");
	wr(0x1d9, 1);
	jump(PMU_BR_NOT_TAKEN, 0);
	EXPECT_EQ(rd(0x1c9), 0);
	for (unsigned int i = 1; i <= 33; i++)
		jump(PMU_BR_JUMP, i << 12);
	EXPECT_EQ(rd(0x1c9), 1);
	EXPECT(rd(0x681) == 32 << 12 && rd(0x6c1) == 33 << 12 && rd(0x6c2) == 2 << 12);

	jump(PMU_BR_INDIRECT_JUMP, 0x99000);
	EXPECT(!(rd(0xdc1) & BIT(63)) && rd(0xdc2) & BIT(63) && rd(0xdc2) & 0xffff);
}

TEST(legacy_lbr_write_rules)
{
	boot("skx");
	EXPECT_EQ(writable(0x1c8), 0x3ff);
	EXPECT_EQ(writable(0x1c9), 0x1f);
	EXPECT_EQ(writable(0x69f), BIT(47) - 1);
	EXPECT_EQ(writable(0xdc0), 0xe00000000000ffff);
	EXPECT(!wr_faults(0x6c0, KERNEL_IP));
	EXPECT(rd_faults(0x6a0) && rd_faults(0x40) && rd_faults(0x14ce));
}

TEST(format_4_flags)
{
	boot("bdx");
	EXPECT(rd_faults(0x690) && rd_faults(0xdc0));
	wr(0x1d9, 1);
	m.ip = KERNEL_IP;
	jump(PMU_BR_JUMP, KERNEL_IP + 64);
	jump(PMU_BR_INDIRECT_JUMP, KERNEL_IP);
	EXPECT_EQ(rd(0x681), 0x1fffffff81000000);
	EXPECT_EQ(rd(0x682), 0x9fffffff81000040);
	EXPECT(wr_faults(0x681, 0x1fffffff81000000) && !wr_faults(0x681, 0x7fffffff81000000));
}

TEST(lbr_type_filters)
{
	static const struct {
		enum pmu_branch kind;
		unsigned int select, ctl, type;
	} kinds[] = {
		{ PMU_BR_COND, 2, 16, 0 }, { PMU_BR_CALL, 3, 19, 4 },
		{ PMU_BR_INDIRECT_CALL, 4, 20, 3 }, { PMU_BR_RETURN, 5, 21, 5 },
		{ PMU_BR_INDIRECT_JUMP, 6, 18, 1 }, { PMU_BR_JUMP, 7, 17, 2 },
		{ PMU_BR_FAR, 8, 22, 8 },
	};

	for (unsigned int i = 0; i < 7; i++) {
		boot("icx");
		wr(0x1c8, 0x1fc & ~BIT(kinds[i].select));
		wr(0x1d9, 1);
		for (unsigned int j = 0; j < 7; j++)
			jump(kinds[j].kind, 0x1000 + j * 64);
		EXPECT(rd(0x1c9) == 1 && rd(0x6c1) == 0x1000 + i * 64);

		boot("spr");
		wr(0x14ce, 7 | BIT(kinds[i].ctl));
		for (unsigned int j = 0; j < 7; j++)
			jump(kinds[j].kind, 0x1000 + j * 64);
		EXPECT(rd(0x1600) == 0x1000 + i * 64 && !rd(0x1601));
		EXPECT_EQ(rd(0x1200) >> 56 & 0x1f, 0x10 | kinds[i].type);
	}
}

TEST(lbr_privilege_filters)
{
	boot("icx");
	wr(0x1c8, 1);
	wr(0x1d9, 1);
	m.cpl = 3;
	jump(PMU_BR_FAR, KERNEL_IP);
	jump(PMU_BR_FAR, 0x1000);
	EXPECT(rd(0x1c9) == 1 && rd(0x681) == KERNEL_IP);

	boot("spr");
	wr(0x14ce, ARCH_ALL & ~2);
	m.cpl = 3;
	jump(PMU_BR_FAR, KERNEL_IP);
	jump(PMU_BR_FAR, 0x1000);
	EXPECT(rd(0x1500) == ~0ULL && rd(0x1600) == 0x1000 && !rd(0x1601));
}

static void call_twice_return_once(void)
{
	jump(PMU_BR_CALL, 0x1000);
	jump(PMU_BR_CALL, m.ip + 4);
	jump(PMU_BR_INDIRECT_CALL, 0x2000);
	jump(PMU_BR_RETURN, 0x1008);
}

TEST(lbr_call_stacks)
{
	boot("skx");
	wr(0x1c8, 0x3c4);
	wr(0x1d9, 1);
	call_twice_return_once();
	EXPECT(rd(0x1c9) == 1 && rd(0x6c1) == 0x1000 && !rd(0x682));

	boot("spr");
	wr(0x14ce, 0x38000f);
	call_twice_return_once();
	EXPECT(rd(0x1600) == 0x1000 && !rd(0x1601) && !rd(0x161f));
}

TEST(interrupt_updates_the_last_event_record)
{
	boot("spr");
	wr(0x14ce, ARCH_ALL);
	jump(PMU_BR_JUMP, 0x1000);
	pmu_interrupt(&m.pmu, 0x1004, 0, KERNEL_IP, 0);
	EXPECT(rd(0x1dd) == 0x400000 && rd(0x1de) == 0x1000 && rd(0x1e0) == 2ULL << 56);
	EXPECT(rd(0x1500) == 0x1004 && rd(0x1600) == KERNEL_IP);

	wr(0x391, BIT(58));
	pmu_interrupt(&m.pmu, 0x2000, 0, KERNEL_IP, 0);
	EXPECT(rd(0x1de) == 0x1000 && rd(0x1500) == 0x1004);
}

TEST(debug_exception_stops_lbrs)
{
	boot("skx");
	wr(0x1d9, 0x803);
	pmu_debug_exception(&m.pmu);
	EXPECT(rd(0x1d9) == 0x800 && !pmu_busy(&m.pmu));

	boot("spr");
	wr(0x14ce, ARCH_ALL);
	pmu_debug_exception(&m.pmu);
	EXPECT(rd(0x14ce) == ARCH_ALL - 1 && !pmu_busy(&m.pmu));
}

TEST(arch_lbr_and_smm)
{
	for (uint64_t debugctl = 0; debugctl <= 0x4000; debugctl += 0x4000) {
		boot("spr");
		wr(0x1d9, debugctl);
		wr(0x14ce, ARCH_ALL);
		pmu_smi(&m.pmu);
		EXPECT_EQ(rd(0x14ce), ARCH_ALL - 1);
		pmu_rsm(&m.pmu, 0x1000, 0);
		EXPECT_EQ(rd(0x14ce), ARCH_ALL);
		EXPECT_EQ(rd(0x1500), debugctl ? 0 : 0x1000);
	}
}

TEST(arch_lbr_write_rules)
{
	boot("spr");
	EXPECT(rd_faults(0x1c8) && rd_faults(0x1c9) && rd_faults(0x680));
	wr(0x1d9, 0x801);
	EXPECT_EQ(rd(0x1d9), 0x800);
	EXPECT_EQ(rd(0x14cf), 32);
	EXPECT_EQ(writable(0x14ce), 0x7f000f);
	EXPECT(wr_faults(0x14cf, 24) && wr_faults(0x14cf, 0));
	wr(0x1501, BIT(47));
	wr(0x1dd, 5);
	EXPECT_EQ(rd(0x1501), 0xffff800000000000);
	wr(0x14cf, 32);
	EXPECT(!rd(0x1501) && rd(0x1dd) == 5);

	wr(0x14cf, 8);
	wr(0x14ce, ARCH_ALL);
	for (unsigned int i = 1; i <= 11; i++)
		jump(PMU_BR_JUMP, i << 12);
	EXPECT(rd(0x1600) == 11 << 12 && rd(0x1607) == 4 << 12 && rd_faults(0x1608));
}

TEST(arch_lbr_xsaves)
{
	uint64_t area[PMU_LBR_XSAVE_WORDS] = {};

	boot("spr");
	EXPECT(sizeof(area) == 808 && !pmu_lbr_in_use(&m.pmu));
	wr(0x14cf, 16);
	wr(0x14ce, ARCH_ALL);
	wr(0x1de, 7);
	jump(PMU_BR_JUMP, 0x1000);
	jump(PMU_BR_JUMP, 0x2000);
	EXPECT(pmu_lbr_in_use(&m.pmu));
	EXPECT_EQ(pmu_lbr_xsave(&m.pmu, area), 5 + 3 * 16);
	EXPECT(area[0] == ARCH_ALL && area[1] == 16 && area[3] == 7);
	EXPECT(area[5] == 0x1000 && area[6] == 0x2000 && area[8] == 0x400000);

	pmu_lbr_xrstor_init(&m.pmu);
	EXPECT(!pmu_lbr_in_use(&m.pmu) && !pmu_busy(&m.pmu) && rd(0x14cf) == 16);
	EXPECT(pmu_lbr_xrstor(&m.pmu, area));
	EXPECT(pmu_busy(&m.pmu) && rd(0x1600) == 0x2000 && rd(0x1601) == 0x1000);

	area[1] = 32;
	EXPECT(pmu_lbr_xrstor(&m.pmu, area));
	EXPECT(rd(0x14cf) == 16 && !rd(0x1600) && rd(0x1de) == 7);
	area[1] = BIT(8);
	EXPECT(!pmu_lbr_xrstor(&m.pmu, area));
	area[1] = 16;
	area[0] = BIT(4);
	EXPECT(!pmu_lbr_xrstor(&m.pmu, area) && rd(0x14ce) == ARCH_ALL);
}
