#include "symbols/linux/task.h"

#include "x86/insn.h"

/*
 * From Linux 7.3, preempt_count has a count of local_interrupt_disable() below those of interrupts.
 * Bit 31 may be a flag.
 */
#define DISABLE_COUNT_BITS 8
#define NEED_RESCHED 0x80000000

#define MAX_TASK_SIZE (16 * KIB)
#define MAX_STACK_SIZE (32 * KIB) /* with KASAN */

static bool is_percpu_base(struct guest_memory *memory, uint64_t base)
{
	if (!gva_is_kernel(base))
		return false;
	/* A program can put anything in its GS base, but it cannot make that point to itself. */
	return !guest_has_variable(memory, VARIABLE_THIS_CPU_OFF) ||
	       paging_u64(&memory->paging, base + guest_variable(memory, VARIABLE_THIS_CPU_OFF)) ==
		       base;
}

static bool is_uniprocessor_build(const struct guest_memory *memory)
{
	return guest_has_variable(memory, VARIABLE_CURRENT) &&
	       gva_is_kernel(guest_variable(memory, VARIABLE_CURRENT)) &&
	       !guest_has_variable(memory, VARIABLE_THIS_CPU_OFF);
}

void percpu_update(struct percpu *percpu, struct guest_memory *memory, const struct regs *regs)
{
	/* Entry code runs for a moment on the user's base, so either register may have ours. */
	const uint64_t candidates[] = { regs->user ? 0 : regs->gs_base, regs->kernel_gs_base };

	if (is_uniprocessor_build(memory)) {
		*percpu = (struct percpu){ .base = 0, .known = true };
		return;
	}
	for (size_t i = 0; i < G_N_ELEMENTS(candidates); i++) {
		if (percpu->known && percpu->base == candidates[i])
			return;
		if (is_percpu_base(memory, candidates[i])) {
			*percpu = (struct percpu){ .base = candidates[i], .known = true };
			return;
		}
	}
}

uint64_t task_current(struct guest_memory *memory, const struct percpu *percpu)
{
	if (!percpu->known || !guest_has_variable(memory, VARIABLE_CURRENT))
		return 0;
	return paging_u64(&memory->paging, percpu->base + guest_variable(memory, VARIABLE_CURRENT));
}

uint64_t task_of_stack(struct guest_memory *memory, const struct percpu *percpu,
		       uint64_t current_gva, uint64_t stack_gva)
{
	uint64_t next_gva, offset;

	if (!percpu->known || !guest_has_variable(memory, VARIABLE_RUNQUEUES))
		return current_gva;
	next_gva = guest_field(memory, percpu->base + guest_variable(memory, VARIABLE_RUNQUEUES),
			       FIELD_RUNQUEUE_TASK);
	if (next_gva == current_gva)
		return current_gva;
	offset = stack_gva - guest_field(memory, next_gva, FIELD_TASK_STACK);
	if (offset < MAX_STACK_SIZE &&
	    offset < stack_gva - guest_field(memory, current_gva, FIELD_TASK_STACK))
		return next_gva;
	return current_gva;
}

void task_enter_memory(struct guest_memory *memory, uint64_t task_gva)
{
	uint64_t mm_gva = guest_field(memory, task_gva, FIELD_TASK_MM), root_gpa;
	uint64_t table_gva = guest_field(memory, mm_gva, FIELD_MM_PAGE_TABLE);

	if (table_gva && paging_translate(&memory->paging, table_gva, &root_gpa))
		paging_switch(&memory->paging, root_gpa);
}

bool task_read(struct guest_memory *memory, uint64_t task_gva, struct task *task)
{
	const struct layout *layout = memory->layout;
	size_t length;

	if (!gva_is_kernel(task_gva) || !layout_has(layout, FIELD_TASK_PID, FIELD_TASK_COMM) ||
	    !paging_read(&memory->paging, task_gva + layout->fields[FIELD_TASK_COMM], task->name,
			 sizeof(task->name)))
		return false;
	length = strnlen(task->name, sizeof(task->name) - 1);
	memset(task->name + length, 0, sizeof(task->name) - length);
	task->pid = (uint32_t)guest_field(memory, task_gva, FIELD_TASK_TGID);
	task->tid = (uint32_t)guest_field(memory, task_gva, FIELD_TASK_PID);
	return true;
}

unsigned task_context_shift(const struct guest_memory *memory)
{
	return guest_has_variable(memory, VARIABLE_COUNTED_ENABLE) ? DISABLE_COUNT_BITS : 0;
}

enum task_context task_context(struct guest_memory *memory, const struct percpu *percpu)
{
	uint32_t count;

	if (!percpu->known || !guest_has_variable(memory, VARIABLE_PREEMPT_COUNT) ||
	    !paging_read(&memory->paging,
			 percpu->base + guest_variable(memory, VARIABLE_PREEMPT_COUNT), &count,
			 sizeof(count)))
		return CONTEXT_UNKNOWN;
	return context_of_count(count, task_context_shift(memory));
}

bool task_holds_cpu(struct guest_memory *memory, const struct percpu *percpu)
{
	return percpu->known && guest_has_variable(memory, VARIABLE_PREEMPT_COUNT) &&
	       (paging_u32(&memory->paging,
			   percpu->base + guest_variable(memory, VARIABLE_PREEMPT_COUNT)) &
		~NEED_RESCHED);
}

bool task_sees_preemption(const struct layout *layout, const struct kernel *kernel)
{
	return layout->variables[VARIABLE_PREEMPT_COUNT] != LAYOUT_UNKNOWN &&
	       symtab_find(kernel->symtab, "preempt_schedule");
}

/* getpid() starts by loading "current": mov %gs:offset, %reg, by offset or relative to RIP. */
static uint64_t decode_current(struct guest_memory *memory)
{
	const struct symtab *symtab = memory->kernel->symtab;
	uint64_t getpid =
		symtab_address(symtab, "__x64_sys_getpid") ?: symtab_address(symtab, "sys_getpid");
	uint8_t code[64];

	if (!getpid || !paging_read(&memory->paging, getpid + memory->slide, code, sizeof(code)))
		return LAYOUT_UNKNOWN;
	for (size_t at = 0; at < sizeof(code); at++) {
		struct insn insn = insn_decode(code + at, sizeof(code) - at);
		uint64_t address =
			getpid + memory->slide + at + insn.size + (uint64_t)insn.displacement;

		if (!insn.size || insn.opcode != OPCODE_LOAD || insn.prefixes != INSN_GS ||
		    !insn.is_wide)
			continue;
		if (insn.operand == INSN_ABSOLUTE)
			return (uint32_t)insn.displacement;
		return gva_is_kernel(address) ? address - memory->slide : address;
	}
	return LAYOUT_UNKNOWN;
}

static uint64_t find_in_task(struct guest_memory *memory, uint64_t task_gva, const void *value,
			     size_t size)
{
	for (uint64_t offset = 0; offset < MAX_TASK_SIZE; offset += 4)
		if (paging_holds(&memory->paging, task_gva + offset, value, size))
			return offset;
	return LAYOUT_UNKNOWN;
}

bool task_calibrate(struct guest_memory *memory, const struct percpu *percpu,
		    const struct regs *regs, const struct calibration_task *calibration_task,
		    struct layout *layout)
{
	const struct task *known = &calibration_task->task;
	const uint32_t ids[] = { known->tid, known->pid }; /* neighbours since Linux 2.4 */
	struct guest_memory trial = *memory;
	uint64_t task_gva;

	/*
	 * The task is recognized by its GS base. Its name would not do: a search that starts at the
	 * task before it in the slab finds that name too.
	 */
	if (!regs->user || regs->gs_base != calibration_task->gs_base)
		return false;
	*layout = *memory->layout;
	trial.layout = layout;
	if (!guest_has_variable(memory, VARIABLE_CURRENT))
		layout->variables[VARIABLE_CURRENT] = decode_current(memory);
	task_gva = task_current(&trial, percpu);
	if (!gva_is_kernel(task_gva))
		return false;
	layout->source = "agent";
	layout->fields[FIELD_TASK_COMM] =
		find_in_task(memory, task_gva, known->name, TASK_NAME_SIZE);
	layout->fields[FIELD_TASK_PID] = find_in_task(memory, task_gva, ids, sizeof(ids));
	if (layout->fields[FIELD_TASK_PID] != LAYOUT_UNKNOWN)
		layout->fields[FIELD_TASK_TGID] = layout->fields[FIELD_TASK_PID] + sizeof(ids[0]);
	return layout_has(layout, FIELD_TASK_PID, FIELD_TASK_COMM);
}
