/* Several cores of the model: what a shared line costs, whose turn it is, and who is to blame. */
#include <glib.h>

#include "base/owned.h"
#include "host/model/core.h"
#include "tests/unit/unit.h"

#define ROUNDS 2000
#define LOCK_ADD "\xf0\x48\x01\x18"
#define LOAD "\x48\x8b\x18"
#define STORE "\x48\x89\x18"

struct chip {
	struct pool pool;
	struct schedule *schedule;
	struct sharing *sharing;
	struct core *cores[MODEL_MAX_CORES];
	struct op lock_add, load, store;
};

static void chip_free(struct chip *chip)
{
	g_ptr_array_unref(chip->pool.allocations);
	g_free(chip);
}

DEFINE_OWNED(chip);

static struct op decode(struct op_decoder *decoder, const char *code)
{
	struct op op = op_decode(decoder, (const uint8_t *)code, strlen(code));

	op_schedule(&op, 1);
	return op;
}

static struct chip *chip_new(unsigned count)
{
	struct op_decoder *decoder = op_decoder_new();
	struct chip *chip = g_new0(struct chip, 1);
	struct uncore *uncore;

	chip->pool.allocations = g_ptr_array_new_with_free_func(g_free);
	chip->schedule = schedule_new(count, &chip->pool);
	chip->sharing = sharing_new(count, &chip->pool);
	uncore = uncore_new(chip->schedule, 1 << 20, &chip->pool);
	for (unsigned i = 0; i < count; i++) {
		chip->cores[i] = core_new(uncore, i, &chip->pool);
		schedule_wake(chip->schedule, i, 0);
	}
	chip->lock_add = decode(decoder, LOCK_ADD);
	chip->load = decode(decoder, LOAD);
	chip->store = decode(decoder, STORE);
	op_decoder_free(decoder);
	return chip;
}

/* Runs @op on the eight bytes at @gpa, as the plugin would. */
static void run(struct chip *chip, unsigned index, const struct op *op, uint64_t gpa)
{
	const struct location at = { gpa, gpa, 1 };
	const struct line_use use = { index, .size = 8, .writes = op != &chip->load };
	struct core *core = chip->cores[index];
	uint64_t before = core->retired;

	if (op == &chip->store)
		core_store(core, at);
	core_run(core, op, op + 1, op == &chip->store ? 0 : core_load(core, op, at));
	caches_watch(&core->caches, chip->sharing, at, use);
	if (op == &chip->lock_add)
		core_store(core, at);
	if (use.writes)
		core_forward(core, gpa);
	schedule_work(chip->schedule, index, core->retired - before);
}

/* Each core adds ROUNDS times to a word, and those are @stride apart. Returns the last one's
 * cycles. */
static uint64_t add_at_once(unsigned count, uint64_t stride)
{
	OWNED(chip) chip = chip_new(count);
	struct schedule *schedule = chip->schedule;
	uint64_t cycles = 0;

	for (unsigned index = 0; schedule->awake; index = schedule_choose(schedule)) {
		const uint64_t *counts = chip->cores[index]->counts;

		schedule_begin(schedule, index);
		do
			run(chip, index, &chip->lock_add, index * stride);
		while (counts[MODEL_INSTRUCTIONS] < ROUNDS && !schedule_turn_is_over(schedule));
		if (counts[MODEL_INSTRUCTIONS] == ROUNDS)
			schedule_halt(schedule, index);
		cycles = MAX(cycles, counts[MODEL_CYCLES]);
	}
	return cycles;
}

TEST(cores_never_add_to_one_word_faster_than_one_does)
{
	uint64_t alone = add_at_once(1, 0);

	for (unsigned count = 2; count <= 64; count += count / 2)
		assert_true(add_at_once(count, 0) > count * alone);
}

TEST(cores_that_share_nothing_lose_nothing)
{
	assert_int_equal(add_at_once(64, LINE_SIZE), add_at_once(1, 0));
}

/* Long after all that came before, so that nobody queues. Returns the transfer, or zeros. */
static struct transfer later(struct chip *chip, unsigned index, const struct op *op, uint64_t gpa)
{
	struct core *core = chip->cores[index];
	uint64_t transfers = core->counts[MODEL_LINE_TRANSFERS], latest = 0;

	for (unsigned i = 0; i < chip->schedule->count; i++)
		latest = MAX(latest, chip->cores[i]->retired);
	core_stall(core, latest + 2 * CONTENTION_TICKS - core->retired);
	run(chip, index, op, gpa);
	return core->counts[MODEL_LINE_TRANSFERS] > transfers ? core->caches.transfer :
								(struct transfer){ 0 };
}

TEST(a_written_line_comes_from_its_writer_once_to_each_reader_and_once_to_each_group)
{
	OWNED(chip) chip = chip_new(16);

	assert_int_equal(later(chip, 1, &chip->load, 0).cycles, 0);
	assert_int_equal(later(chip, 2, &chip->load, 0).cycles, 0);
	assert_int_equal(later(chip, 0, &chip->store, 0).cycles, NEAR_CORE_CYCLES);
	assert_int_equal(later(chip, 0, &chip->store, 0).cycles, 0);
	assert_int_equal(later(chip, 7, &chip->load, 0).cycles, NEAR_CORE_CYCLES);
	assert_int_equal(later(chip, 7, &chip->load, 0).cycles, 0);
	assert_int_equal(later(chip, 8, &chip->load, 0).cycles, FAR_CORE_CYCLES);
	assert_int_equal(later(chip, 9, &chip->load, 0).cycles, NEAR_CORE_CYCLES);
	assert_int_equal(later(chip, 0, &chip->load, 0).cycles, 0);
	assert_int_equal(later(chip, 0, &chip->store, 0).cycles, FAR_CORE_CYCLES);
	assert_int_equal(later(chip, 9, &chip->load, 0).cycles, FAR_CORE_CYCLES);
}

TEST(a_line_that_its_writer_has_evicted_is_no_transfer)
{
	OWNED(chip) chip = chip_new(2);

	later(chip, 0, &chip->store, 0);
	for (uint64_t round = 0; round < 8; round++)
		for (uint64_t line = 1; line < 2 * (uint64_t)L2_LINES; line++)
			run(chip, 0, &chip->load, line * LINE_SIZE);
	assert_int_equal(later(chip, 1, &chip->load, 0).cycles, 0);
}

TEST(those_that_ask_at_once_get_a_line_one_after_another)
{
	OWNED(chip) chip = chip_new(8);

	run(chip, 0, &chip->store, 0);
	for (unsigned i = 1; i < 8; i++) {
		run(chip, i, &chip->load, 0);
		assert_int_equal(chip->cores[i]->caches.transfer.cycles,
				 (i + 1) * NEAR_CORE_CYCLES / 2);
	}
}

TEST(a_core_that_is_further_on_makes_nobody_wait)
{
	OWNED(chip) chip = chip_new(3);

	run(chip, 0, &chip->store, 0);
	later(chip, 1, &chip->lock_add, 0);
	run(chip, 2, &chip->lock_add, 0);
	assert_int_equal(chip->cores[2]->caches.transfer.cycles, NEAR_CORE_CYCLES);
}

TEST(a_store_waits_for_its_line_only_at_a_locked_instruction)
{
	OWNED(chip) chip = chip_new(9);
	const struct core *core = chip->cores[8];
	uint64_t start;

	later(chip, 0, &chip->store, 0);
	later(chip, 8, &chip->lock_add, LINE_SIZE);
	start = core->retired;
	run(chip, 8, &chip->store, 0);
	assert_true(core->retired - start < TICKS(NEAR_CORE_CYCLES));
	run(chip, 8, &chip->lock_add, LINE_SIZE);
	assert_true(core->retired - start >= TICKS(FAR_CORE_CYCLES));
}

TEST(sharing_is_true_only_if_the_same_bytes_were_used_since)
{
	OWNED(chip) chip = chip_new(3);
	struct transfer transfer;

	later(chip, 0, &chip->store, 0);
	assert_int_equal(later(chip, 1, &chip->store, 8).kind, SHARING_UNKNOWN);
	transfer = later(chip, 0, &chip->store, 0);
	assert_int_equal(transfer.kind, SHARING_FALSE);
	assert_int_equal(transfer.other.offset, 8);
	assert_int_equal(transfer.other.ip, 1);

	/* The last writer used other bytes, but the one before it used these. */
	assert_int_equal(later(chip, 2, &chip->load, 8).kind, SHARING_TRUE);
	later(chip, 0, &chip->store, 0);
	assert_int_equal(later(chip, 2, &chip->load, 8).kind, SHARING_FALSE);

	/* A read takes away the right to write, even if the writer has read since. */
	later(chip, 2, &chip->load, 0);
	later(chip, 0, &chip->load, 0);
	transfer = later(chip, 0, &chip->store, 0);
	assert_int_equal(transfer.kind, SHARING_TRUE);
	assert_false(transfer.other.writes);
}

TEST(a_wait_for_a_constant_is_true_sharing_if_the_counter_beside_it_is_read_next)
{
	OWNED(chip) chip = chip_new(2);
	enum sharing_kind kinds[6];

	for (size_t round = 0; round < G_N_ELEMENTS(kinds); round++) {
		later(chip, 0, &chip->store, 0);
		kinds[round] = later(chip, 1, &chip->load, 8).kind;
		if (round < 4)
			run(chip, 1, &chip->load, 0);
	}
	assert_int_equal(kinds[3], SHARING_TRUE);
	assert_int_equal(kinds[5], SHARING_FALSE);
}

TEST(turns_are_long_until_a_line_is_contended)
{
	OWNED(chip) chip = chip_new(2);
	struct schedule *schedule = chip->schedule;

	schedule_begin(schedule, 0);
	assert_int_equal(schedule->turn_end, LONG_TURN_TICKS);
	schedule_contend(schedule, 0, 0);
	assert_int_equal(schedule->turn_end, SHORT_TURN_TICKS);
	schedule_work(schedule, 0, CONTENTION_TICKS);
	assert_int_equal(schedule_work(schedule, 1, CONTENTION_TICKS), CONTENTION_TICKS / 2);
	schedule_begin(schedule, 0);
	assert_int_equal(schedule->turn_end, CONTENTION_TICKS + LONG_TURN_TICKS);
}

TEST(a_core_that_spins_has_no_turn_until_its_line_is_written)
{
	OWNED(chip) chip = chip_new(2);
	struct schedule *schedule = chip->schedule;

	schedule_begin(schedule, 0);
	run(chip, 0, &chip->load, 0);
	schedule_spin(schedule, 10 * LONG_TURN_TICKS);
	assert_int_equal(schedule_choose(schedule), 1);
	schedule_begin(schedule, 1);
	schedule_work(schedule, 1, LONG_TURN_TICKS);
	core_stall(chip->cores[1], LONG_TURN_TICKS / 2);
	run(chip, 1, &chip->store, 0);
	schedule_begin(schedule, 0);
	assert_int_equal(schedule->cores[0].due, LONG_TURN_TICKS / 2 + TICKS(NEAR_CORE_CYCLES) / 2);
}

RUN_TESTS(T(cores_never_add_to_one_word_faster_than_one_does),
	  T(cores_that_share_nothing_lose_nothing),
	  T(a_written_line_comes_from_its_writer_once_to_each_reader_and_once_to_each_group),
	  T(a_line_that_its_writer_has_evicted_is_no_transfer),
	  T(those_that_ask_at_once_get_a_line_one_after_another),
	  T(a_core_that_is_further_on_makes_nobody_wait),
	  T(a_store_waits_for_its_line_only_at_a_locked_instruction),
	  T(sharing_is_true_only_if_the_same_bytes_were_used_since),
	  T(a_wait_for_a_constant_is_true_sharing_if_the_counter_beside_it_is_read_next),
	  T(turns_are_long_until_a_line_is_contended),
	  T(a_core_that_spins_has_no_turn_until_its_line_is_written))
