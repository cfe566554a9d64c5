#include "host/probe/absence.h"

#include "guest-agent/protocol.h"

#define MAX_TASKS (1U << 20)
#define STACK_SIZE (16 * KIB) /* to which a stack is aligned too */
#define MAX_FRAME_SIZE 2048   /* of __schedule() */

struct absences {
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

struct absences *absences_new(struct sampler *sampler, const struct filter *filter)
{
	struct absences *absences = g_new0(struct absences, 1);
	const struct kernel *kernel = sampler->codemap.kernel;

	absences->sampler = sampler;
	absences->running = g_new0(uint64_t, sampler->vcpu_count);
	absences->stacks = g_new0(uint64_t, sampler->vcpu_count);
	absences->owners = g_hash_table_new(NULL, NULL);
	absences->first_switch = find_function(kernel, "schedule_tail");
	absences->wakeup = find_function(kernel, "try_to_wake_up");
	absences->idle = find_function(kernel, "cpu_startup_entry");
	absences->kernel_thread = find_function(kernel, "kthread");
	absences->filter = filter;
	absences->woken_ns = g_hash_table_new(NULL, NULL);
	absences->left_ns = g_hash_table_new(NULL, NULL);
	return absences;
}

void absences_free(struct absences *absences)
{
	g_hash_table_unref(absences->left_ns);
	g_hash_table_unref(absences->woken_ns);
	g_hash_table_unref(absences->owners);
	g_free(absences->running);
	g_free(absences->stacks);
	g_free(absences);
}

void absences_restart(struct absences *absences)
{
	LOCKED(&absences->lock);

	g_hash_table_remove_all(absences->woken_ns);
	g_hash_table_remove_all(absences->left_ns);
	absences->started_ns = sampler_now_ns(absences->sampler);
}

void absences_begin(struct absences *absences, struct guest *guest, const struct regs *regs)
{
	const struct sampler *sampler = absences->sampler;
	LOCKED(&absences->lock);

	absences->has_lasting = sleeper_find_kernel(guest, regs, &absences->lasting);
	absences->started_ns = sampler_now_ns(absences->sampler);
	for (unsigned i = 0; i < sampler->vcpu_count; i++) {
		absences->running[i] = task_current(guest, &sampler->vcpus[i]->percpu);
		absences->stacks[i] = 0;
	}
}

static uint64_t time_of_leaving(const struct absences *absences, uint64_t task_gva)
{
	return GPOINTER_TO_SIZE(g_hash_table_lookup(absences->left_ns, GSIZE_TO_POINTER(task_gva)));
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
static struct absence measure(const struct absences *absences, uint64_t task_gva, uint64_t now_ns,
			      enum part otherwise)
{
	uint64_t left_ns = time_of_leaving(absences, task_gva) ?: absences->started_ns;
	uint64_t woken = GPOINTER_TO_SIZE(
		g_hash_table_lookup(absences->woken_ns, GSIZE_TO_POINTER(task_gva)));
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
static bool begin_part(const struct absences *absences, const struct absence *absence,
		       enum part part, struct sampler_vcpu *vcpu)
{
	vcpu->fields.size = 0;
	values_add(&vcpu->fields, (struct value){ ABSENCE_FIELD, VALUE_TEXT, 0,
						  part == PART_ASLEEP ? "asleep" : "runnable" });
	if (absence->ns[part] &&
	    (!absences->filter || filter_passes(absences->filter, values_bytes(&vcpu->fields))))
		return true;
	vcpu->fields.size = 0;
	return false;
}

/* In the middle of a switch, a vCPU's current task is not yet the one that it was last seen with.
 */
static GHashTable *find_running(const struct absences *absences, struct guest *guest)
{
	const struct sampler *sampler = absences->sampler;
	GHashTable *running = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < sampler->vcpu_count; i++) {
		g_hash_table_add(running, GSIZE_TO_POINTER(absences->running[i]));
		g_hash_table_add(running,
				 GSIZE_TO_POINTER(task_current(guest, &sampler->vcpus[i]->percpu)));
	}
	return running;
}

/* A task that is just waking has overwritten the frame pointer that it saved. */
static void mend_frame_pointer(const struct absences *absences, uint64_t *gpr)
{
	if (gpr[GPR_BP] - gpr[GPR_SP] > MAX_FRAME_SIZE && absences->frame_size &&
	    absences->frame_size <= MAX_FRAME_SIZE)
		gpr[GPR_BP] = gpr[GPR_SP] + absences->frame_size;
}

static bool is_ours(struct guest *guest, uint64_t task_gva)
{
	struct task task;

	return task_read(guest, task_gva, &task) && (strcmp(task.name, TRACEPOINT_HOLDER) == 0 ||
						     strcmp(task.name, BACKLOG_THREAD) == 0);
}

static void take_sleepers(struct absences *absences, struct guest *guest, uint64_t site_gva,
			  uint32_t events, uint64_t now_ns)
{
	g_autoptr(GHashTable) running = find_running(absences, guest);
	struct sampler *sampler = absences->sampler;
	g_autoptr(GArray) tasks = g_array_new(false, false, sizeof(uint64_t));

	if (!sleeper_list(guest, tasks))
		sampler_count_loss(absences->sampler, 0, LOSS_PROBE, 1);
	for (guint i = 0; i < tasks->len; i++) {
		uint64_t task_gva = g_array_index(tasks, uint64_t, i);
		uint64_t left_ns = time_of_leaving(absences, task_gva);
		struct sleeper sleeper;
		struct absence absence;

		if ((!left_ns && g_hash_table_contains(running, GSIZE_TO_POINTER(task_gva))) ||
		    !sleeper_read(guest, task_gva, &absences->lasting, &sleeper) || sleeper.idle ||
		    is_ours(guest, task_gva))
			continue;
		sleeper.regs.ip = site_gva;
		mend_frame_pointer(absences, sleeper.regs.gpr);
		absence = measure(absences, task_gva, now_ns,
				  sleeper_state(guest, task_gva) ? PART_ASLEEP : PART_RUNNABLE);
		for (enum part part = 0; part < PART_COUNT; part++)
			if (begin_part(absences, &absence, part,
				       sampler->vcpus[sampler->vcpu_count]))
				sampler_take_sleeper(sampler, task_gva, &sleeper,
						     (struct trigger){ events, absence.ns[part] });
	}
}

void absences_cut(struct absences *absences, uint64_t site_gva, uint32_t events)
{
	struct sampler *sampler = absences->sampler;
	/* A task that wakes meanwhile waits here too, so its stack holds still. */
	LOCKED(&absences->lock);
	uint64_t now_ns = sampler_now_ns(absences->sampler);
	struct sampler_vcpu *spare;
	struct guest guest;

	if (!absences->has_lasting ||
	    !(spare = sampler_enter(sampler, sampler->vcpu_count, &absences->lasting)))
		return;
	guest = spare->guest; /* the spare one moves to each task's address space */
	take_sleepers(absences, &guest, site_gva, events, now_ns);
	g_hash_table_remove_all(absences->woken_ns);
	g_hash_table_remove_all(absences->left_ns);
	absences->started_ns = sampler_now_ns(absences->sampler);
}

/* The task that arrives, or 0 if it has not been seen to leave. */
static uint64_t find_owner(struct absences *absences, unsigned vcpu, const struct regs *regs,
			   bool is_new)
{
	uint64_t left_stack = absences->stacks[vcpu];
	void *stack = GSIZE_TO_POINTER(align_down(regs->gpr[GPR_SP], STACK_SIZE));

	if (left_stack && g_hash_table_size(absences->owners) < MAX_TASKS)
		g_hash_table_insert(absences->owners, GSIZE_TO_POINTER(left_stack),
				    GSIZE_TO_POINTER(regs->gpr[GPR_DI]));
	absences->stacks[vcpu] = GPOINTER_TO_SIZE(stack);
	return is_new ? 0 : GPOINTER_TO_SIZE(g_hash_table_lookup(absences->owners, stack));
}

/* Nothing for a new task, a CPU's idle task, or one of ours. */
static struct absence see_switch(struct absences *absences, unsigned index, const struct regs *regs)
{
	struct sampler_vcpu *vcpu = absences->sampler->vcpus[index];
	struct guest *guest = &vcpu->guest;
	uint64_t caller = paging_u64(&guest->paging, regs->gpr[GPR_SP]) - guest->slide;
	const struct function *first = absences->first_switch;
	bool is_new = first && caller > first->address && caller <= first->end;
	LOCKED(&absences->lock);
	bool knows_tasks = sampler_knows_tasks(absences->sampler);
	uint64_t task_gva = knows_tasks ? task_current(guest, &vcpu->percpu) :
					  find_owner(absences, index, regs, is_new);
	uint64_t now_ns = sampler_now_ns(absences->sampler);
	struct absence absence =
		measure(absences, task_gva, now_ns, task_gva ? PART_RUNNABLE : PART_ASLEEP);

	absences->running[index] = task_gva;
	g_hash_table_remove(absences->woken_ns, GSIZE_TO_POINTER(task_gva));
	g_hash_table_remove(absences->left_ns, GSIZE_TO_POINTER(task_gva));
	if (g_hash_table_size(absences->left_ns) < MAX_TASKS)
		g_hash_table_insert(absences->left_ns, GSIZE_TO_POINTER(regs->gpr[GPR_DI]),
				    GSIZE_TO_POINTER(now_ns));
	if ((knows_tasks && !(uint32_t)guest_field(guest, task_gva, FIELD_TASK_PID)) || is_new ||
	    (knows_tasks && is_ours(guest, task_gva)))
		return (struct absence){ 0 };
	absences->frame_size = regs->gpr[GPR_BP] - regs->gpr[GPR_SP];
	return absence;
}

/* The second argument has the states from which the task is to be woken. */
static void see_wakeup(struct absences *absences, struct guest *guest, const struct regs *regs)
{
	uint64_t task_gva = regs->gpr[GPR_DI];
	bool knows_state = layout_has(guest->layout, FIELD_TASK_STATE, FIELD_TASK_STATE);
	LOCKED(&absences->lock);

	if ((!knows_state || (sleeper_state(guest, task_gva) & regs->gpr[GPR_SI])) &&
	    g_hash_table_size(absences->woken_ns) < MAX_TASKS)
		g_hash_table_insert(absences->woken_ns, GSIZE_TO_POINTER(task_gva),
				    GSIZE_TO_POINTER(2 * sampler_now_ns(absences->sampler) +
						     sleeper_is_idle(guest, task_gva)));
}

bool absences_is_wakeup(const struct absences *absences, const struct function *function)
{
	return function == absences->wakeup;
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
static void take_unless_idle(const struct absences *absences, unsigned index, enum part part,
			     const struct regs *regs, struct trigger trigger)
{
	struct sampler_vcpu *vcpu = absences->sampler->vcpus[index];
	struct sample_record record;
	unsigned depth = sampler_describe(absences->sampler, index, regs, false, &record);

	if (is_on_stack(vcpu, absences->idle) ||
	    (part == PART_ASLEEP && is_on_stack(vcpu, absences->kernel_thread)))
		vcpu->fields.size = 0;
	else
		sampler_push(absences->sampler, index, &record, depth, trigger);
}

void absences_hit(struct absences *absences, unsigned index, const struct function *function,
		  const struct regs *regs, uint32_t events)
{
	struct sampler_vcpu *vcpu = absences->sampler->vcpus[index];
	struct absence absence;

	if (absences_is_wakeup(absences, function))
		return see_wakeup(absences, &vcpu->guest, regs);
	absence = see_switch(absences, index, regs);
	for (enum part part = 0; part < PART_COUNT; part++) {
		const struct trigger trigger = { events, absence.ns[part] };

		if (!begin_part(absences, &absence, part, vcpu))
			continue;
		if (sampler_knows_tasks(absences->sampler))
			sampler_take_exact(absences->sampler, index, regs, trigger);
		else
			take_unless_idle(absences, index, part, regs, trigger);
	}
}
