/* The sample path, by frame pointers. ORC is tested on the true tables of real kernels. */
#include "base/encode.h"
#include "host/sample/sampler.h"
#include "tests/unit/fake_guest.h"
#include "tests/unit/unit.h"
#include "x86/rewind.h"

#define BODY 0x20
#define AFTER_CALL 0x45
#define EPILOGUE 0x80

/* Every function is: push %rbp; mov %rsp, %rbp; ...; call; ...; pop %rbp; ret */
static struct fake_guest *make_guest(void)
{
	struct fake_guest *fake = fake_guest_new(4);

	for (unsigned i = 0; i < 16; i++) {
		fake_write(fake, fake_function(i), "\x55\x48\x89\xe5", 4);
		fake_write(fake, fake_function(i) + AFTER_CALL - 5, "\xe8", 1);
		fake_write(fake, fake_function(i) + EPILOGUE, "\x5d\xc3", 2);
	}
	fake->regs.gpr[GPR_SP] = FAKE_STACK + 0xf00;
	return fake;
}

static void push(struct fake_guest *fake, uint64_t value)
{
	fake_write_u64(fake, fake->regs.gpr[GPR_SP] -= 8, value);
}

/* Goes from the running function into f@index, up to @offset in it. */
static void call(struct fake_guest *fake, unsigned index, unsigned offset)
{
	struct regs *regs = &fake->regs;

	if (regs->ip)
		push(fake, align_down(regs->ip, FAKE_FUNCTION_SIZE) + AFTER_CALL);
	if (regs->ip && offset >= 1 && offset <= EPILOGUE)
		push(fake, regs->gpr[GPR_BP]);
	if (regs->ip && offset >= 4 && offset <= EPILOGUE)
		regs->gpr[GPR_BP] = regs->gpr[GPR_SP];
	regs->ip = fake_function(index) + offset;
}

static void interrupt(struct fake_guest *fake, unsigned entry, uint64_t cs)
{
	struct regs *regs = &fake->regs;
	uint64_t saved[21] = {
		[4] = regs->gpr[GPR_BP], [16] = regs->ip, [17] = cs, [19] = regs->gpr[GPR_SP]
	};

	fake_write(fake, regs->gpr[GPR_SP] -= sizeof(saved), saved, sizeof(saved));
	regs->gpr[GPR_BP] = regs->gpr[GPR_SP] + 1;
	regs->ip = fake_function(entry) + BODY;
}

/* The functions of the sampled stack, innermost first, and why it ended. */
static char *sample(struct fake_guest *fake)
{
	OWNED(sampler) sampler = fake_sampler(fake, (struct sampler_config){ 0 });
	GString *text = g_string_new(NULL);
	struct sample taken;
	const struct unwind_stack *stack = &taken.stack;

	fake_capture(fake, sampler, &taken);
	for (unsigned i = 0; i < stack->depth; i++)
		g_string_append_printf(
			text, "%u ",
			(unsigned)((stack->frames[i].address - FAKE_TEXT) / FAKE_FUNCTION_SIZE));
	g_string_append(text, unwind_stop_name(taken.row.stop));
	return g_string_free(text, false);
}

#define assert_stack(fake, expected)                    \
	do {                                            \
		g_autofree char *actual = sample(fake); \
		assert_string_equal(actual, expected);  \
	} while (0)

TEST(no_caller_is_skipped_in_a_prologue_or_an_epilogue)
{
	static const unsigned offsets[] = { 0, 1, 4, BODY, EPILOGUE, EPILOGUE + 1 };

	for (size_t i = 0; i < G_N_ELEMENTS(offsets); i++) {
		OWNED(fake_guest) fake = make_guest();

		call(fake, 1, BODY);
		call(fake, 2, BODY);
		call(fake, 3, offsets[i]);
		assert_stack(fake, "3 2 1 end-of-stack");
	}
}

TEST(a_stack_goes_through_nested_interrupts_to_user_mode)
{
	OWNED(fake_guest) fake = make_guest();

	fake->regs.ip = 0x401000;
	interrupt(fake, 1, 0x33);
	call(fake, 2, BODY);
	call(fake, 3, 0);
	interrupt(fake, 4, 0x10);
	call(fake, 5, BODY);
	assert_stack(fake, "5 4 3 2 1 user-entry");
}

TEST(a_frame_that_points_at_itself_ends_the_stack_marked)
{
	OWNED(fake_guest) fake = make_guest();
	g_autofree char *stack = NULL;

	call(fake, 1, BODY);
	call(fake, 2, BODY);
	fake_write_u64(fake, fake->regs.gpr[GPR_BP], fake->regs.gpr[GPR_BP]);
	stack = sample(fake);
	assert_true(g_str_has_suffix(stack, "1 bad-frame"));
}

TEST(a_page_that_is_not_resident_ends_the_stack_marked)
{
	OWNED(fake_guest) fake = make_guest();

	call(fake, 1, BODY);
	fake->regs.gpr[GPR_BP] = FAKE_STACK + MIB;
	assert_stack(fake, "1 not-resident");
}

TEST(endless_recursion_stops_at_the_limit)
{
	OWNED(fake_guest) fake = make_guest();
	g_autofree char *stack = NULL;

	for (unsigned i = 0; i < 2 * UNWIND_MAX_FRAMES; i++)
		call(fake, 7, BODY);
	stack = sample(fake);
	assert_int_equal(strlen(stack), strlen("7 ") * UNWIND_MAX_FRAMES + strlen("too-deep"));
}

TEST(random_rules_on_a_random_stack_always_end_with_a_reason)
{
	OWNED(fake_guest) fake = make_guest();
	SEEDED(random);

	for (unsigned round = 0; round < 300; round++) {
		g_autoptr(GByteArray) ips = g_byte_array_new();
		g_autoptr(GByteArray) entries = g_byte_array_new();
		g_autofree char *stack = NULL;

		for (uint64_t i = 0; i < 256; i++) {
			encode_uint(ips, 16 * i - ips->len, 4);
			encode_uint(entries, 8 * (uint64_t)below(random, 8) - 16, 4);
			encode_uint(entries, g_rand_boolean(random) ? 0x0205 : g_rand_int(random),
				    2);
			fake_write_u64(fake, FAKE_STACK + 8 * i,
				       (below(random, 4) ? FAKE_TEXT : FAKE_STACK) +
					       below(random, 4096));
		}
		orc_table_free(fake->kernel.orc);
		fake->kernel.orc = orc_table_load(bytes_of_array(ips), bytes_of_array(entries),
						  FAKE_TEXT, ORC_LAYOUT_6_4, NULL);
		fake->regs.ip = FAKE_TEXT + below(random, 4096);
		fake->regs.gpr[GPR_SP] = fake->regs.gpr[GPR_BP] = FAKE_STACK + 1024;
		stack = sample(fake);
		assert_false(g_str_has_suffix(stack, "none"));
	}
}

/* f1 stands for an entry stub whose rule knows only the CPU's frame, and f2 for sync_regs(). */
TEST(registers_that_the_rule_leaves_out_do_not_hide_user_mode)
{
	const uint16_t partial_registers = 0x0c05, plain_call = 0x0205;
	g_autoptr(GByteArray) ips = g_byte_array_new();
	g_autoptr(GByteArray) entries = g_byte_array_new();
	OWNED(fake_guest) fake = make_guest();

	for (unsigned index = 1; index <= 3; index++) {
		encode_uint(ips, fake_function(index) - FAKE_TEXT - ips->len, 4);
		encode_uint(entries, 8, 4);
		encode_uint(entries, index == 1 ? partial_registers : plain_call, 2);
	}
	fake->kernel.orc = orc_table_load(bytes_of_array(ips), bytes_of_array(entries), FAKE_TEXT,
					  ORC_LAYOUT_6_4, NULL);
	fake->regs.ip = 0x401000;
	interrupt(fake, 1, 0x33);
	call(fake, 2, 0);
	assert_stack(fake, "2 1 user-entry");
}

static bool rewind_to(struct fake_guest *fake, uint64_t gva, unsigned size)
{
	struct guest_memory memory = fake_enter(fake);

	return rewind_insn(&memory.paging, gva, size, &fake->regs);
}

TEST(rewinding_a_return_brings_the_leaf_back_and_a_call_takes_it_away)
{
	OWNED(fake_guest) fake = make_guest();

	call(fake, 1, BODY);
	call(fake, 2, BODY);
	call(fake, 3, 0);
	assert_true(rewind_to(fake, fake_function(2) + AFTER_CALL - 5, 5));
	assert_stack(fake, "2 1 end-of-stack");

	fake->regs.ip = fake_function(2) + AFTER_CALL;
	assert_true(rewind_to(fake, fake_function(3) + EPILOGUE + 1, 1));
	assert_stack(fake, "3 2 1 end-of-stack");
}

TEST(nothing_is_rewound_across_an_interrupt)
{
	OWNED(fake_guest) fake = make_guest();

	call(fake, 1, BODY);
	call(fake, 2, BODY);
	interrupt(fake, 4, 0x10);
	assert_false(rewind_to(fake, fake_function(2) + AFTER_CALL - 5, 5));
	assert_false(rewind_to(fake, fake_function(3) + EPILOGUE + 1, 1));
	assert_stack(fake, "4 2 1 end-of-stack");
}

RUN_TESTS(T(no_caller_is_skipped_in_a_prologue_or_an_epilogue),
	  T(a_stack_goes_through_nested_interrupts_to_user_mode),
	  T(a_frame_that_points_at_itself_ends_the_stack_marked),
	  T(a_page_that_is_not_resident_ends_the_stack_marked),
	  T(endless_recursion_stops_at_the_limit),
	  T(random_rules_on_a_random_stack_always_end_with_a_reason),
	  T(registers_that_the_rule_leaves_out_do_not_hide_user_mode),
	  T(rewinding_a_return_brings_the_leaf_back_and_a_call_takes_it_away),
	  T(nothing_is_rewound_across_an_interrupt))
