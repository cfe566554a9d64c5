#include "symbols/linux/sleeper.h"

/* From include/linux/sched.h. */
#define TASK_UNINTERRUPTIBLE 0x002
#define TASK_NOLOAD 0x400

/* The end of struct inactive_task_frame, which a task's saved stack pointer points to. */
#define FRAME_BP 40
#define FRAME_RETURN_ADDRESS 48

#define MAX_TASKS (1U << 20)

/* The guest runs on, and a fork or an exit can break a walk. */
#define MAX_TRIES 4

bool sleeper_is_supported(const struct layout *layout)
{
	return layout_has(layout, FIELD_TASK_STATE, FIELD_MM_PAGE_TABLE) &&
	       layout->variables[VARIABLE_INIT_TASK] != LAYOUT_UNKNOWN &&
	       layout->variables[VARIABLE_PAGE_TABLE] != LAYOUT_UNKNOWN;
}

bool sleeper_find_kernel(struct guest_memory *memory, const struct regs *regs, struct regs *lasting)
{
	*lasting = (struct regs){ .cr4 = regs->cr4, .efer = regs->efer };
	return sleeper_is_supported(memory->layout) &&
	       paging_translate(&memory->paging, guest_variable(memory, VARIABLE_PAGE_TABLE),
				&lasting->cr3);
}

static bool list_threads(struct guest_memory *memory, uint64_t leader_gva, GArray *tasks)
{
	uint64_t head_gva = guest_field(memory, leader_gva, FIELD_TASK_SIGNAL) +
			    memory->layout->fields[FIELD_SIGNAL_THREADS];
	struct guest_list list = guest_list_at(head_gva, FIELD_TASK_THREAD_LIST);

	while (tasks->len < MAX_TASKS && guest_list_next(memory, &list))
		g_array_append_val(tasks, list.entry_gva);
	return list.link_gva == head_gva && tasks->len < MAX_TASKS;
}

static bool list_processes(struct guest_memory *memory, GArray *tasks)
{
	uint64_t head_gva = guest_variable(memory, VARIABLE_INIT_TASK) +
			    memory->layout->fields[FIELD_TASK_LIST];
	struct guest_list list = guest_list_at(head_gva, FIELD_TASK_LIST);
	bool whole = true;

	g_array_set_size(tasks, 0);
	while (guest_list_next(memory, &list))
		whole &= list_threads(memory, list.entry_gva, tasks);
	return whole && list.link_gva == head_gva;
}

bool sleeper_list(struct guest_memory *memory, GArray *tasks)
{
	for (unsigned i = 0; i < MAX_TRIES; i++)
		if (list_processes(memory, tasks))
			return true;
	return false;
}

/* A new task "returns" to the first instruction of ret_from_fork. */
static bool has_run(struct guest_memory *memory, uint64_t frame_gva)
{
	uint64_t address =
		paging_u64(&memory->paging, frame_gva + FRAME_RETURN_ADDRESS) - memory->slide;
	const struct function *function = symtab_function_at(memory->kernel->symtab, address);

	return function && function->address != address;
}

uint32_t sleeper_state(struct guest_memory *memory, uint64_t task_gva)
{
	return (uint32_t)guest_field(memory, task_gva, FIELD_TASK_STATE);
}

bool sleeper_is_idle(struct guest_memory *memory, uint64_t task_gva)
{
	uint32_t state = sleeper_state(memory, task_gva);

	return !guest_field(memory, task_gva, FIELD_TASK_MM) && state &&
	       (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) != TASK_UNINTERRUPTIBLE;
}

bool sleeper_read(struct guest_memory *memory, uint64_t task_gva, const struct regs *lasting,
		  struct sleeper *sleeper)
{
	uint64_t frame_gva = guest_field(memory, task_gva, FIELD_TASK_SP);
	uint64_t mm_gva = guest_field(memory, task_gva, FIELD_TASK_MM), root_gpa;

	if ((uint32_t)guest_field(memory, task_gva, FIELD_TASK_EXIT_STATE) ||
	    !has_run(memory, frame_gva))
		return false;
	*sleeper = (struct sleeper){
		.regs = *lasting,
		.cpu = (uint32_t)guest_field(memory, task_gva, FIELD_TASK_CPU),
		.idle = sleeper_is_idle(memory, task_gva),
	};
	sleeper->regs.gpr[GPR_SP] = frame_gva + FRAME_RETURN_ADDRESS;
	sleeper->regs.gpr[GPR_BP] = paging_u64(&memory->paging, frame_gva + FRAME_BP);
	if (mm_gva && paging_translate(&memory->paging,
				       guest_field(memory, mm_gva, FIELD_MM_PAGE_TABLE), &root_gpa))
		sleeper->regs.cr3 = root_gpa;
	return true;
}
