/* Reading the kernel's lists and trees, whole and corrupt. */
#include <elf.h>

#include "host/sample/codemap.h"
#include "symbols/linux/task.h"
#include "tests/unit/fake_guest.h"
#include "tests/unit/unit.h"

#define HEAD (FAKE_DATA + 0x800)
#define MODULE_TEXT 0xffffffffc0100000
#define LIST_POISON 0xdead000000000122

/* Every field is a word of its own, with room for a name after FIELD_MODULE_NAME. */
static struct fake_guest *make_guest(void)
{
	struct fake_guest *fake = fake_guest_new(4);

	for (uint64_t field = 0; field < FIELD_COUNT; field++)
		fake->layout.fields[field] = 64 * field;
	fake->layout.variables[VARIABLE_MODULES] = HEAD;
	return fake;
}

static void set(struct fake_guest *fake, uint64_t object, enum field field, uint64_t value)
{
	fake_write_u64(fake, object + fake->layout.fields[field], value);
}

static uint64_t load_module(struct fake_guest *fake, uint64_t module, const char *name,
			    const char *function)
{
	const Elf64_Sym symbol = { .st_name = 1, .st_shndx = 1, .st_value = MODULE_TEXT };
	uint64_t link = module + fake->layout.fields[FIELD_MODULE_LIST];

	fake_write(fake, HEAD, (uint64_t[]){ link, link }, 16);
	fake_write(fake, link, (uint64_t[]){ HEAD, HEAD }, 16);
	fake_write(fake, module + fake->layout.fields[FIELD_MODULE_NAME], name, strlen(name) + 1);
	set(fake, module, FIELD_MODULE_TEXT, MODULE_TEXT);
	set(fake, module, FIELD_MODULE_TEXT_SIZE, 0x1000);
	set(fake, module, FIELD_MODULE_KALLSYMS, module);
	set(fake, module, FIELD_KALLSYMS_SYMBOLS, module + 0xe00);
	set(fake, module, FIELD_KALLSYMS_STRINGS, module + 0xf00);
	set(fake, module, FIELD_KALLSYMS_COUNT, 1);
	fake_write(fake, module + 0xe00, &symbol, sizeof(symbol));
	fake_write(fake, module + 0xf01, function, strlen(function) + 1);
	return link;
}

static const struct code *sample_module_text(struct fake_guest *fake, struct codemap_view *view)
{
	const struct unwind_region *region;

	*view->memory = fake_enter(fake);
	codemap_view_enter(view, 0, 0);
	return codemap_find(view, MODULE_TEXT + 8, &region);
}

TEST(a_module_loaded_where_another_was_is_not_taken_for_it)
{
	OWNED(fake_guest) fake = make_guest();
	struct guest_memory memory;
	struct codemap map;
	struct codemap_view view = { .map = &map, .memory = &memory };
	uint64_t link = load_module(fake, FAKE_HEAP, "a", "in_a");
	const struct code *code;
	uint32_t first_id;

	codemap_init(&map, &fake->kernel, (struct file_resolver){ 0 }, NULL);
	codemap_set_core(&map, code_of_kernel(&fake->kernel, 0), true);
	first_id = sample_module_text(fake, &view)->region.object;

	/* Its freed struct still holds all that it did. */
	fake_write_u64(fake, link + 8, LIST_POISON);
	load_module(fake, FAKE_HEAP + 0x1000, "b", "in_b");
	code = sample_module_text(fake, &view);
	assert_string_equal(code->name, "b");
	assert_string_equal(symtab_function_name(code->symtab, symtab_function_at(code->symtab, 8)),
			    "in_b");

	load_module(fake, FAKE_HEAP + 0x1000, "a", "in_a");
	assert_int_equal(sample_module_text(fake, &view)->region.object, first_id);
	assert_int_equal(map.generation, 5);

	fake_write(fake, HEAD, (uint64_t[]){ HEAD, HEAD }, 16);
	assert_null(sample_module_text(fake, &view));
	codemap_view_clear(&view);
	codemap_clear(&map);
}

TEST(a_list_with_a_cycle_ends)
{
	OWNED(fake_guest) fake = make_guest();
	uint64_t link = load_module(fake, FAKE_HEAP, "a", "in_a");
	struct guest_memory memory = fake_enter(fake);
	struct guest_list list =
		guest_list_start(&memory, VARIABLE_MODULES, FIELD_MODULE_LIST, FIELD_MODULE_LIST);

	fake_write_u64(fake, link, link);
	assert_true(guest_list_next(&memory, &list));
	assert_false(guest_list_next(&memory, &list));
}

TEST(a_module_of_random_words_stays_within_its_bounds)
{
	OWNED(fake_guest) fake = make_guest();
	SEEDED(random);

	for (unsigned round = 0; round < 300; round++) {
		OWNED(code) code = NULL;
		struct guest_memory memory;

		load_module(fake, FAKE_HEAP, "a", "in_a");
		for (unsigned i = 0; i < 4; i++)
			set(fake, FAKE_HEAP,
			    FIELD_MODULE_NAME + below(random, FIELD_BPF_LIST - FIELD_MODULE_NAME),
			    (g_rand_boolean(random) ? FAKE_HEAP : UINT64_MAX - 4096) +
				    below(random, 4096));
		memory = fake_enter(fake);
		code = code_find_module(&memory, MODULE_TEXT);
		assert_true(!code ||
			    (code_covers(code, MODULE_TEXT) &&
			     code->region.end_gva - code->region.start_gva <= CODE_MAX_SIZE));
	}
}

/* Before Linux 6.1, which no kernel here can show. A node is: parent, right, left. */
TEST(a_mapping_is_found_in_a_red_black_tree)
{
	const uint64_t task = FAKE_HEAP, root = task + 0x1000, left = task + 0x2000;
	OWNED(fake_guest) fake = make_guest();
	uint64_t node = fake->layout.fields[FIELD_VMA_RB_NODE];
	struct guest_memory memory = fake_enter(fake);
	struct mapping mapping;

	fake->layout.fields[FIELD_MM_MAPLE_ROOT] = LAYOUT_UNKNOWN;
	set(fake, task, FIELD_TASK_MM, task);
	set(fake, task, FIELD_MM_RB_ROOT, root + node);
	set(fake, task, FIELD_FILE_INODE, task);
	set(fake, root, FIELD_VMA_START, 0x7000);
	set(fake, root, FIELD_VMA_END, 0x8000);
	fake_write(fake, root + node, (uint64_t[]){ 0, root + node, left + node }, 24);
	set(fake, left, FIELD_VMA_START, 0x2000);
	set(fake, left, FIELD_VMA_END, 0x3000);
	set(fake, left, FIELD_VMA_FLAGS, 5);
	set(fake, left, FIELD_VMA_PAGE_OFFSET, 3);
	set(fake, left, FIELD_VMA_FILE, task);
	set(fake, left, FIELD_VMA_OPERATIONS, task);
	assert_true(mapping_find(&memory, task, 0x2fff, &mapping));
	assert_int_equal(mapping.file_offset, 0x3000);
	assert_false(mapping_find(&memory, task, 0x7000, &mapping)); /* not executable */
	assert_false(
		mapping_find(&memory, task, 0x9000, &mapping)); /* the right child is a cycle */
}

static enum task_context context_of(struct fake_guest *fake, uint64_t preempt_count)
{
	struct guest_memory memory;

	fake->layout.variables[VARIABLE_PREEMPT_COUNT] = HEAD;
	fake_write_u64(fake, HEAD, preempt_count);
	memory = fake_enter(fake);
	return task_context(&memory, &(struct percpu){ .known = true });
}

TEST(both_layouts_of_preempt_count_give_the_context)
{
	OWNED(fake_guest) fake = make_guest();

	assert_int_equal(context_of(fake, 0x80000201), CONTEXT_TASK);
	assert_int_equal(context_of(fake, 0x80000100), CONTEXT_SOFTIRQ);
	assert_int_equal(context_of(fake, 0x80010100), CONTEXT_HARDIRQ);
	assert_int_equal(context_of(fake, 0x80220000), CONTEXT_NMI);

	fake->layout.variables[VARIABLE_COUNTED_ENABLE] = FAKE_TEXT;
	assert_int_equal(context_of(fake, 0x80010001), CONTEXT_TASK);
	assert_int_equal(context_of(fake, 0x8000000000010100), CONTEXT_SOFTIRQ);
	assert_int_equal(context_of(fake, 0x8000000001000100), CONTEXT_HARDIRQ);
	assert_int_equal(context_of(fake, 0x8000000011000000), CONTEXT_NMI);
}

static const struct calibration_task calibration_task = { { 17, 18, "beacon" }, 0x7000 };

/* Returns where it takes a task's name to be. */
static uint64_t calibrate(struct fake_guest *fake, uint64_t current, struct regs regs)
{
	struct layout layout;
	struct guest_memory memory;

	fake->layout.variables[VARIABLE_CURRENT] = HEAD;
	fake_write_u64(fake, HEAD, current);
	memory = fake_enter(fake);
	return task_calibrate(&memory, &(struct percpu){ .known = true }, &regs, &calibration_task,
			      &layout) ?
		       layout.fields[FIELD_TASK_COMM] :
		       LAYOUT_UNKNOWN;
}

TEST(the_layout_of_tasks_is_not_learnt_from_a_neighbour_of_the_calibration_task)
{
	const uint64_t neighbour = FAKE_HEAP, own = neighbour + 0x1a00;
	const struct regs user = { .user = true, .gs_base = calibration_task.gs_base },
			  switching = { .gs_base = calibration_task.gs_base },
			  other = { .user = true };
	OWNED(fake_guest) fake = make_guest();

	fake_write(fake, own + 0x400, (uint32_t[]){ 18, 17 }, 8);
	fake_write(fake, own + 0x600, calibration_task.task.name, TASK_NAME_SIZE);
	assert_int_equal(calibrate(fake, neighbour, other), LAYOUT_UNKNOWN);
	assert_int_equal(calibrate(fake, neighbour, switching), LAYOUT_UNKNOWN);
	assert_int_equal(calibrate(fake, own, user), 0x600);
}

RUN_TESTS(T(the_layout_of_tasks_is_not_learnt_from_a_neighbour_of_the_calibration_task),
	  T(both_layouts_of_preempt_count_give_the_context),
	  T(a_module_loaded_where_another_was_is_not_taken_for_it), T(a_list_with_a_cycle_ends),
	  T(a_module_of_random_words_stays_within_its_bounds),
	  T(a_mapping_is_found_in_a_red_black_tree))
