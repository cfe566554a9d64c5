/* The rules of .eh_frame: against libdw's own reading of real libraries, and on bad input. */
#include <dwarf.h>
#include <elfutils/libdw.h>

#include "base/file.h"
#include "symbols/debug/program_file.h"
#include "tests/unit/fake_guest.h"
#include "tests/unit/fake_program.h"
#include "tests/unit/unit.h"
#include "x86/unwind.h"

#define LOADED_AT 0x10000000
#define STACK 0x20000000
#define STACK_WORDS 1024
#define INSIDE (LOADED_AT + FAKE_PROGRAM_FUNCTION + 0x20)

#define CODE(...)                                          \
	((struct bytes){ (const uint8_t[]){ __VA_ARGS__ }, \
			 sizeof((const uint8_t[]){ __VA_ARGS__ }) })

static const uint8_t numbers_64[] = { 0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15, 16 };
static const uint8_t numbers_32[] = { 0, 1, 2, 3, 4, 5, 6, 7, [CFI_IP] = 8 };

/* Where the rule has @target saved, from the CFA; 0 if not so. */
static int64_t our_slot(const struct cfi_rule *rule, unsigned target)
{
	for (const struct cfi_change *change = rule->changes; change < rule->changes + rule->count;
	     change++)
		if (change->target == target && change->how == CFI_AT && change->base == CFI_CFA)
			return change->offset;
	return 0;
}

static int64_t their_slot(Dwarf_Frame *frame, int number)
{
	Dwarf_Op room[3], *ops;
	size_t count;

	assert_int_equal(dwarf_frame_register(frame, number, room, &ops, &count), 0);
	return count == 2 && ops[1].atom == DW_OP_plus_uconst ? (int64_t)ops[1].number : 0;
}

/* Returns whether the rule is of the plain kind, which can be compared in full. */
static bool agrees(Dwarf_Frame *frame, const struct cfi_rule *rule, const uint8_t *numbers)
{
	Dwarf_Op *cfa;
	size_t count;
	bool signal;

	dwarf_frame_info(frame, NULL, NULL, &signal);
	assert_int_not_equal(rule->kind, CFI_ABSENT);
	assert_int_not_equal(rule->kind, CFI_UNUSABLE);
	assert_int_equal(rule->kind == CFI_SIGNAL, signal);
	assert_int_equal(dwarf_frame_cfa(frame, &cfa, &count), 0);
	if (rule->kind != CFI_CALL || count != 1 || cfa->atom != DW_OP_bregx)
		return false;
	assert_int_equal(numbers[rule->cfa_base], cfa->number);
	assert_int_equal(rule->cfa_offset, (int64_t)cfa->number2);
	for (unsigned target = 1; target <= CFI_IP; target++)
		if (numbers[target])
			assert_int_equal(our_slot(rule, target),
					 their_slot(frame, numbers[target]));
	return true;
}

static void compare_with_libdw(const char *path)
{
	g_autoptr(GBytes) contents = file_map(path, NULL);
	OWNED(elf_file) whole = elf_file_open_program(contents);
	OWNED(elf_file) sparse = program_file_open(path);
	OWNED(cfi_table) table = cfi_table_load(sparse);
	GElf_Shdr text = elf_file_section(whole, ".text").header;
	Dwarf_CFI *theirs = dwarf_getcfi_elf(whole->elf);
	const uint64_t stride = 13;
	uint64_t compared = 0;

	for (uint64_t at = 0; at < text.sh_size; at += stride) {
		g_autofree Dwarf_Frame *frame = NULL;
		struct cfi_rule rule;

		cfi_table_find(table, text.sh_offset + at, &rule);
		if (dwarf_cfi_addrframe(theirs, text.sh_addr + at, &frame) == 0)
			compared += agrees(frame, &rule,
					   elf_file_is_32bit(whole) ? numbers_32 : numbers_64);
		else if (text.sh_addr + at - whole->header.e_entry >= 128)
			assert_int_equal(rule.kind, CFI_ABSENT);
	}
	dwarf_cfi_end(theirs);
	assert_true(compared > text.sh_size / stride * 9 / 10);
}

TEST(the_rules_of_the_c_library_are_those_that_libdw_reads)
{
	compare_with_libdw("/lib/x86_64-linux-gnu/libc.so.6");
	compare_with_libdw("/lib64/ld-linux-x86-64.so.2");
}

TEST(so_are_those_for_i386)
{
	if (!g_file_test("/lib32/libc.so.6", G_FILE_TEST_EXISTS))
		skip();
	compare_with_libdw("/lib32/libc.so.6");
}

static const struct unwind_region *region_at(void *region, uint64_t gva)
{
	return unwind_region_covers(region, gva) ? region : NULL;
}

static uint64_t no_function(void *context, uint64_t gva)
{
	return 0;
}

static struct unwind_span no_trampoline(void *context)
{
	return (struct unwind_span){ 0 };
}

/* From inside the function of @contents, on a stack on which every word returns to there. */
static enum unwind_stop walk_file(GBytes *contents, unsigned *depth)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	OWNED(elf_file) file = elf_file_open_program(contents);
	OWNED(cfi_table) table = file ? cfi_table_load(file) : NULL;
	struct unwind_region region = { LOADED_AT, LOADED_AT + GUEST_PAGE_SIZE, LOADED_AT,
					.cfi = table };
	g_autofree struct cfi_cache *cache = g_new0(struct cfi_cache, 1);
	struct unwind_code code = { .region = region_at,
				    .function = no_function,
				    .user_trampoline = no_trampoline,
				    .context = &region,
				    .traits = &(struct unwind_traits){ .no_unwinder = false },
				    .cfi_cache = cache };
	struct unwind_stack stack = { 0 };
	struct unwind_user user;
	enum unwind_stop stop;
	struct guest_memory memory;

	for (uint64_t i = 0; i < STACK_WORDS; i++)
		fake_write_u64(fake, STACK + 8 * i, INSIDE);
	memory = fake_enter(fake);
	unwind_user_from(&user, &(struct regs){ .ip = INSIDE, .gpr[GPR_SP] = STACK + 8 });
	stop = unwind_user(&memory.paging, &code, &user, &stack);
	*depth = stack.depth;
	return stop;
}

static void assert_walk(struct bytes instructions, enum unwind_stop stop, unsigned most_frames)
{
	g_autoptr(GBytes) contents = fake_program_make(instructions);
	unsigned depth;

	assert_string_equal(unwind_stop_name(walk_file(contents, &depth)), unwind_stop_name(stop));
	assert_in_range(depth, 1, most_frames);
}

TEST(an_undefined_return_address_ends_a_stack_complete)
{
	assert_walk(CODE(DW_CFA_undefined, 16), UNWIND_END_OF_STACK, 1);
}

TEST(rules_that_go_round_end_a_stack_marked)
{
	assert_walk(CODE(DW_CFA_nop), UNWIND_TOO_DEEP, UNWIND_MAX_FRAMES);
	assert_walk(CODE(DW_CFA_def_cfa_offset, 0), UNWIND_BAD_FRAME, 13);
	assert_walk(CODE(DW_CFA_same_value, 16), UNWIND_NO_RULE, 1);
	assert_walk(CODE(DW_CFA_def_cfa_expression, 3, DW_OP_skip, 0xfd, 0xff), UNWIND_NO_RULE, 1);
	assert_walk(CODE(DW_CFA_expression, 16, 3, DW_OP_skip, 0xfd, 0xff), UNWIND_NO_RULE, 1);
}

TEST(damaged_rules_end_a_stack_marked)
{
	assert_walk(CODE(DW_CFA_restore_state), UNWIND_NO_RULE, 1);
	assert_walk(CODE(DW_CFA_def_cfa, 7), UNWIND_NO_RULE, 1);
	assert_walk(CODE(DW_CFA_high_user), UNWIND_NO_RULE, 1);
	assert_walk(CODE(DW_CFA_def_cfa, 99, 8), UNWIND_NO_RULE, 1);
	assert_walk(CODE(DW_CFA_def_cfa, 3, 8), UNWIND_UNREADABLE, 1);
}

TEST(rules_cannot_ask_for_memory_or_time)
{
	g_autofree uint8_t *many = g_malloc0(CFI_MAX_ENTRY_SIZE);

	assert_walk(CODE(DW_CFA_undefined, 0xff, 0xff, 0xff, 0x3f, DW_CFA_undefined, 16),
		    UNWIND_END_OF_STACK, 1);
	assert_walk((struct bytes){ many, CFI_MAX_ENTRY_SIZE }, UNWIND_NO_RULE, 1);
	memset(many, DW_CFA_remember_state, 100);
	assert_walk((struct bytes){ many, 100 }, UNWIND_NO_RULE, 1);
}

/* In the psABI's stub, the push is at bytes 6 to 10 of each 16. */
TEST(the_rule_of_a_plt_follows_the_place_in_its_stub)
{
	g_autoptr(GBytes) contents = fake_program_make(
		CODE(DW_CFA_def_cfa_expression, 11, DW_OP_breg7, 8, DW_OP_breg16, 0, DW_OP_lit15,
		     DW_OP_and, DW_OP_lit11, DW_OP_ge, DW_OP_lit3, DW_OP_shl, DW_OP_plus));
	OWNED(elf_file) file = elf_file_open_program(contents);
	OWNED(cfi_table) table = cfi_table_load(file);
	struct cfi_rule rule;

	for (unsigned at = 0; at < 32; at++) {
		cfi_table_find(table, FAKE_PROGRAM_FUNCTION + at, &rule);
		assert_int_equal(rule.cfa_base, GPR_SP);
		assert_int_equal(rule.cfa_offset, at % 16 < 11 ? 8 : 16);
	}
}

RUN_TESTS(T(the_rules_of_the_c_library_are_those_that_libdw_reads), T(so_are_those_for_i386),
	  T(an_undefined_return_address_ends_a_stack_complete),
	  T(rules_that_go_round_end_a_stack_marked), T(damaged_rules_end_a_stack_marked),
	  T(rules_cannot_ask_for_memory_or_time),
	  T(the_rule_of_a_plt_follows_the_place_in_its_stub))
