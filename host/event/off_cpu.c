/*
 * The time that tasks spend without a CPU. A task enters finish_task_switch() as it gets a CPU
 * back, still on the stack on which it left, and with the task that has just left as the argument.
 * A second probe, at try_to_wake_up(), tells where its sleep ends and its wait for a CPU begins.
 *
 * In a kernel without type data, a task is told by its stack, and so are the idle task and the
 * kernel's threads.
 */
#include "base/text.h"
#include "guest-agent/protocol.h"
#include "host/event/classes.h"
#include "symbols/linux/sleeper.h"

#define STATE_FIELD "state"
#define MAX_TASKS (1U << 20)
#define STACK_SIZE (16 * KIB) /* to which a stack is aligned too */
#define MAX_FRAME_SIZE 2048   /* of __schedule() */

/* What has been seen of a task since it last had a CPU. A time is 0 if it was not seen. */
struct away {
	struct guest_time left, woken;
	bool was_idle; /* its sleep was a kernel thread's wait for work */
};

/* The event's lock guards all that changes. */
struct off_cpu {
	const struct function *first_switch; /* the caller in a task that has never run; or NULL */
	const struct function *wakeup;
	const struct function *idle, *kernel_thread; /* at the bottom of their stacks */
	const struct site *switch_site;		     /* or NULL */
	GHashTable *away;			     /* by the task's address */
	struct guest_time start;		     /* for a task that left before it */
	GHashTable *owners;			     /* the task that left on each stack last */
	uint64_t frame_size;			     /* from SP to BP, at the last switch */
	struct regs kernel_regs; /* they map the kernel for as long as it runs */
	bool has_kernel_regs;
	struct last_switch {
		uint64_t task_gva;  /* that got the CPU */
		uint64_t stack_gva; /* the bottom of that task's stack, or 0 */
	} vcpus[];
};

enum part {
	PART_ASLEEP,
	PART_RUNNABLE,
	PART_COUNT
};

struct interval {
	uint64_t ns[PART_COUNT];
};

static const struct function *find_function(const struct kernel *kernel, const char *name)
{
	return symtab_function_at(kernel->symtab, symtab_address(kernel->symtab, name));
}

static void open_event(struct probe_event *event)
{
	const struct sampler_config *config = sampler_config(event->sampler);
	struct off_cpu *off_cpu = event->state;

	off_cpu->first_switch = find_function(config->kernel, "schedule_tail");
	off_cpu->wakeup = find_function(config->kernel, "try_to_wake_up");
	off_cpu->idle = find_function(config->kernel, "cpu_startup_entry");
	off_cpu->kernel_thread = find_function(config->kernel, "kthread");
	off_cpu->away = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	off_cpu->owners = g_hash_table_new(NULL, NULL);
}

static void close_event(struct probe_event *event)
{
	struct off_cpu *off_cpu = event->state;

	g_hash_table_unref(off_cpu->away);
	g_hash_table_unref(off_cpu->owners);
}

/* Tasks that are away count as having left now. */
static void start_anew(struct probe_event *event)
{
	struct off_cpu *off_cpu = event->state;

	g_hash_table_remove_all(off_cpu->away);
	off_cpu->start = sampler_now(event->sampler);
}

static void reset(struct probe_event *event)
{
	LOCKED(&event->lock);

	start_anew(event);
}

static uint64_t task_on(struct sampler_vcpu *reader, unsigned index)
{
	return task_current(&reader->memory, &sampler_vcpu(reader->sampler, index)->percpu);
}

static void placed(struct probe_event *event, struct sampler_vcpu *vcpu)
{
	const GPtrArray *sites = event->sites->all;
	struct off_cpu *off_cpu = event->state;
	LOCKED(&event->lock);

	off_cpu->has_kernel_regs =
		sleeper_find_kernel(&vcpu->memory, vcpu->regs, &off_cpu->kernel_regs);
	off_cpu->start = sampler_now(event->sampler);
	for (unsigned i = 0; i < sampler_config(event->sampler)->vcpus; i++) {
		off_cpu->vcpus[i].task_gva = task_on(vcpu, i);
		off_cpu->vcpus[i].stack_gva = 0;
	}
	for (guint i = 0; !off_cpu->switch_site && i < sites->len; i++) {
		const struct site *site = sites->pdata[i];

		if ((site->events >> event->number & 1) && !site->unsupported &&
		    site->function != off_cpu->wakeup)
			off_cpu->switch_site = site;
	}
}

static struct away away_of(const struct off_cpu *off_cpu, uint64_t task_gva)
{
	const struct away *away = g_hash_table_lookup(off_cpu->away, GSIZE_TO_POINTER(task_gva));

	return away ? *away : (struct away){ 0 };
}

static void set_away(struct off_cpu *off_cpu, uint64_t task_gva, struct away away)
{
	if (g_hash_table_size(off_cpu->away) < MAX_TASKS)
		g_hash_table_insert(off_cpu->away, GSIZE_TO_POINTER(task_gva),
				    g_memdup2(&away, sizeof(away)));
}

/* Up to @now. Without a wakeup, all of it is @otherwise. */
static struct interval measure(const struct off_cpu *off_cpu, uint64_t task_gva,
			       struct guest_time now, enum part otherwise)
{
	struct away away = away_of(off_cpu, task_gva);
	struct guest_time left = away.left.ns ? away.left : off_cpu->start;
	struct interval interval = { 0 };

	if (guest_time_between(left, away.woken)) {
		interval.ns[PART_ASLEEP] = away.was_idle ? 0 : guest_time_between(left, away.woken);
		interval.ns[PART_RUNNABLE] = guest_time_between(away.woken, now);
	} else {
		interval.ns[otherwise] = guest_time_between(left, now);
	}
	return interval;
}

static void begin_sample(struct sample *sample, enum part part)
{
	sample_init(sample, SAMPLE_KERNEL);
	values_add(&sample->fields, (struct value){ STATE_FIELD, VALUE_TEXT, 0,
						    part == PART_ASLEEP ? "asleep" : "runnable" });
}

/* In the middle of a switch, a vCPU's current task is not the one of its last hit. Both count. */
static GHashTable *find_running(const struct off_cpu *off_cpu, struct sampler_vcpu *reader)
{
	GHashTable *running = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < sampler_config(reader->sampler)->vcpus; i++) {
		g_hash_table_add(running, GSIZE_TO_POINTER(off_cpu->vcpus[i].task_gva));
		g_hash_table_add(running, GSIZE_TO_POINTER(task_on(reader, i)));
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

	return task_read(memory, task_gva, &task) &&
	       (strcmp(task.name, TRACEPOINT_TASK_NAME) == 0 ||
		strcmp(task.name, BACKLOG_THREAD) == 0);
}

/* As if the task had come back to the probe, and left again. */
static void emit_sleeper(struct probe_event *event, uint64_t task_gva,
			 const struct sleeper *sleeper, struct interval interval)
{
	const struct off_cpu *off_cpu = event->state;
	const struct site *site = off_cpu->switch_site;
	struct sampler_vcpu *spare = sampler_spare_vcpu(event->sampler);
	struct vcpu_stop stop = { spare->index, .regs = sleeper->regs };
	struct sample sample;

	stop.regs.ip = site->function->address + site->code->region.bias;
	mend_frame_pointer(off_cpu, stop.regs.gpr);
	if (!sampler_enter(event->sampler, &stop)->has_kernel)
		return sampler_count_loss(spare, LOSS_PROBE, 1);
	for (enum part part = 0; part < PART_COUNT; part++) {
		begin_sample(&sample, part);
		sample.row.vcpu =
			(uint16_t)MIN(sleeper->cpu, sampler_config(event->sampler)->vcpus - 1);
		if (interval.ns[part])
			sample_emit(&sample, spare, &(struct capture){ .task_gva = task_gva },
				    1U << event->number, interval.ns[part]);
	}
}

static void emit_sleepers(struct probe_event *event, struct sampler_vcpu *spare)
{
	const struct off_cpu *off_cpu = event->state;
	struct guest_time now = sampler_now(event->sampler);
	g_autoptr(GHashTable) running = find_running(off_cpu, spare);
	g_autoptr(GArray) tasks = g_array_new(false, false, sizeof(uint64_t));
	struct guest_memory memory = spare->memory; /* the spare one moves to each task's memory */
	struct sleeper sleeper;

	if (!sleeper_list(&memory, tasks))
		sampler_count_loss(spare, LOSS_PROBE, 1);
	for (guint i = 0; i < tasks->len; i++) {
		uint64_t task_gva = g_array_index(tasks, uint64_t, i);
		enum part part = sleeper_state(&memory, task_gva) ? PART_ASLEEP : PART_RUNNABLE;

		if ((away_of(off_cpu, task_gva).left.ns ||
		     !g_hash_table_contains(running, GSIZE_TO_POINTER(task_gva))) &&
		    sleeper_read(&memory, task_gva, &off_cpu->kernel_regs, &sleeper) &&
		    !sleeper.idle && !is_ours(&memory, task_gva))
			emit_sleeper(event, task_gva, &sleeper,
				     measure(off_cpu, task_gva, now, part));
	}
}

/* The guest may be running. A task that wakes meanwhile waits for the lock, so its stack stays. */
static void cut(struct probe_event *event)
{
	LOCKED(&event->lock);
	const struct off_cpu *off_cpu = event->state;
	struct sampler_vcpu *spare = sampler_spare_vcpu(event->sampler);
	const struct vcpu_stop stop = { spare->index, .regs = off_cpu->kernel_regs };

	if (!off_cpu->switch_site || off_cpu->switch_site->unsupported ||
	    !off_cpu->has_kernel_regs || !sampler_enter(event->sampler, &stop)->has_kernel)
		return;
	emit_sleepers(event, spare);
	start_anew(event);
}

/* Without type data: the task that arrives, or 0 if it has not been seen to leave. */
static uint64_t find_by_stack(struct off_cpu *off_cpu, const struct sampler_vcpu *vcpu, bool is_new)
{
	uint64_t *stack_gva = &off_cpu->vcpus[vcpu->index].stack_gva;

	if (*stack_gva && g_hash_table_size(off_cpu->owners) < MAX_TASKS)
		g_hash_table_insert(off_cpu->owners, GSIZE_TO_POINTER(*stack_gva),
				    GSIZE_TO_POINTER(vcpu->regs->gpr[GPR_DI]));
	*stack_gva = align_down(vcpu->regs->gpr[GPR_SP], STACK_SIZE);
	return is_new ? 0 :
			GPOINTER_TO_SIZE(
				g_hash_table_lookup(off_cpu->owners, GSIZE_TO_POINTER(*stack_gva)));
}

/* Nothing for a new task, a CPU's idle task, or one of ours. */
static struct interval see_switch(struct probe_event *event, struct sampler_vcpu *vcpu,
				  bool knows_tasks)
{
	struct off_cpu *off_cpu = event->state;
	struct guest_memory *memory = &vcpu->memory;
	const uint64_t *gpr = vcpu->regs->gpr;
	uint64_t caller = paging_u64(&memory->paging, gpr[GPR_SP]) - memory->slide;
	const struct function *first = off_cpu->first_switch;
	bool is_new = first && caller > first->address && caller <= first->end;
	LOCKED(&event->lock);
	uint64_t task_gva =
		knows_tasks ? sampler_current_task(vcpu) : find_by_stack(off_cpu, vcpu, is_new);
	struct guest_time now = sampler_now(event->sampler);
	struct interval interval =
		measure(off_cpu, task_gva, now, task_gva ? PART_RUNNABLE : PART_ASLEEP);

	off_cpu->vcpus[vcpu->index].task_gva = task_gva;
	g_hash_table_remove(off_cpu->away, GSIZE_TO_POINTER(task_gva));
	set_away(off_cpu, gpr[GPR_DI], (struct away){ .left = now });
	if (is_new || (knows_tasks && (!(uint32_t)guest_field(memory, task_gva, FIELD_TASK_PID) ||
				       is_ours(memory, task_gva))))
		return (struct interval){ 0 };
	off_cpu->frame_size = gpr[GPR_BP] - gpr[GPR_SP];
	return interval;
}

/* The arguments are the task, and the states from which it is to be woken. */
static void see_wakeup(struct probe_event *event, struct sampler_vcpu *vcpu)
{
	struct guest_memory *memory = &vcpu->memory;
	uint64_t task_gva = vcpu->regs->gpr[GPR_DI];
	bool knows_state = layout_has(memory->layout, FIELD_TASK_STATE, FIELD_TASK_STATE);
	LOCKED(&event->lock);

	if (!knows_state || (sleeper_state(memory, task_gva) & vcpu->regs->gpr[GPR_SI]))
		set_away(event->state, task_gva,
			 (struct away){ away_of(event->state, task_gva).left,
					sampler_now(event->sampler),
					sleeper_is_idle(memory, task_gva) });
}

static bool is_on_stack(const struct unwind_stack *stack, const struct function *function)
{
	for (unsigned i = 0; function && i < stack->depth; i++)
		if (stack->frames[i].address > function->address &&
		    stack->frames[i].address <= function->end)
			return true;
	return false;
}

/* Without type data, any sleep of a kernel thread is taken for a wait for work. */
static bool looks_idle(const struct off_cpu *off_cpu, const struct sample *sample, enum part part)
{
	return is_on_stack(&sample->stack, off_cpu->idle) ||
	       (part == PART_ASLEEP && is_on_stack(&sample->stack, off_cpu->kernel_thread));
}

static void hit(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site)
{
	const struct off_cpu *off_cpu = event->state;
	bool knows_tasks = sampler_knows_tasks(event->sampler);
	const struct capture stack = { .extent = CAPTURE_STACK };
	struct interval interval;
	struct sample sample;

	if (site->function == off_cpu->wakeup)
		return see_wakeup(event, vcpu);
	interval = see_switch(event, vcpu, knows_tasks);
	for (enum part part = 0; part < PART_COUNT; part++) {
		if (!interval.ns[part])
			continue;
		begin_sample(&sample, part);
		if (!knows_tasks)
			sample_capture(&sample, vcpu, &stack);
		if (knows_tasks || !looks_idle(off_cpu, &sample, part))
			sample_emit(&sample, vcpu, knows_tasks ? &stack : NULL, 1U << event->number,
				    interval.ns[part]);
	}
}

static void describe(const struct probe_event *event, GPtrArray *notes)
{
	if (!sleeper_is_supported(sampler_layout(event->sampler)))
		text_add(notes, "waits that had not ended are left out, as this kernel's list of "
				"tasks is not found\nThat needs BTF and CONFIG_KALLSYMS_ALL, or "
				"--vmlinux with debug data.");
}

const struct event_class off_cpu_class = {
	EVENT_OFF_CPU, "time that tasks spend without a CPU", "ns", .every_hit = true,
	PROBED(TRAIT_WAITS, .functions = NAMES(SWITCH_SITE, "vmlinux:try_to_wake_up"),
	       .state_size = sizeof(struct off_cpu),
	       .state_size_per_vcpu = sizeof(struct last_switch), .open = open_event,
	       .close = close_event, .start = reset, .placed = placed, .hit = hit, .cut = cut,
	       .reset = reset, .fields = NAMES(STATE_FIELD), .describe = describe)
};
