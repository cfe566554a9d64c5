/*
 * After a tail call, one stack slot has several records, and only the oldest holds the real caller.
 * Taking the oldest also skips a record that is still being written, and so names the slot of an
 * earlier call.
 */
#include "symbols/linux/hooks.h"

#define WORD ((uint64_t)8)

/* Linux's FTRACE_RETFUNC_DEPTH, SHADOW_STACK_OFFSET and FGRAPH_FRAME_OFFSET_MASK. */
#define GRAPH_MAX_RECORDS 50
#define GRAPH_MAX_WORDS 512
#define GRAPH_DISTANCE_MASK 0x3ff

#define KRETPROBE_TABLE_SIZE 64

/* The most records that one search of a list reads. */
#define MAX_RECORDS 512

void hooks_find_trampolines(const struct symtab *symtab, uint64_t slide,
			    struct unwind_span trampolines[UNWIND_KERNEL_HOOKS])
{
	static const struct {
		const char *name;
		enum unwind_hook hook;
	} known[] = {
		{ "return_to_handler", UNWIND_HOOK_GRAPH },
		{ "kretprobe_trampoline", UNWIND_HOOK_KRETPROBE },   /* until 5.15 */
		{ "__kretprobe_trampoline", UNWIND_HOOK_KRETPROBE }, /* until 5.17 */
		{ "arch_rethook_trampoline", UNWIND_HOOK_KRETPROBE },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
		uint64_t address = symtab_address(symtab, known[i].name);
		const struct function *function = symtab_function_at(symtab, address);

		if (address && function)
			trampolines[known[i].hook] =
				(struct unwind_span){ address + slide, function->end - address };
	}
}

struct unwind_span hooks_user_trampoline(struct guest_memory *memory, uint64_t task_gva)
{
	uint64_t mm_gva = guest_field(memory, task_gva, FIELD_TASK_MM);
	uint64_t gva = guest_field(memory, guest_field(memory, mm_gva, FIELD_MM_UPROBE_AREA),
				   FIELD_UPROBE_AREA_START);

	return (struct unwind_span){ gva, gva ? UNWIND_USER_TRAMPOLINE_SIZE : 0 };
}

/* One search, which is offered the records from the newest to the oldest. */
struct search {
	struct guest_memory *memory;
	uint64_t slot_gva;
	enum field address; /* in a record; the field after it is the place */
	uint64_t found;
	unsigned records;
};

static bool offer(struct search *search, uint64_t record_gva)
{
	if (guest_field(search->memory, record_gva, search->address + 1) == search->slot_gva)
		search->found = guest_field(search->memory, record_gva, search->address);
	return ++search->records < MAX_RECORDS;
}

/* Until Linux 6.10 the records are an array, and each ends with its slot. @top indexes the last. */
static void search_graph_array(struct search *search, uint64_t stack_gva, int top, bool leaving)
{
	uint64_t size = search->memory->layout->fields[FIELD_GRAPH_SLOT] + WORD;

	if (top >= GRAPH_MAX_RECORDS)
		return;
	for (int i = MIN(top + leaving, GRAPH_MAX_RECORDS - 1); i >= 0; i--)
		offer(search, stack_gva + (uint64_t)i * size);
}

/*
 * Since Linux 6.11 the stack has @top words. A word after each record and its data gives the
 * distance back to the record's start.
 */
static void search_graph_words(struct search *search, uint64_t stack_gva, int top, bool leaving)
{
	if (top < 0 || top >= GRAPH_MAX_WORDS)
		return;
	if (leaving)
		offer(search, stack_gva + (uint64_t)top * WORD);
	while (top-- > 0) {
		int distance = (int)(paging_u64(&search->memory->paging,
						stack_gva + (uint64_t)top * WORD) &
				     GRAPH_DISTANCE_MASK);

		if (!distance || distance > top)
			return;
		top -= distance;
		offer(search, stack_gva + (uint64_t)top * WORD);
	}
}

static void search_graph(struct search *search, uint64_t task_gva, bool leaving)
{
	struct guest_memory *memory = search->memory;
	uint64_t stack_gva = guest_field(memory, task_gva, FIELD_TASK_GRAPH_STACK);
	int top = (int32_t)guest_field(memory, task_gva, FIELD_TASK_GRAPH_TOP);

	search->address = FIELD_GRAPH_RETURN;
	if (!stack_gva || !layout_has(memory->layout, FIELD_TASK_GRAPH_STACK, FIELD_GRAPH_SLOT))
		return;
	if (memory->layout->fields[FIELD_GRAPH_OPS_INDEX] == LAYOUT_UNKNOWN)
		search_graph_array(search, stack_gva, top, leaving);
	else
		search_graph_words(search, stack_gva, top, leaving);
}

/* An llist or an hlist: the first word of a @link is the next. */
static void search_list(struct search *search, uint64_t link_gva, enum field link)
{
	search->address = link + 1;
	while (link_gva && offer(search, link_gva - search->memory->layout->fields[link]))
		link_gva = paging_u64(&search->memory->paging, link_gva);
}

static void search_kretprobes(struct search *search, uint64_t task_gva)
{
	struct guest_memory *memory = search->memory;

	if (layout_has(memory->layout, FIELD_TASK_RETHOOKS, FIELD_RETHOOK_SLOT))
		return search_list(search, guest_field(memory, task_gva, FIELD_TASK_RETHOOKS),
				   FIELD_RETHOOK_LINK);
	if (layout_has(memory->layout, FIELD_TASK_KRETPROBES, FIELD_KRETPROBE_SLOT))
		return search_list(search, guest_field(memory, task_gva, FIELD_TASK_KRETPROBES),
				   FIELD_KRETPROBE_LINK);
	if (!layout_has(memory->layout, FIELD_KRETPROBE_LINK, FIELD_KRETPROBE_SLOT) ||
	    !guest_has_variable(memory, VARIABLE_KRETPROBE_TABLE))
		return;
	/* Until Linux 5.10 all tasks share a hash table. */
	for (uint64_t i = 0; i < KRETPROBE_TABLE_SIZE && !search->found; i++)
		search_list(search,
			    paging_u64(&memory->paging,
				       guest_variable(memory, VARIABLE_KRETPROBE_TABLE) + i * WORD),
			    FIELD_KRETPROBE_LINK);
}

/* Here each record holds the real caller. The newest counts, as a longjmp() leaves old ones. */
static void search_uretprobes(struct search *search, uint64_t task_gva)
{
	struct guest_memory *memory = search->memory;
	uint64_t gva = guest_field(memory, guest_field(memory, task_gva, FIELD_TASK_UPROBES),
				   FIELD_UPROBES_RETURNS);

	search->address = FIELD_URETPROBE_RETURN;
	while (gva && offer(search, gva) && !search->found)
		gva = guest_field(memory, gva, FIELD_URETPROBE_NEXT);
}

uint64_t hooks_saved_return(struct guest_memory *memory, uint64_t task_gva,
			    const struct unwind_hooked *hooked)
{
	struct search search = { .memory = memory, .slot_gva = hooked->slot_gva };

	if (hooked->hook == UNWIND_HOOK_GRAPH)
		search_graph(&search, task_gva, hooked->leaving);
	else if (hooked->hook == UNWIND_HOOK_KRETPROBE)
		search_kretprobes(&search, task_gva);
	else
		search_uretprobes(&search, task_gva);
	return search.found;
}
