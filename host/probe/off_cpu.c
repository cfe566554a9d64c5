#include "host/probe/off_cpu.h"

#include "guest-agent/protocol.h"

#define MAX_TASKS (1U << 20)
#define STACK_SIZE (16 * KIB) /* to which a stack is aligned too */
#define MAX_FRAME_SIZE 2048   /* of __schedule() */

struct off_cpu {
	struct sampler *sampler;
	const struct function *first_switch; /* the caller in a task that has never run; or NULL */
	const struct function *wakeup;
	const struct function *idle, *kernel_thread; /* at the bottom of their stacks */
	const struct filter *filter;
	GMutex lock;	      /* guards the rest */
	GHashTable *left_ns;  /* by the task's address */
	GHashTable *woken_ns; /* the same, doubled, and one more if it was idle */
	uint64_t started_ns;
	uint64_t *running;   /* each vCPU's task, as of its last switch */
	uint64_t *stacks;    /* and the bottom of its stack, or 0 */
	GHashTable *owners;  /* the task that left on each stack last */
	uint64_t frame_size; /* from SP to BP, at the last switch */
	struct regs lasting;
	bool has_lasting;
};

static const struct function *find_function(const struct kernel *kernel, const char *name)
{
	return symtab_function_at(kernel->symtab, symtab_address(kernel->symtab, name));
}

struct off_cpu *off_cpu_new(struct sampler *sampler, const struct filter *filter)
{
	struct off_cpu *off_cpu = g_new0(struct off_cpu, 1);
	const struct kernel *kernel = sampler->codemap.kernel;

	off_cpu->sampler = sampler;
	off_cpu->running = g_new0(uint64_t, sampler->vcpu_count);
	off_cpu->stacks = g_new0(uint64_t, sampler->vcpu_count);
	off_cpu->owners = g_hash_table_new(NULL, NULL);
	off_cpu->first_switch = find_function(kernel, "schedule_tail");
	off_cpu->wakeup = find_function(kernel, "try_to_wake_up");
	off_cpu->idle = find_function(kernel, "cpu_startup_entry");
	off_cpu->kernel_thread = find_function(kernel, "kthread");
	off_cpu->filter = filter;
	off_cpu->woken_ns = g_hash_table_new(NULL, NULL);
	off_cpu->left_ns = g_hash_table_new(NULL, NULL);
	return off_cpu;
}

void off_cpu_free(struct off_cpu *off_cpu)
{
	g_hash_table_unref(off_cpu->left_ns);
	g_hash_table_unref(off_cpu->woken_ns);
	g_hash_table_unref(off_cpu->owners);
	g_free(off_cpu->running);
	g_free(off_cpu->stacks);
	g_free(off_cpu);
}

void off_cpu_restart(struct off_cpu *off_cpu)
{
	LOCKED(&off_cpu->lock);

	g_hash_table_remove_all(off_cpu->woken_ns);
	g_hash_table_remove_all(off_cpu->left_ns);
	off_cpu->started_ns = sampler_now_ns(off_cpu->sampler);
}

void off_cpu_begin(struct off_cpu *off_cpu, struct guest_memory *memory, const struct regs *regs)
{
	const struct sampler *sampler = off_cpu->sampler;
	LOCKED(&off_cpu->lock);

	off_cpu->has_lasting = sleeper_find_kernel(memory, regs, &off_cpu->lasting);
	off_cpu->started_ns = sampler_now_ns(off_cpu->sampler);
	for (unsigned i = 0; i < sampler->vcpu_count; i++) {
		off_cpu->running[i] = task_current(memory, &sampler->vcpus[i]->percpu);
		off_cpu->stacks[i] = 0;
	}
}

static uint64_t time_of_leaving(const struct off_cpu *off_cpu, uint64_t task_gva)
{
	return GPOINTER_TO_SIZE(g_hash_table_lookup(off_cpu->left_ns, GSIZE_TO_POINTER(task_gva)));
}

enum part {
	PART_ASLEEP,
	PART_RUNNABLE,
	PART_COUNT
};

struct absence {
	uint64_t ns[PART_COUNT];
};

/* Up to now. Without a wakeup, all of it is @otherwise. */
static struct absence measure(const struct off_cpu *off_cpu, uint64_t task_gva, uint64_t now_ns,
			      enum part otherwise)
{
	uint64_t left_ns = time_of_leaving(off_cpu, task_gva) ?: off_cpu->started_ns;
	uint64_t woken = GPOINTER_TO_SIZE(
		g_hash_table_lookup(off_cpu->woken_ns, GSIZE_TO_POINTER(task_gva)));
	struct absence absence = { 0 };

	if (woken / 2 > left_ns) {
		absence.ns[PART_ASLEEP] = woken % 2 ? 0 : woken / 2 - left_ns;
		absence.ns[PART_RUNNABLE] = now_ns - MIN(now_ns, woken / 2);
	} else {
		absence.ns[otherwise] = now_ns - left_ns;
	}
	return absence;
}

/* Gives @vcpu the fields of that part, and returns whether it is to be a sample. */
static bool begin_part(const struct off_cpu *off_cpu, const struct absence *absence, enum part part,
		       struct sampler_vcpu *vcpu)
{
	vcpu->fields.size = 0;
	values_add(&vcpu->fields, (struct value){ ABSENCE_FIELD, VALUE_TEXT, 0,
						  part == PART_ASLEEP ? "asleep" : "runnable" });
	if (absence->ns[part] &&
	    (!off_cpu->filter || filter_passes(off_cpu->filter, values_bytes(&vcpu->fields))))
		return true;
	vcpu->fields.size = 0;
	return false;
}

/* In the middle of a switch, a vCPU's current task is not yet the one that it was last seen with.
 */
static GHashTable *find_running(const struct off_cpu *off_cpu, struct guest_memory *memory)
{
	const struct sampler *sampler = off_cpu->sampler;
	GHashTable *running = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < sampler->vcpu_count; i++) {
		g_hash_table_add(running, GSIZE_TO_POINTER(off_cpu->running[i]));
		g_hash_table_add(running, GSIZE_TO_POINTER(task_current(
						  memory, &sampler->vcpus[i]->percpu)));
	}
	return running;
}

/* A task that is just waking has overwritten the frame pointer that it saved. */
static void mend_frame_pointer(const struct off_cpu *off_cpu, uint64_t *gpr)
{
	if (gpr[GPR_BP] - gpr[GPR_SP] > MAX_FRAME_SIZE && off_cpu->frame_size &&
	    off_cpu->frame_size <= MAX_FRAME_SIZE)
		gpr[GPR_BP] = gpr[GPR_SP] + off_cpu->frame_size;
}

static bool is_ours(struct guest_memory *memory, uint64_t task_gva)
{
	struct task task;

	return task_read(memory, task_gva, &task) && (strcmp(task.name, TRACEPOINT_HOLDER) == 0 ||
						      strcmp(task.name, BACKLOG_THREAD) == 0);
}

static void take_sleepers(struct off_cpu *off_cpu, struct guest_memory *memory, uint64_t site_gva,
			  uint32_t events, uint64_t now_ns)
{
	g_autoptr(GHashTable) running = find_running(off_cpu, memory);
	struct sampler *sampler = off_cpu->sampler;
	g_autoptr(GArray) tasks = g_array_new(false, false, sizeof(uint64_t));

	if (!sleeper_list(memory, tasks))
		sampler_count_loss(off_cpu->sampler, 0, LOSS_PROBE, 1);
	for (guint i = 0; i < tasks->len; i++) {
		uint64_t task_gva = g_array_index(tasks, uint64_t, i);
		uint64_t left_ns = time_of_leaving(off_cpu, task_gva);
		struct sleeper sleeper;
		struct absence absence;

		if ((!left_ns && g_hash_table_contains(running, GSIZE_TO_POINTER(task_gva))) ||
		    !sleeper_read(memory, task_gva, &off_cpu->lasting, &sleeper) || sleeper.idle ||
		    is_ours(memory, task_gva))
			continue;
		sleeper.regs.ip = site_gva;
		mend_frame_pointer(off_cpu, sleeper.regs.gpr);
		absence = measure(off_cpu, task_gva, now_ns,
				  sleeper_state(memory, task_gva) ? PART_ASLEEP : PART_RUNNABLE);
		for (enum part part = 0; part < PART_COUNT; part++)
			if (begin_part(off_cpu, &absence, part,
				       sampler->vcpus[sampler->vcpu_count]))
				sampler_take_sleeper(sampler, task_gva, &sleeper,
						     (struct trigger){ events, absence.ns[part] });
	}
}

void off_cpu_cut(struct off_cpu *off_cpu, uint64_t site_gva, uint32_t events)
{
	struct sampler *sampler = off_cpu->sampler;
	/* A task that wakes meanwhile waits here too, so its stack holds still. */
	LOCKED(&off_cpu->lock);
	uint64_t now_ns = sampler_now_ns(off_cpu->sampler);
	struct sampler_vcpu *spare;
	struct guest_memory memory;

	if (!off_cpu->has_lasting ||
	    !(spare = sampler_enter(sampler, sampler->vcpu_count, &off_cpu->lasting)))
		return;
	memory = spare->memory; /* the spare one moves to each task's address space */
	take_sleepers(off_cpu, &memory, site_gva, events, now_ns);
	g_hash_table_remove_all(off_cpu->woken_ns);
	g_hash_table_remove_all(off_cpu->left_ns);
	off_cpu->started_ns = sampler_now_ns(off_cpu->sampler);
}

/* The task that arrives, or 0 if it has not been seen to leave. */
static uint64_t find_owner(struct off_cpu *off_cpu, unsigned vcpu, const struct regs *regs,
			   bool is_new)
{
	uint64_t left_stack = off_cpu->stacks[vcpu];
	void *stack = GSIZE_TO_POINTER(align_down(regs->gpr[GPR_SP], STACK_SIZE));

	if (left_stack && g_hash_table_size(off_cpu->owners) < MAX_TASKS)
		g_hash_table_insert(off_cpu->owners, GSIZE_TO_POINTER(left_stack),
				    GSIZE_TO_POINTER(regs->gpr[GPR_DI]));
	off_cpu->stacks[vcpu] = GPOINTER_TO_SIZE(stack);
	return is_new ? 0 : GPOINTER_TO_SIZE(g_hash_table_lookup(off_cpu->owners, stack));
}

/* Nothing for a new task, a CPU's idle task, or one of ours. */
static struct absence see_switch(struct off_cpu *off_cpu, unsigned index, const struct regs *regs)
{
	struct sampler_vcpu *vcpu = off_cpu->sampler->vcpus[index];
	struct guest_memory *memory = &vcpu->memory;
	uint64_t caller = paging_u64(&memory->paging, regs->gpr[GPR_SP]) - memory->slide;
	const struct function *first = off_cpu->first_switch;
	bool is_new = first && caller > first->address && caller <= first->end;
	LOCKED(&off_cpu->lock);
	bool knows_tasks = sampler_knows_tasks(off_cpu->sampler);
	uint64_t task_gva = knows_tasks ? task_current(memory, &vcpu->percpu) :
					  find_owner(off_cpu, index, regs, is_new);
	uint64_t now_ns = sampler_now_ns(off_cpu->sampler);
	struct absence absence =
		measure(off_cpu, task_gva, now_ns, task_gva ? PART_RUNNABLE : PART_ASLEEP);

	off_cpu->running[index] = task_gva;
	g_hash_table_remove(off_cpu->woken_ns, GSIZE_TO_POINTER(task_gva));
	g_hash_table_remove(off_cpu->left_ns, GSIZE_TO_POINTER(task_gva));
	if (g_hash_table_size(off_cpu->left_ns) < MAX_TASKS)
		g_hash_table_insert(off_cpu->left_ns, GSIZE_TO_POINTER(regs->gpr[GPR_DI]),
				    GSIZE_TO_POINTER(now_ns));
	if ((knows_tasks && !(uint32_t)guest_field(memory, task_gva, FIELD_TASK_PID)) || is_new ||
	    (knows_tasks && is_ours(memory, task_gva)))
		return (struct absence){ 0 };
	off_cpu->frame_size = regs->gpr[GPR_BP] - regs->gpr[GPR_SP];
	return absence;
}

/* The second argument has the states from which the task is to be woken. */
static void see_wakeup(struct off_cpu *off_cpu, struct guest_memory *memory,
		       const struct regs *regs)
{
	uint64_t task_gva = regs->gpr[GPR_DI];
	bool knows_state = layout_has(memory->layout, FIELD_TASK_STATE, FIELD_TASK_STATE);
	LOCKED(&off_cpu->lock);

	if ((!knows_state || (sleeper_state(memory, task_gva) & regs->gpr[GPR_SI])) &&
	    g_hash_table_size(off_cpu->woken_ns) < MAX_TASKS)
		g_hash_table_insert(off_cpu->woken_ns, GSIZE_TO_POINTER(task_gva),
				    GSIZE_TO_POINTER(2 * sampler_now_ns(off_cpu->sampler) +
						     sleeper_is_idle(memory, task_gva)));
}

bool off_cpu_is_wakeup(const struct off_cpu *off_cpu, const struct function *function)
{
	return function == off_cpu->wakeup;
}

static bool is_on_stack(const struct sampler_vcpu *vcpu, const struct function *function)
{
	for (unsigned i = 0; function && i < vcpu->stack.depth; i++)
		if (vcpu->stack.frames[i].address > function->address &&
		    vcpu->stack.frames[i].address <= function->end)
			return true;
	return false;
}

/* Without tasks, any sleep of a kernel thread is taken for a wait for work. */
static void take_unless_idle(const struct off_cpu *off_cpu, unsigned index, enum part part,
			     const struct regs *regs, struct trigger trigger)
{
	struct sampler_vcpu *vcpu = off_cpu->sampler->vcpus[index];
	struct sample_record record;
	unsigned depth = sampler_describe(off_cpu->sampler, index, regs, false, &record);

	if (is_on_stack(vcpu, off_cpu->idle) ||
	    (part == PART_ASLEEP && is_on_stack(vcpu, off_cpu->kernel_thread)))
		vcpu->fields.size = 0;
	else
		sampler_push(off_cpu->sampler, index, &record, depth, trigger);
}

void off_cpu_hit(struct off_cpu *off_cpu, unsigned index, const struct function *function,
		 const struct regs *regs, uint32_t events)
{
	struct sampler_vcpu *vcpu = off_cpu->sampler->vcpus[index];
	struct absence absence;

	if (off_cpu_is_wakeup(off_cpu, function))
		return see_wakeup(off_cpu, &vcpu->memory, regs);
	absence = see_switch(off_cpu, index, regs);
	for (enum part part = 0; part < PART_COUNT; part++) {
		const struct trigger trigger = { events, absence.ns[part] };

		if (!begin_part(off_cpu, &absence, part, vcpu))
			continue;
		if (sampler_knows_tasks(off_cpu->sampler))
			sampler_take_exact(off_cpu->sampler, index, regs, trigger);
		else
			take_unless_idle(off_cpu, index, part, regs, trigger);
	}
}
