// SPDX-License-Identifier: GPL-2.0-only
/* Precise events must count properly, and leave the events beside them alone. */
#define _GNU_SOURCE

#include "kselftest_harness.h"
#include "precise.h"

#define INTEL_SLOTS	0x0400
#define NR_BYSTANDERS	6
#define NR_PERIODS	200

/* The period is so long that no record is ever written. */
TEST(read_between_records)
{
	struct perf_event_attr attr = branches_attr(2);
	const unsigned long rounds = 10000;
	uint64_t count;
	int fd;

	if (!has_precise_events())
		SKIP(return, "No precise events");

	attr.sample_period = 1 << 30;
	fd = event_open(attr, 0, -1, -1);
	ASSERT_GE(fd, 0);

	for (int i = 1; i <= 10; i++) {
		spin(rounds);
		ASSERT_EQ(read(fd, &count, sizeof(count)), sizeof(count));
		ASSERT_GE(count, i * rounds);
	}
}

/*
 * A precise event that reads a group with the slots counter has its own path
 * through the PMI handler.  Ordinary events with the same period overflow in
 * the same PMI, and one whose overflow gets dropped samples no more.
 */
TEST(overflow_beside_slots_snapshot)
{
	struct perf_event_attr slots = branches_attr(0), reader = branches_attr(2);
	struct sampler precise, bystanders[NR_BYSTANDERS];
	int leader;

	if (!has_precise_events() || access("/sys/devices/cpu/events/slots", F_OK))
		SKIP(return, "No precise events, or no slots counter");

	slots.type = PERF_TYPE_RAW;
	slots.config = INTEL_SLOTS;
	slots.sample_period = 0;
	slots.disabled = 1;
	leader = event_open(slots, 0, -1, -1);
	ASSERT_GE(leader, 0);

	reader.sample_type |= PERF_SAMPLE_READ;
	reader.wakeup_events = 1;
	ASSERT_TRUE(sampler_init(&precise, event_open(reader, 0, -1, leader)));
	for (int i = 0; i < NR_BYSTANDERS; i++) {
		if (!sampler_init(&bystanders[i], event_open(branches_attr(0), 0, -1, leader)))
			SKIP(return, "Too few counters");
	}

	ASSERT_EQ(ioctl(leader, PERF_EVENT_IOC_ENABLE, 0), 0);
	spin(NR_PERIODS * PERIOD);
	ASSERT_EQ(ioctl(leader, PERF_EVENT_IOC_DISABLE, 0), 0);

	/*
	 * Some counters write their record only at the event after the overflow.
	 * The others' PMI can come first, and its handler then cancels the record.
	 */
	sampler_finish(&precise);
	if (precise.nr_exact < NR_PERIODS / 2)
		SKIP(return, "Too few PEBS records came before the PMI");

	for (int i = 0; i < NR_BYSTANDERS; i++) {
		sampler_finish(&bystanders[i]);
		EXPECT_GE(bystanders[i].nr, NR_PERIODS * 9 / 10)
			TH_LOG("Ordinary event %d lost samples", i);
	}
}

TEST_HARNESS_MAIN
