/* Return trampolines, with each tracer's records laid out as the kernel's source has them. */
#include "host/sample/codemap.h"
#include "tests/unit/fake_guest.h"
#include "tests/unit/unit.h"

#define BODY 0x20
#define AFTER_CALL 0x45

#define GRAPH 10
#define KRETPROBE 12

#define TASK FAKE_HEAP
#define GRAPH_STACK (FAKE_HEAP + 0x1000)
#define NODES (FAKE_HEAP + 0x3000)
#define TABLE (FAKE_HEAP + 0x4000)

/* In TASK. */
#define GRAPH_POINTER 0x10
#define GRAPH_TOP 0x18
#define LIST_HEAD 0x20

/* The layouts, by the Linux that has each. */
enum era {
	ERA_5_10, /* an array, and a hash table */
	ERA_5_15, /* an array, and kretprobe_instances */
	ERA_6_1,  /* an array, and rethooks */
	ERA_6_12, /* words, and rethooks */
	ERA_COUNT,
};

static void name_functions(struct fake_guest *fake, enum era era)
{
	static const char *const kretprobe[] = { "kretprobe_trampoline", "__kretprobe_trampoline",
						 "arch_rethook_trampoline" };
	struct symtab *symtab = symtab_new();

	symtab_add_text(symtab, FAKE_TEXT, fake_function(16));
	for (unsigned i = 0; i < 16; i++)
		symtab_add(symtab, fake_function(i), 0, 'T',
			   i == GRAPH	  ? "return_to_handler" :
			   i == KRETPROBE ? kretprobe[MIN(era, ERA_6_1)] :
					    "f");
	symtab_finish(symtab);
	symtab_free(fake->kernel.symtab);
	fake->kernel.symtab = symtab;
}

static void lay_out(struct layout *layout, enum era era)
{
	uint64_t *fields = layout->fields;

	fields[FIELD_TASK_GRAPH_STACK] = GRAPH_POINTER;
	fields[FIELD_TASK_GRAPH_TOP] = GRAPH_TOP;
	fields[FIELD_GRAPH_RETURN] = 0;
	fields[FIELD_GRAPH_SLOT] = 24;
	if (era == ERA_6_12)
		fields[FIELD_GRAPH_OPS_INDEX] = 0;
	if (era >= ERA_6_1) {
		fields[FIELD_TASK_RETHOOKS] = LIST_HEAD;
		fields[FIELD_RETHOOK_LINK] = 16;
		fields[FIELD_RETHOOK_RETURN] = 32;
		fields[FIELD_RETHOOK_SLOT] = 40;
		return;
	}
	if (era == ERA_5_15)
		fields[FIELD_TASK_KRETPROBES] = LIST_HEAD;
	else
		layout->variables[VARIABLE_KRETPROBE_TABLE] = TABLE;
	fields[FIELD_KRETPROBE_LINK] = 16;
	fields[FIELD_KRETPROBE_RETURN] = 32;
	fields[FIELD_KRETPROBE_SLOT] = 40;
}

/* It is in f1, the first function of its thread. */
static struct fake_guest *make_guest(enum era era)
{
	struct fake_guest *fake = fake_guest_new(4);

	name_functions(fake, era);
	lay_out(&fake->layout, era);
	for (unsigned i = 0; i < 16; i++) {
		fake_write(fake, fake_function(i), "\x55\x48\x89\xe5", 4);
		fake_write(fake, fake_function(i) + AFTER_CALL - 5, "\xe8", 1);
	}
	/* sub $16, %rsp; mov %rax, (%rsp); call; add $16, %rsp */
	fake_write(fake, fake_function(GRAPH),
		   "\x48\x83\xec\x10\x48\x89\x04\x24\xe8\0\1\0\0\x48\x83\xc4\x10", 17);
	/* push $address; pushf; push %r8; call */
	fake_write(fake, fake_function(KRETPROBE), "\x68\0\0\0\0\x9c\x41\x50\xe8\0\1\0\0", 13);
	fake_write_u64(fake, TASK + GRAPH_POINTER, GRAPH_STACK);
	fake_write_u64(fake, TASK + GRAPH_TOP, era == ERA_6_12 ? 0 : UINT32_MAX);
	fake_write_u64(fake, TABLE, 0);
	fake->regs.gpr[GPR_SP] = FAKE_STACK + 0xf00;
	fake->regs.ip = fake_function(1) + BODY;
	return fake;
}

static uint64_t peek(struct fake_guest *fake, uint64_t gva)
{
	struct guest_memory memory = fake_enter(fake);

	return paging_u64(&memory.paging, gva);
}

static void push(struct fake_guest *fake, uint64_t value)
{
	fake_write_u64(fake, fake->regs.gpr[GPR_SP] -= 8, value);
}

/* Returns the place of the return address. */
static uint64_t call_from(struct fake_guest *fake, uint64_t return_gva, unsigned index)
{
	push(fake, return_gva);
	push(fake, fake->regs.gpr[GPR_BP]);
	fake->regs.gpr[GPR_BP] = fake->regs.gpr[GPR_SP];
	fake->regs.ip = fake_function(index) + BODY;
	return fake->regs.gpr[GPR_SP] + 8;
}

static uint64_t call(struct fake_guest *fake, unsigned index)
{
	return call_from(fake, align_down(fake->regs.ip, FAKE_FUNCTION_SIZE) + AFTER_CALL, index);
}

/* Returns from the running function to @offset in a trampoline, which has pushed @depth bytes. */
static void leave(struct fake_guest *fake, unsigned trampoline, unsigned offset, unsigned depth)
{
	fake->regs.gpr[GPR_SP] = fake->regs.gpr[GPR_BP] + 16 - depth;
	fake->regs.gpr[GPR_BP] = peek(fake, fake->regs.gpr[GPR_BP]);
	fake->regs.ip = fake_function(trampoline) + offset;
}

static void add_graph_record(struct fake_guest *fake, enum era era, uint64_t gva, uint64_t slot)
{
	uint64_t top = peek(fake, TASK + GRAPH_TOP);
	/* The record, its bitmap, two words of an fprobe's data, and their header. */
	const uint64_t words[] = {
		gva, 0, 0, slot, 1 << 12 | 1 << 10 | 4, 7, 7, 1 << 12 | 2 << 10 | 7
	};

	if (era == ERA_6_12) {
		fake_write(fake, GRAPH_STACK + 8 * top, words, sizeof(words));
		top += G_N_ELEMENTS(words);
	} else {
		top = (uint32_t)(top + 1);
		fake_write(fake, GRAPH_STACK + 32 * top, words, 32);
	}
	fake_write_u64(fake, TASK + GRAPH_TOP, top);
}

static void hook_graph(struct fake_guest *fake, enum era era, uint64_t slot)
{
	add_graph_record(fake, era, peek(fake, slot), slot);
	fake_write_u64(fake, slot, fake_function(GRAPH));
}

static uint64_t head_of(enum era era)
{
	return era == ERA_5_10 ? TABLE + (uint64_t)8 * 37 : TASK + LIST_HEAD;
}

static void hook_kretprobe(struct fake_guest *fake, enum era era, uint64_t slot)
{
	uint64_t next = peek(fake, head_of(era)), link = next ? next + 64 : NODES + 16;

	fake_write(fake, link, (uint64_t[]){ next, 0, peek(fake, slot), slot }, 32);
	fake_write_u64(fake, head_of(era), link);
	fake_write_u64(fake, slot, fake_function(KRETPROBE));
}

/* The functions of the stack as a report names them, innermost first, and why it ended. */
static char *sample(struct fake_guest *fake)
{
	g_autofree struct unwind_stack *stack = g_new0(struct unwind_stack, 1);
	struct guest_memory memory = fake_enter(fake);
	struct codemap map;
	struct codemap_view view = { .map = &map, .memory = &memory };
	GString *text = g_string_new(NULL);
	struct unwind_code code;
	struct unwind_user user;
	enum unwind_stop stop;

	codemap_init(&map, &fake->kernel, (struct file_resolver){ 0 }, NULL);
	codemap_set_core(&map, code_of_kernel(&fake->kernel, 0), true);
	codemap_view_enter(&view, TASK, 1);
	code = codemap_unwinder(&view);
	stop = unwind_kernel(&memory.paging, &code, &fake->regs, stack, &user);
	for (const struct frame *at = stack->frames; at < stack->frames + stack->depth; at++)
		g_string_append_printf(
			text, "%u ",
			(unsigned)(at->address - (at->flags & FRAME_RETURN) - FAKE_TEXT) /
				FAKE_FUNCTION_SIZE);
	codemap_view_clear(&view);
	codemap_clear(&map);
	return g_string_free(g_string_append(text, unwind_stop_name(stop)), false);
}

#define assert_stack(fake, expected)                    \
	do {                                            \
		g_autofree char *actual = sample(fake); \
		assert_string_equal(actual, expected);  \
	} while (0)

TEST(a_stack_goes_through_any_three_hooks_on_each_function)
{
	for (enum era era = 0; era < ERA_COUNT; era++) {
		for (unsigned order = 0; order < 8; order++) {
			OWNED(fake_guest) fake = make_guest(era);

			for (unsigned index = 2; index <= 4; index++) {
				uint64_t slot = call(fake, index);

				for (unsigned bit = 0; bit < 3; bit++)
					(order >> bit & 1 ? hook_graph : hook_kretprobe)(fake, era,
											 slot);
			}
			assert_stack(fake, "4 3 2 1 end-of-stack");
		}
	}
}

TEST(a_half_made_record_gives_no_false_caller)
{
	for (enum era era = 0; era < ERA_COUNT; era++) {
		OWNED(fake_guest) fake = make_guest(era);
		uint64_t slot = call(fake, 2);

		hook_graph(fake, era, slot);
		call(fake, 3);
		add_graph_record(fake, era, fake_function(7) + AFTER_CALL, slot);
		assert_stack(fake, "3 2 1 end-of-stack");
	}
}

TEST(without_the_record_a_stack_ends_marked_and_names_no_neighbour)
{
	for (unsigned trampoline = GRAPH; trampoline <= KRETPROBE; trampoline += 2) {
		OWNED(fake_guest) fake = make_guest(ERA_6_12);

		(trampoline == GRAPH ? hook_graph : hook_kretprobe)(fake, ERA_6_12, call(fake, 2));
		call(fake, 3);
		memset(fake->layout.fields, 0xff, sizeof(fake->layout.fields));
		assert_stack(fake, "3 2 return-trampoline");
	}
}

TEST(the_graph_trampoline_and_its_handler_lead_to_the_caller)
{
	static const unsigned places[][2] = { { 0, 0 }, { 4, 16 }, { 13, 16 }, { 17, 0 } };

	for (enum era era = ERA_6_1; era < ERA_COUNT; era++) {
		for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
			OWNED(fake_guest) fake = make_guest(era);
			uint64_t top;

			hook_graph(fake, era, call(fake, 2));
			top = peek(fake, TASK + GRAPH_TOP);
			hook_graph(fake, era, call(fake, 3));
			leave(fake, GRAPH, places[i][0], places[i][1]);
			assert_stack(fake, "10 2 1 end-of-stack");
			fake_write_u64(fake, TASK + GRAPH_TOP, top); /* the record is popped */
			assert_stack(fake, "10 2 1 end-of-stack");
			if (places[i][0] != 13)
				continue;
			call_from(fake, fake->regs.ip, 5);
			assert_stack(fake, "5 10 2 1 end-of-stack");
		}
	}
}

TEST(the_kretprobe_trampoline_leads_to_the_caller_before_and_after_it_puts_that_back)
{
	OWNED(fake_guest) fake = make_guest(ERA_6_1);
	uint64_t slot;

	call(fake, 2);
	hook_kretprobe(fake, ERA_6_1, slot = call(fake, 3));
	leave(fake, KRETPROBE, 13, 24);
	call_from(fake, fake->regs.ip, 5);
	assert_stack(fake, "5 12 2 1 end-of-stack");
	fake_write_u64(fake, TASK + LIST_HEAD, 0);
	assert_stack(fake, "5 12 return-trampoline");
	fake_write_u64(fake, slot, fake_function(2) + AFTER_CALL);
	assert_stack(fake, "5 12 2 1 end-of-stack");
}

TEST(records_that_go_round_in_circles_end_the_stack_marked)
{
	for (enum era era = 0; era < ERA_COUNT; era++) {
		OWNED(fake_guest) fake = make_guest(era);
		uint64_t slot = call(fake, 2);

		fake_write_u64(fake, slot, fake_function(KRETPROBE));
		hook_graph(fake, era, slot);
		hook_kretprobe(fake, era, slot);
		fake_write_u64(fake, NODES + 16, NODES + 16);
		assert_stack(fake, "2 return-trampoline");
		fake_write_u64(fake, TASK + GRAPH_TOP, INT32_MAX);
		assert_stack(fake, "2 return-trampoline");
	}
}

TEST(a_bpf_trampoline_that_skips_a_frame_keeps_its_caller_to_the_end)
{
	OWNED(fake_guest) fake = make_guest(ERA_6_1);

	/* leave; add $8, %rsp; jmp */
	fake_write(fake, fake_function(4) + 0x80, "\xc9\x48\x83\xc4\x08\xe9", 6);
	call(fake, 2);
	push(fake, fake_function(2) + AFTER_CALL);
	fake->regs.ip = fake_function(4) + 0x85;
	assert_stack(fake, "4 2 1 end-of-stack");
}

TEST(a_uprobe_on_the_first_push_hides_no_caller)
{
	OWNED(fake_guest) fake = make_guest(ERA_6_1);

	fake_write(fake, fake_function(3), "\xcc", 1);
	call(fake, 2);
	push(fake, fake_function(2) + AFTER_CALL);
	fake->regs.ip = fake_function(3) + 1;
	assert_stack(fake, "3 2 1 end-of-stack");
	push(fake, fake->regs.gpr[GPR_BP]);
	assert_stack(fake, "3 2 1 end-of-stack");
}

TEST(only_a_kernel_whose_functions_set_up_frames_is_unwound_by_them)
{
	OWNED(fake_guest) fake = make_guest(ERA_6_1);
	g_autofree uint8_t *text = g_malloc0(MIB);

	call(fake, 2);
	for (size_t at = 0; at < MIB; at += 6000)
		memcpy(text + at, (uint8_t[]){ 0x55, 0x48, 0x89, 0xe5 }, 4);
	kernel_check_unwinder(&fake->kernel, (struct bytes){ text, MIB });
	assert_string_equal(kernel_unwinder_name(&fake->kernel), "none");
	assert_stack(fake, "2 no-unwinder");

	for (size_t at = 0; at < MIB; at += 1000)
		memcpy(text + at, (uint8_t[]){ 0x55, 0x48, 0x89, 0xe5 }, 4);
	kernel_check_unwinder(&fake->kernel, (struct bytes){ text, MIB });
	assert_string_equal(kernel_unwinder_name(&fake->kernel), "frame-pointer");
	assert_stack(fake, "2 1 end-of-stack");
}

RUN_TESTS(T(a_stack_goes_through_any_three_hooks_on_each_function),
	  T(a_half_made_record_gives_no_false_caller),
	  T(without_the_record_a_stack_ends_marked_and_names_no_neighbour),
	  T(the_graph_trampoline_and_its_handler_lead_to_the_caller),
	  T(the_kretprobe_trampoline_leads_to_the_caller_before_and_after_it_puts_that_back),
	  T(records_that_go_round_in_circles_end_the_stack_marked),
	  T(a_bpf_trampoline_that_skips_a_frame_keeps_its_caller_to_the_end),
	  T(a_uprobe_on_the_first_push_hides_no_caller),
	  T(only_a_kernel_whose_functions_set_up_frames_is_unwound_by_them))
