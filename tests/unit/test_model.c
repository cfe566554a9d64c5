/* The model of a CPU, against the published figures that it is built from. */
#include <glib.h>

#include "host/model/core.h"
#include "tests/unit/unit.h"
#include "x86/owned.h"

#define MAX_OPS 16
#define ROUNDS 1000
#define CODE(text) ((struct bytes){ (const uint8_t *)(text), sizeof(text) - 1 })

#define ADD_RAX_RAX "\x48\x01\xc0"
#define ADD_RBX_RBX "\x48\x01\xdb"
#define LOAD_RAX_FROM_RAX "\x48\x8b\x00"
#define LOAD_RBX_FROM_RAX "\x48\x8b\x18"
#define STORE_RBX_AT_RAX "\x48\x89\x18"

struct chip {
	struct last_level *last;
	struct core *cores[2];
	struct op ops[MAX_OPS];
	size_t count;
};

static void chip_free(struct chip *chip)
{
	free(chip->cores[0]);
	free(chip->cores[1]);
	last_level_free(chip->last);
	g_free(chip);
}

DEFINE_OWNED(chip);

/* Each instruction of @code has @size bytes. */
static struct chip *chip_new(struct bytes code, size_t size)
{
	struct op_decoder *decoder = op_decoder_new();
	struct chip *chip = g_new0(struct chip, 1);

	chip->last = last_level_new(2, 1ULL << 30);
	for (unsigned i = 0; i < 2; i++)
		chip->cores[i] = core_new(chip->last, i);
	for (; chip->count < code.size / size; chip->count++)
		chip->ops[chip->count] = op_decode(decoder, code.data + chip->count * size, size);
	op_schedule(chip->ops, chip->count);
	op_decoder_free(decoder);
	return chip;
}

/* In huge pages, so that the TLB plays no part. */
static struct location huge(uint64_t gpa)
{
	return (struct location){ gpa, 1 };
}

static void run_once(const struct chip *chip, struct core *core, struct location at)
{
	for (const struct op *op = chip->ops, *end = op + chip->count; op < end;) {
		bool store = (op->flags & OP_ACCESSES) == OP_STORES;

		op = core_run(core, op, end,
			      op->flags & OP_ACCESSES ? core_access(core, op, at, store) : 0);
	}
}

static double cycles_of(struct bytes code, size_t size)
{
	OWNED(chip) chip = chip_new(code, size);
	struct core *core = chip->cores[0];
	uint64_t before;

	run_once(chip, core, huge(0));
	before = core->counts[MODEL_CYCLES];
	for (int i = 0; i < ROUNDS; i++)
		run_once(chip, core, huge(0));
	assert_int_equal(core->counts[MODEL_INSTRUCTIONS], (ROUNDS + 1) * chip->count);
	return (double)(core->counts[MODEL_CYCLES] - before) / ROUNDS;
}

TEST(a_chain_takes_its_latencies_and_two_chains_overlap)
{
	assert_float_equal(cycles_of(CODE(ADD_RAX_RAX ADD_RAX_RAX), 3), 2, 0.01);
	assert_float_equal(cycles_of(CODE(ADD_RAX_RAX ADD_RBX_RBX), 3), 1, 0.01);
	assert_float_equal(cycles_of(CODE("\x48\x0f\xaf\xc0"), 4), 3, 0.01); /* imul */
	assert_float_equal(cycles_of(CODE("\x48\xf7\xf3"), 3), 14, 0.01);    /* div */
	assert_float_equal(cycles_of(CODE(LOAD_RAX_FROM_RAX), 3), 4, 0.01);
	assert_float_equal(cycles_of(CODE("\xf0\x0f\xc1\x18"), 4), 8, 0.5); /* lock xadd */
}

TEST(no_two_serializing_instructions_overlap)
{
	assert_float_equal(cycles_of(CODE("\x0f\x22\xd8"), 3), 170, 1);	    /* to CR3 */
	assert_float_equal(cycles_of(CODE("\x0f\x05\x0f\x30"), 2), 160, 1); /* syscall, wrmsr */
}

/* The cycles of each access in the second pass over @size bytes. */
static double walk(struct bytes code, size_t size, bool shuffled)
{
	OWNED(chip) chip = chip_new(code, code.size);
	size_t lines = size / LINE_SIZE;
	uint64_t before = 0;

	for (size_t i = 0, line = 0; i < 2 * lines; i++) {
		before = i == lines ? chip->cores[0]->counts[MODEL_CYCLES] : before;
		line = (line * (shuffled ? 1664525 : 1) + 1) % lines;
		run_once(chip, chip->cores[0], huge(line * LINE_SIZE));
	}
	return (double)(chip->cores[0]->counts[MODEL_CYCLES] - before) / (double)lines;
}

TEST(a_list_costs_the_latency_of_the_level_that_holds_it)
{
	const struct bytes chase = CODE(LOAD_RAX_FROM_RAX);

	assert_float_equal(walk(chase, 16 << 10, true), L1_CYCLES, 0.1);
	assert_float_equal(walk(chase, 256 << 10, true), L2_CYCLES, 0.5);
	assert_float_equal(walk(chase, 4 << 20, true), L3_CYCLES, 1);
	assert_float_equal(walk(chase, 64 << 20, true), MEMORY_CYCLES, 5);
}

TEST(misses_that_are_foreseen_or_independent_cost_little)
{
	assert_true(walk(CODE(LOAD_RAX_FROM_RAX), 4 << 20, false) < L3_CYCLES / 5.0);
	assert_true(walk(CODE(LOAD_RBX_FROM_RAX), 4 << 20, true) < L3_CYCLES / 5.0);
}

TEST(the_tlb_misses_once_the_pages_outnumber_its_entries)
{
	for (uint32_t pages = 1024; pages <= 4096; pages *= 4) {
		OWNED(chip) chip = chip_new(CODE(LOAD_RAX_FROM_RAX), 3);

		for (uint32_t i = 0; i < 3 * pages; i++)
			run_once(chip, chip->cores[0], (struct location){ 0, 1 + i % pages });
		assert_int_equal(chip->cores[0]->counts[MODEL_TLB_LOAD_MISSES],
				 pages > TLB2_SETS * TLB2_WAYS ? 3 * pages : pages);
	}
}

TEST(a_line_that_another_core_wrote_comes_from_there)
{
	OWNED(chip) chip = chip_new(CODE(STORE_RBX_AT_RAX), 3);
	struct caches *reader = &chip->cores[1]->caches;

	caches_access(reader, huge(0), false);
	run_once(chip, chip->cores[0], huge(LINE_SIZE));
	assert_int_equal(caches_access(reader, huge(0), false).latency, L1_CYCLES);
	run_once(chip, chip->cores[0], huge(8));
	assert_int_equal(caches_access(reader, huge(0), false).latency, OTHER_CORE_CYCLES);
	assert_int_equal(caches_access(reader, huge(0), false).latency, L1_CYCLES);
}

/* Of the second half. A @period of 0 is a coin. */
static double miss_ratio(unsigned period)
{
	g_autofree struct predictor *predictor = g_new0(struct predictor, 1);
	struct branch branch = { 0 };
	unsigned misses = 0;
	SEEDED(random);

	for (unsigned i = 0; i < 20 * ROUNDS; i++) {
		bool taken = period ? i % period : g_rand_boolean(random);

		misses += predictor_misses(predictor, &branch, OP_CONDITIONAL, 0x1000,
					   taken ? 0x800 : 0x1000) &&
			  i >= 10 * ROUNDS;
	}
	return misses / (10.0 * ROUNDS);
}

TEST(short_loops_are_learnt_and_chance_is_not)
{
	assert_float_equal(miss_ratio(2), 0, 0);
	assert_float_equal(miss_ratio(20), 0, 0);
	assert_float_equal(miss_ratio(200), 1 / 200.0, 0.001);
	assert_float_equal(miss_ratio(0), 0.5, 0.03);
}

TEST(returns_are_foreseen_as_deep_as_the_stack_of_them)
{
	g_autofree struct predictor *predictor = g_new0(struct predictor, 1);
	const unsigned depth = RETURN_STACK_SIZE + 5;
	struct branch branch = { 0 };
	unsigned misses = 0;

	for (uint64_t site = 1; site <= depth; site++)
		predictor_misses(predictor, &branch, OP_CALL, site, 0x1000);
	for (uint64_t site = depth; site; site--)
		misses += predictor_misses(predictor, &branch, OP_RETURN, 0x1001, site);
	assert_int_equal(misses, 5);
}

TEST(any_bytes_give_an_instruction_that_the_core_can_run)
{
	struct op_decoder *decoder = op_decoder_new();
	OWNED(chip) chip = chip_new(CODE(ADD_RAX_RAX), 3);
	SEEDED(random);

	for (int i = 0; i < 50 * ROUNDS; i++) {
		uint32_t code[] = { g_rand_int(random), g_rand_int(random) };

		chip->ops[0] = op_decode(decoder, (const uint8_t *)code, 1 + below(random, 8));
		op_schedule(chip->ops, 1);
		run_once(chip, chip->cores[0], huge(g_rand_int(random)));
	}
	assert_int_equal(chip->cores[0]->counts[MODEL_INSTRUCTIONS], 50 * ROUNDS);
	op_decoder_free(decoder);
}

RUN_TESTS(T(a_chain_takes_its_latencies_and_two_chains_overlap),
	  T(no_two_serializing_instructions_overlap),
	  T(a_list_costs_the_latency_of_the_level_that_holds_it),
	  T(misses_that_are_foreseen_or_independent_cost_little),
	  T(the_tlb_misses_once_the_pages_outnumber_its_entries),
	  T(a_line_that_another_core_wrote_comes_from_there),
	  T(short_loops_are_learnt_and_chance_is_not),
	  T(returns_are_foreseen_as_deep_as_the_stack_of_them),
	  T(any_bytes_give_an_instruction_that_the_core_can_run))
