// SPDX-License-Identifier: GPL-2.0-only
/* Instruction-based sampling, of fetches and of ops. */
#include "internal.h"

#define FEATURE_LOAD_LATENCY	BIT_ULL(12)

/* Both periods, and the count of fetches, lack their four lowest bits. */
#define PERIOD_SHIFT		4
#define PERIOD			LOW_BITS(16)

#define FETCH_COUNT_SHIFT	16
#define FETCH_COUNT		(LOW_BITS(16) << FETCH_COUNT_SHIFT)
#define FETCH_LATENCY_SHIFT	32
#define FETCH_VALID		BIT_ULL(49)
#define FETCH_COMPLETE		BIT_ULL(50)
#define FETCH_L1_MISS		BIT_ULL(51)
#define FETCH_HAS_PHYSICAL	BIT_ULL(52)
#define FETCH_RANDOMIZE		BIT_ULL(57)
#define FETCH_L2_MISS		BIT_ULL(58)
#define FETCH_ONLY_L3_MISS	BIT_ULL(59)
#define FETCH_L3_MISS		BIT_ULL(61)
#define FETCH_CONTROLS		(PERIOD | IBS_FETCH_ENABLE | FETCH_RANDOMIZE | FETCH_ONLY_L3_MISS)

#define OP_ONLY_L3_MISS		BIT_ULL(16)
#define OP_VALID		BIT_ULL(18)
#define OP_COUNT_OPS		BIT_ULL(19)
#define OP_PERIOD_HIGH		(LOW_BITS(7) << 20)
#define OP_COUNT_SHIFT		32
#define OP_COUNT		(LOW_BITS(27) << OP_COUNT_SHIFT)
#define OP_THRESHOLD_SHIFT	59
#define OP_THRESHOLD		(LOW_BITS(4) << OP_THRESHOLD_SHIFT)
#define OP_ONLY_SLOW_LOADS	BIT_ULL(63)
#define THRESHOLD_CYCLES	128

#define DATA_TO_RETIRE_SHIFT	16
#define DATA_RETURN		BIT_ULL(34)
#define DATA_TAKEN		BIT_ULL(35)
#define DATA_MISPREDICTED	BIT_ULL(36)
#define DATA_BRANCH		BIT_ULL(37)
#define DATA_MICROCODE		BIT_ULL(40)

#define DATA2_OWN_COMPLEX	1
#define DATA2_DRAM		3
#define DATA2_NOT_MODIFIED	BIT_ULL(5)

#define DATA3_LOAD		BIT_ULL(0)
#define DATA3_STORE		BIT_ULL(1)
#define DATA3_L1_MISS		BIT_ULL(7)
#define DATA3_HAS_LINEAR	BIT_ULL(17)
#define DATA3_HAS_PHYSICAL	BIT_ULL(18)
#define DATA3_L2_MISS		BIT_ULL(20)
#define DATA3_LATENCY_SHIFT	32

/* The interrupt is at the first extended LVT entry. */
#define CTL_VALUE		0x100

static uint64_t valid_bits(const struct pmu *pmu, enum pmu_ibs_reg reg)
{
	switch (reg) {
	case IBS_FETCH_CTL:
		return LOW_BITS(62);
	case IBS_OP_CTL:
		return LOW_BITS(27) | OP_COUNT |
		       (pmu->config.profile->ibs_features & FEATURE_LOAD_LATENCY ?
			OP_THRESHOLD | OP_ONLY_SLOW_LOADS : 0);
	case IBS_OP_DATA:
		return LOW_BITS(32) | LOW_BITS(7) << 34;
	case IBS_OP_DATA2:
		return 0xf7;
	case IBS_FETCH_EXTENDED:
		return LOW_BITS(16);
	default:
		return ~0ULL;
	}
}

static bool hides_physical(const struct pmu *pmu)
{
	return pmu->svm.controls & SVM_VIRTUAL_IBS;
}

void ibs_load(struct pmu *pmu, enum pmu_ibs_reg reg, uint64_t val)
{
	if (hides_physical(pmu) && reg == IBS_FETCH_CTL)
		val &= ~FETCH_HAS_PHYSICAL;
	if (hides_physical(pmu) && reg == IBS_OP_DATA3)
		val &= ~DATA3_HAS_PHYSICAL;

	pmu->ibs.reg[reg] = val & valid_bits(pmu, reg);
	if (reg == IBS_FETCH_CTL)
		pmu->ibs.fetches = val & FETCH_RANDOMIZE ?
				   pmu_random(pmu) % (1 << PERIOD_SHIFT) : 0;
}

enum pmu_msr_result ibs_msr(struct pmu *pmu, struct msr_access *acc)
{
	enum pmu_ibs_reg reg = acc->msr - MSR_AMD_IBS;
	uint64_t dropped = 0;

	if (!msr_in(acc, MSR_AMD_IBS, IBS_NR_REGS))
		return PMU_MSR_UNKNOWN;

	if (hides_physical(pmu) && (reg == IBS_FETCH_PHYSICAL || reg == IBS_DATA_PHYSICAL))
		return msr_plain(acc, &dropped, ~0ULL);
	if (reg == IBS_CTL)
		return msr_read_only(acc, CTL_VALUE);
	if (!acc->write || reg == IBS_FETCH_LINEAR || reg == IBS_FETCH_PHYSICAL)
		return msr_read_only(acc, pmu->ibs.reg[reg]);

	if (acc->val & ~valid_bits(pmu, reg) && pmu_has_quirk(pmu, QUIRK_IBS_RESERVED_FAULTS))
		return PMU_MSR_FAULT;

	ibs_load(pmu, reg, acc->val);
	return PMU_MSR_OK;
}

static bool counts_fetches(const struct pmu_ibs *ibs)
{
	return (ibs->reg[IBS_FETCH_CTL] & (IBS_FETCH_ENABLE | FETCH_VALID)) == IBS_FETCH_ENABLE;
}

static bool counts_ops(const struct pmu_ibs *ibs)
{
	return (ibs->reg[IBS_OP_CTL] & (IBS_OP_ENABLE | OP_VALID)) == IBS_OP_ENABLE;
}

bool ibs_is_sampling(const struct pmu *pmu)
{
	return counts_fetches(&pmu->ibs) || counts_ops(&pmu->ibs);
}

static bool find_physical(struct pmu *pmu, uint64_t addr, enum pmu_ibs_reg reg)
{
	return !hides_physical(pmu) &&
	       pmu->config.ops->physical(pmu->config.cpu, addr, &pmu->ibs.reg[reg]);
}

static void finish_sample(struct pmu *pmu)
{
	pmu_refresh(pmu);
	interrupt_raise(pmu, PMU_IBS);
}

static void count_fetch(struct pmu *pmu, uint64_t ip, enum pmu_level level)
{
	struct pmu_ibs *ibs = &pmu->ibs;
	uint64_t *ctl = &ibs->reg[IBS_FETCH_CTL];
	uint64_t count = (*ctl & FETCH_COUNT) >> FETCH_COUNT_SHIFT;

	if (++ibs->fetches < 1 << PERIOD_SHIFT)
		return;

	ibs->fetches = 0;
	*ctl &= ~FETCH_COUNT;
	if (++count < (*ctl & PERIOD)) {
		*ctl |= count << FETCH_COUNT_SHIFT;
		return;
	}
	if (*ctl & FETCH_ONLY_L3_MISS && level != PMU_RAM)
		return;

	*ctl = (*ctl & FETCH_CONTROLS) | (*ctl & PERIOD) << FETCH_COUNT_SHIFT |
	       (uint64_t)pmu_latency(level) << FETCH_LATENCY_SHIFT | FETCH_VALID | FETCH_COMPLETE |
	       (level > PMU_L1 ? FETCH_L1_MISS : 0) | (level > PMU_L2 ? FETCH_L2_MISS : 0) |
	       (level > PMU_L3 ? FETCH_L3_MISS : 0);
	if (find_physical(pmu, ip, IBS_FETCH_PHYSICAL))
		*ctl |= FETCH_HAS_PHYSICAL;
	ibs->reg[IBS_FETCH_LINEAR] = ip;
	ibs->reg[IBS_FETCH_EXTENDED] = 0;
	finish_sample(pmu);
}

static uint64_t op_data(const struct pmu_insn *insn, const struct pmu_cost *cost)
{
	uint64_t cycles = insn->loads ? pmu_latency(cost->load_level) : 1;

	return 1 | (cycles + 1) << DATA_TO_RETIRE_SHIFT |
	       (insn->branch == PMU_BR_RETURN ? DATA_RETURN : 0) |
	       (insn->branch >= PMU_BR_COND ? DATA_TAKEN : 0) |
	       (cost->events[PMU_EV_MISPREDICTS] ? DATA_MISPREDICTED : 0) |
	       (insn->branch != PMU_BR_NONE ? DATA_BRANCH : 0) |
	       (cost->events[PMU_EV_HEAVY_OPS] ? DATA_MICROCODE : 0);
}

/* An instruction that both loads and stores is reported by its load. */
static void describe_access(struct pmu *pmu, const struct pmu_insn *insn,
			    const struct pmu_cost *cost)
{
	enum pmu_level level = insn->loads ? cost->load_level : cost->store_level;
	uint64_t addr = insn->loads ? insn->load_addr : insn->store_addr;
	uint64_t *reg = pmu->ibs.reg;

	reg[IBS_DATA_LINEAR] = addr;
	reg[IBS_OP_DATA3] = (insn->loads ? DATA3_LOAD : DATA3_STORE) | DATA3_HAS_LINEAR |
			    (level > PMU_L1 ? DATA3_L1_MISS : 0) |
			    (level > PMU_L2 ? DATA3_L2_MISS : 0) |
			    (find_physical(pmu, addr, IBS_DATA_PHYSICAL) ? DATA3_HAS_PHYSICAL : 0);

	if (insn->loads && level > PMU_L1)
		reg[IBS_OP_DATA3] |= (uint64_t)pmu_latency(level) << DATA3_LATENCY_SHIFT;
	if (insn->loads && level > PMU_L2)
		reg[IBS_OP_DATA2] = level == PMU_L3 ? DATA2_OWN_COMPLEX | DATA2_NOT_MODIFIED :
						      DATA2_DRAM;
}

static bool passes_filters(uint64_t ctl, const struct pmu_insn *insn, const struct pmu_cost *cost)
{
	unsigned int threshold = ((ctl & OP_THRESHOLD) >> OP_THRESHOLD_SHIFT) + 1;
	enum pmu_level level = insn->loads ? cost->load_level : PMU_L1;

	if (ctl & OP_ONLY_L3_MISS && level != PMU_RAM)
		return false;
	return !(ctl & OP_ONLY_SLOW_LOADS) || pmu_latency(level) > threshold * THRESHOLD_CYCLES;
}

/* The registers of an address that the op lacks keep an earlier sample's. */
static void count_op(struct pmu *pmu, const struct pmu_insn *insn, const struct pmu_cost *cost)
{
	uint64_t *reg = pmu->ibs.reg, ctl = reg[IBS_OP_CTL];
	uint64_t period = (ctl & PERIOD) << PERIOD_SHIFT | (ctl & OP_PERIOD_HIGH);
	uint64_t count = ((ctl & OP_COUNT) >> OP_COUNT_SHIFT) +
			 cost->events[ctl & OP_COUNT_OPS ? PMU_EV_RETIRING : PMU_EV_CYCLES];
	bool tagged = count >= period;

	if (tagged)
		count = pmu_random(pmu) & LOW_BITS(7);
	reg[IBS_OP_CTL] = (ctl & ~OP_COUNT) | count << OP_COUNT_SHIFT;
	if (!tagged || !passes_filters(ctl, insn, cost))
		return;

	reg[IBS_OP_CTL] |= OP_VALID;
	reg[IBS_OP_RIP] = insn->ip;
	reg[IBS_OP_DATA] = op_data(insn, cost);
	reg[IBS_OP_DATA2] = 0;
	reg[IBS_OP_DATA3] = 0;
	if (insn->branch != PMU_BR_NONE)
		reg[IBS_BRANCH_TARGET] = insn->next_ip;
	if (insn->loads || insn->stores)
		describe_access(pmu, insn, cost);
	finish_sample(pmu);
}

/* A fetch starts at each branch target and each cache line. */
void ibs_retire(struct pmu *pmu, const struct pmu_insn *insn, const struct pmu_cost *cost)
{
	uint64_t next = insn->ip + insn->len;

	if (counts_fetches(&pmu->ibs) && insn->ip != pmu->ibs.next_ip)
		count_fetch(pmu, insn->ip, cost->fetch_level);
	pmu->ibs.next_ip = (next ^ insn->ip) >> PMU_LINE_SHIFT ? 0 : next;

	if (counts_ops(&pmu->ibs))
		count_op(pmu, insn, cost);
}
