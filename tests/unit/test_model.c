/* The model of a CPU, against the published figures that it is built from. */
#include <glib.h>

#include "base/owned.h"
#include "host/model/core.h"
#include "host/model/value.h"
#include "tests/unit/unit.h"

#define MAX_OPS 16
#define ROUNDS 1000
#define CODE(text) ((struct bytes){ (const uint8_t *)(text), sizeof(text) - 1 })

#define ADD_RAX_RAX "\x48\x01\xc0"
#define ADD_RBX_RBX "\x48\x01\xdb"
#define LOAD_RAX_FROM_RAX "\x48\x8b\x00"
#define LOAD_RBX_FROM_RAX "\x48\x8b\x18"
#define STORE_RBX_AT_RAX "\x48\x89\x18"

struct chip {
	struct pool pool;
	struct core *core;
	struct op ops[MAX_OPS];
	size_t count;
};

static void chip_free(struct chip *chip)
{
	g_ptr_array_unref(chip->pool.allocations);
	g_free(chip);
}

DEFINE_OWNED(chip);

/* Each instruction of @code has @size bytes. */
static struct chip *chip_new(struct bytes code, size_t size)
{
	struct op_decoder *decoder = op_decoder_new();
	struct chip *chip = g_new0(struct chip, 1);

	chip->pool.allocations = g_ptr_array_new_with_free_func(g_free);
	chip->core = core_new(uncore_new(schedule_new(1, &chip->pool), 1ULL << 30, &chip->pool), 0,
			      &chip->pool);
	for (; chip->count < code.size / size; chip->count++)
		chip->ops[chip->count] = op_decode(decoder, code.data + chip->count * size, size);
	op_schedule(chip->ops, chip->count);
	op_decoder_free(decoder);
	return chip;
}

/* In huge pages, so that the TLB plays no part. */
static struct location huge(uint64_t gpa)
{
	return (struct location){ gpa, gpa, 1 };
}

static struct location page_at(uint64_t gva)
{
	return (struct location){ gva, 0, tlb_page(gva, 4096) };
}

static uint64_t access_at(struct core *core, const struct op *op, struct location at, bool store)
{
	if (!store)
		return core_load(core, op, at);
	core_store(core, at);
	return 0;
}

static void run_once(const struct chip *chip, struct core *core, struct location at)
{
	for (const struct op *op = chip->ops, *end = op + chip->count; op < end;) {
		bool store = (op->flags & OP_ACCESSES) == OP_STORES;

		if (op->flags & OP_PREFETCHES)
			core_prefetch(core, op, at);
		op = core_run(core, op, end,
			      op->flags & OP_ACCESSES ? access_at(core, op, at, store) : 0);
	}
}

static double cycles_of(struct bytes code, size_t size)
{
	OWNED(chip) chip = chip_new(code, size);
	struct core *core = chip->core;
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
		before = i == lines ? chip->core->counts[MODEL_CYCLES] : before;
		line = (line * (shuffled ? 1664525 : 1) + 1) % lines;
		run_once(chip, chip->core, huge(line * LINE_SIZE));
	}
	return (double)(chip->core->counts[MODEL_CYCLES] - before) / (double)lines;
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
		uint64_t misses;

		for (uint32_t i = 0; i < 3 * pages; i++)
			run_once(chip, chip->core, page_at(4096 * (uint64_t)(i % pages)));
		misses = chip->core->counts[MODEL_TLB_LOAD_MISSES];
		if (pages > TLB2_ENTRIES)
			assert_in_range(misses, 3 * pages * 0.95, 3 * pages);
		else
			assert_int_equal(misses, pages);
	}
}

#define KERNEL_GVA 0xffff888000000000

/* How many of two pages of the user's and one of the kernel's have to be walked to. */
static uint64_t refills(struct core *core)
{
	uint64_t before = core->counts[MODEL_TLB_LOAD_MISSES];

	caches_access(&core->caches, page_at(0x1000), ACCESS_LOAD, 0);
	caches_access(&core->caches, page_at(0x2000), ACCESS_LOAD, 0);
	caches_access(&core->caches, page_at(KERNEL_GVA), ACCESS_LOAD, 0);
	return core->counts[MODEL_TLB_LOAD_MISSES] - before;
}

TEST(a_flush_costs_the_refills_of_what_it_drops_and_a_switch_costs_none)
{
	OWNED(chip) chip = chip_new(CODE(ADD_RAX_RAX), 3);
	struct core *core = chip->core;
	struct tlb *tlb = &core->caches.tlb;

	tlb_load_root(tlb, 0x10000);
	assert_int_equal(refills(core), 3);
	tlb_flush_page(tlb, 0x2abc);
	assert_int_equal(refills(core), 1);
	tlb_load_root(tlb, 0x10000);
	assert_int_equal(refills(core), 2);
	tlb_flush_all(tlb);
	assert_int_equal(refills(core), 3);
	tlb_load_root(tlb, 0x20000);
	assert_int_equal(refills(core), 2);
	tlb_load_root(tlb, 0x10000);
	assert_int_equal(refills(core), 0);
	for (uint64_t other = 1; other <= TLB_SPACES; other++)
		tlb_load_root(tlb, other << 20);
	tlb_load_root(tlb, 0x10000);
	assert_int_equal(refills(core), 2);
}

/* Loads, stores and branches, among @places. Each has a page and a line of its own. */
static void work_among(struct chip *chip, const uint64_t *places, uint32_t count)
{
	struct core *core = chip->core;
	g_autofree struct branch *branches = g_new0(struct branch, count);
	SEEDED(random);

	for (unsigned i = 0; i < 100 * ROUNDS; i++) {
		uint32_t chosen = below(random, 1 + below(random, count));
		struct location at = { places[chosen], places[chosen],
				       tlb_page(places[chosen], 4096) };

		core_fetch(core, at);
		core_run(core, chip->ops, chip->ops + 1,
			 access_at(core, chip->ops, at, i % 3 == 0));
		if (i % 3 == 0)
			core_forward(core, at.gpa);
		if (core_branch(core, &branches[chosen],
				chosen % 2 ? OP_CONDITIONAL : OP_INDIRECT_JUMP, at.gva,
				places[(chosen + i % 3) % count]))
			core_recover(core);
	}
}

TEST(no_count_depends_on_where_the_lines_and_pages_lie)
{
	enum {
		PLACES = 3000
	};
	OWNED(chip) aligned = chip_new(CODE(LOAD_RAX_FROM_RAX), 3);
	OWNED(chip) scattered = chip_new(CODE(LOAD_RAX_FROM_RAX), 3);
	uint64_t places[PLACES];
	SEEDED(random);

	/* These would all meet in one set of any cache that goes by address. */
	for (uint64_t i = 0; i < PLACES; i++)
		places[i] = (i + 1) << 18;
	work_among(aligned, places, PLACES);
	for (uint64_t i = 0; i < PLACES; i++)
		places[i] = ((i * 7 % PLACES + 1) << 18) + 4096 * (uint64_t)below(random, 60);
	work_among(scattered, places, PLACES);
	assert_true(aligned->core->counts[MODEL_L1_LOAD_MISSES] > ROUNDS);
	assert_memory_equal(aligned->core->counts, scattered->core->counts,
			    sizeof(aligned->core->counts));
}

/* With strictly the oldest line replaced, one line more would make every access miss. */
TEST(misses_grow_gently_as_a_loop_outgrows_a_cache)
{
	const struct bytes chase = CODE(LOAD_RAX_FROM_RAX);
	OWNED(chip) chip = chip_new(chase, chase.size);
	const uint64_t lines = L1_LINES + 1, *counts = chip->core->counts;

	for (uint64_t i = 0; i < 100 * lines; i++)
		run_once(chip, chip->core, huge(i % lines * LINE_SIZE));
	assert_in_range(counts[MODEL_L1_LOAD_MISSES], lines + 99, 5 * lines);
}

/* The cycles of each step along a list in memory, with a prefetch so many nodes ahead. */
static double walk_ahead(uint64_t distance)
{
	OWNED(chip) chip = chip_new(CODE("\x0f\x18\x0b" LOAD_RAX_FROM_RAX), 3);
	struct core *core = chip->core;

	assert_int_equal(chip->ops[0].kind, OP_PREFETCH);
	for (uint64_t i = 0; i < ROUNDS; i++) {
		core_prefetch(core, chip->ops, huge((i + distance) << 16));
		core_run(core, chip->ops, chip->ops + 1, 0);
		core_run(core, chip->ops + 1, chip->ops + 2,
			 access_at(core, chip->ops + 1, huge(i << 16), false));
	}
	return (double)core->counts[MODEL_CYCLES] / ROUNDS;
}

TEST(a_prefetch_hides_a_miss_but_no_line_comes_sooner_than_it_can)
{
	OWNED(chip) chip = chip_new(CODE("\x0f\x18\x0b" LOAD_RAX_FROM_RAX), 3);

	assert_true(walk_ahead(2 * (uint64_t)ROUNDS) > MEMORY_CYCLES - 1);
	assert_true(walk_ahead(16) < MEMORY_CYCLES / 8.0);
	run_once(chip, chip->core, huge(0));
	assert_true(chip->core->counts[MODEL_CYCLES] >= MEMORY_CYCLES);
}

/* Each line of @lines is an instruction. RDX starts as -3, and whatever is loaded is 0x80000001. */
static bool find_address(const char *const *lines, uint64_t *address)
{
	struct op_decoder *decoder = op_decoder_new();
	struct op_registers registers = { .values[OP_REG_GENERAL + 2] = (uint64_t)-3,
					  .known = OP_REGISTERS_ALL };
	const uint64_t loaded = 0x80000001;
	bool is_known = false;

	for (; *lines; lines++) {
		const uint8_t *code = (const uint8_t *)*lines;
		struct op op = op_decode(decoder, code, strlen(*lines));
		struct op_value value = op_decode_value(decoder, code, strlen(*lines));

		is_known = value_evaluate(&registers, &value, 0x1000, &loaded, address);
		value_apply(&registers, &op, &value, 0x1000, &loaded);
	}
	op_decoder_free(decoder);
	return is_known;
}

#define PREFETCH_AT_RAX_PLUS_1 "\x0f\x18\x48\x01"

static uint64_t rax_after(const char *first, const char *second)
{
	uint64_t address;

	assert_true(find_address((const char *[]){ first, second, PREFETCH_AT_RAX_PLUS_1, NULL },
				 &address));
	return address - 1;
}

TEST(the_address_of_a_prefetch_is_followed_through_the_registers)
{
	const char *copy = "\x48\x89\xd0", *copy_low = "\x89\xd0", *nop = "\x90";
	uint64_t address;

	assert_int_equal(rax_after(copy_low, nop), 0xfffffffd);
	assert_int_equal(rax_after(copy_low, "\x48\x98"), -3);	      /* cltq */
	assert_int_equal(rax_after(copy, "\x0f\xaf\xc2"), 9);	      /* imul %edx, %eax */
	assert_int_equal(rax_after("\x48\x6b\xc2\x05", nop), -15);    /* imul $5, %rdx, %rax */
	assert_int_equal(rax_after(copy, "\xc1\xe8\x1c"), 15);	      /* shr $28, %eax */
	assert_int_equal(rax_after(copy, "\x48\xd1\xf8"), -2);	      /* sar %rax */
	assert_int_equal(rax_after(copy, "\x48\xf7\xd8"), 3);	      /* neg %rax */
	assert_int_equal(rax_after(copy, "\x48\x83\xe0\xf0"), -16);   /* and $-16, %rax */
	assert_int_equal(rax_after("\x48\x8d\x44\x92\x07", nop), -8); /* lea 7(%rdx,%rdx,4) */
	assert_int_equal(rax_after("\x0f\xb6\xc2", nop), 0xfd);	      /* movzbl %dl, %eax */
	assert_int_equal(rax_after("\x48\x63\x03", nop), 0xffffffff80000001); /* movslq (%rbx) */
	assert_int_equal(rax_after(copy, "\x48\x03\x03"), 0x7ffffffe);	      /* add (%rbx), %rax */
	assert_true(
		find_address((const char *[]){ "\x0f\x18\x0d\x01\x01\x01\x01", NULL }, &address));
	assert_int_equal(address, 0x1000 + 7 + 0x01010101);
	/* cmove %rdx, %rax needs the flags. */
	assert_false(find_address(
		(const char *[]){ "\x48\x0f\x44\xc2", PREFETCH_AT_RAX_PLUS_1, NULL }, &address));
}

TEST(code_of_32_bits_has_its_own_instructions)
{
	OWNED(chip) load = chip_new(CODE("\xa1\x10\x20\x30\x40"), 5);

	assert_float_equal(cycles_of(CODE("\x40\x40\x48"), 1), 3,
			   0.01); /* inc, inc and dec of EAX */
	assert_int_equal(load->ops[0].flags & OP_ACCESSES, OP_LOADS);
	assert_float_equal(cycles_of(CODE("\xcf"), 1), INTERRUPT_CYCLES, 1);
}

/* Of the second half. A @period of 0 is a coin. */
static double miss_ratio(unsigned period)
{
	g_autofree struct predictor *predictor = g_new0(struct predictor, 1);
	g_autoptr(GPtrArray) allocations = g_ptr_array_new_with_free_func(g_free);
	struct branch branch = { 0 };
	unsigned misses = 0;
	SEEDED(random);

	predictor_init(predictor, &(struct pool){ 0, allocations });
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
		size_t size = 1 + below(random, 8);
		struct op_value value = op_decode_value(decoder, (const uint8_t *)code, size);

		chip->ops[0] = op_decode(decoder, (const uint8_t *)code, size);
		value_apply(&(struct op_registers){ .known = OP_REGISTERS_ALL }, chip->ops, &value,
			    0, &(uint64_t){ code[0] });
		op_schedule(chip->ops, 1);
		run_once(chip, chip->core, huge(g_rand_int(random)));
	}
	assert_int_equal(chip->core->counts[MODEL_INSTRUCTIONS], 50 * ROUNDS);
	op_decoder_free(decoder);
}

RUN_TESTS(T(a_chain_takes_its_latencies_and_two_chains_overlap),
	  T(no_two_serializing_instructions_overlap),
	  T(a_list_costs_the_latency_of_the_level_that_holds_it),
	  T(misses_that_are_foreseen_or_independent_cost_little),
	  T(the_tlb_misses_once_the_pages_outnumber_its_entries),
	  T(a_flush_costs_the_refills_of_what_it_drops_and_a_switch_costs_none),
	  T(no_count_depends_on_where_the_lines_and_pages_lie),
	  T(misses_grow_gently_as_a_loop_outgrows_a_cache),
	  T(a_prefetch_hides_a_miss_but_no_line_comes_sooner_than_it_can),
	  T(the_address_of_a_prefetch_is_followed_through_the_registers),
	  T(code_of_32_bits_has_its_own_instructions), T(short_loops_are_learnt_and_chance_is_not),
	  T(returns_are_foreseen_as_deep_as_the_stack_of_them),
	  T(any_bytes_give_an_instruction_that_the_core_can_run))
