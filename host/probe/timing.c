#include "host/probe/timing.h"

#include "base/clock.h"
#include "symbols/linux/sleeper.h"

#define MAX_DEPTH 256
#define MAX_THREADS (1U << 16)
#define MAX_ARGUMENT_BYTES 512
#define MAX_ARGUMENT_TEXT 48
#define TASK_DEAD 0x80 /* include/linux/sched.h, since 4.14 */

/* Arguments differ from call to call, so only the slowest of each series of calls keep theirs. */
#define CALLS_PER_SERIES 65536

struct call {
	const struct site *site;
	uint32_t events;
	uint32_t graph_depth; /* from 1; 0 outside a graph */
	uint64_t sp_gva;      /* after the return */
	uint64_t return_gva;
	uint64_t start_ns, start_off_ns; /* by its thread's clocks */
	uint64_t nested_ns[2]; /* in the timed calls below it, and in those of the graph */
	uint16_t vcpu;
	uint16_t arguments_size;
	uint8_t arguments[MAX_ARGUMENT_BYTES];
};

struct thread {
	uint64_t task_gva;
	struct task task;
	uint64_t clock_ns; /* stands still while a hit holds it */
	uint64_t off_ns;
	uint64_t left_ns; /* when it lost its CPU; 0 while it has one */
	GArray *calls;	  /* the innermost last */
};

struct slowest {
	uint64_t calls;
	uint64_t ns[DURATION_SLOWEST]; /* in no order */
};

struct timing_vcpu {
	uint64_t task_gva;
	struct hit_time last;
};

struct timing {
	const struct event_plan *plan;
	struct sampler *sampler;
	const struct filter *filter; /* or NULL */
	const struct site_ops *ops;
	void *context;
	uint32_t events, timed_events, graph_events;

	GMutex lock; /* guards the rest */
	bool on;
	GHashTable *threads; /* by the task's address */
	GHashTable *slowest; /* by site */
	uint64_t seen[FORMAT_MAX_EVENTS];
	uint64_t latest_ns;
	struct timing_vcpu vcpus[];
};

static void free_thread(void *thread)
{
	g_array_unref(((struct thread *)thread)->calls);
	g_free(thread);
}

struct timing *timing_new(const struct event_plan *plan, struct sampler *sampler,
			  const struct filter *filter)
{
	struct timing *timing;

	if (!event_plan_with(plan, TRAIT_RETURNS))
		return NULL;
	timing = g_malloc0(sizeof(*timing) + sampler->vcpu_count * sizeof(timing->vcpus[0]));
	timing->plan = plan;
	timing->sampler = sampler;
	timing->filter = filter;
	timing->events = event_plan_with(plan, TRAIT_RETURNS);
	timing->timed_events = event_plan_with(plan, TRAIT_DURATIONS);
	timing->graph_events = event_plan_with(plan, TRAIT_GRAPH);
	timing->threads = g_hash_table_new_full(NULL, NULL, NULL, free_thread);
	timing->slowest = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return timing;
}

void timing_free(struct timing *timing)
{
	if (!timing)
		return;
	g_hash_table_unref(timing->threads);
	g_hash_table_unref(timing->slowest);
	g_free(timing);
}

void timing_set_ops(struct timing *timing, const struct site_ops *ops, void *context)
{
	timing->ops = ops;
	timing->context = context;
}

static struct call *innermost(const struct thread *thread)
{
	return thread && thread->calls->len ?
		       &g_array_index(thread->calls, struct call, thread->calls->len - 1) :
		       NULL;
}

static uint32_t graph_depth(const struct thread *thread)
{
	return innermost(thread) ? innermost(thread)->graph_depth : 0;
}

static void pop(struct timing *timing, struct thread *thread)
{
	const struct call *call = innermost(thread);

	if (timing->ops && timing->ops->await)
		timing->ops->await(timing->context, call->return_gva, call->sp_gva, -1);
	g_array_set_size(thread->calls, thread->calls->len - 1);
}

static struct frame frame_of(const struct site *site)
{
	return (struct frame){ site->function->address, site->code->region.object, 0 };
}

static bool is_among_slowest(struct timing *timing, const struct site *site, uint64_t ns)
{
	struct slowest *slowest = g_hash_table_lookup(timing->slowest, site);
	uint64_t *least;

	if (!slowest)
		g_hash_table_insert(timing->slowest, (void *)site,
				    slowest = g_new0(struct slowest, 1));
	if (++slowest->calls == CALLS_PER_SERIES)
		*slowest = (struct slowest){ 0 };
	least = slowest->ns;
	for (size_t i = 1; i < DURATION_SLOWEST; i++)
		least = slowest->ns[i] < *least ? &slowest->ns[i] : least;
	if (ns <= *least)
		return false;
	*least = ns;
	return true;
}

static bool passes(const struct timing *timing, struct bytes fields)
{
	return !timing->filter || filter_passes(timing->filter, fields);
}

/* Adds the fields of one event. Returns the weight of its sample, or 0 for no sample. */
static uint64_t weigh(struct timing *timing, const struct thread *thread, unsigned event,
		      const struct regs *regs, struct sampler_vcpu *vcpu)
{
	const struct call *call = innermost(thread);
	uint64_t ns = thread->clock_ns - call->start_ns;
	uint64_t off_ns = thread->off_ns - call->start_off_ns;
	uint64_t period = timing->plan->events[event].period;

	if (!(timing->timed_events >> event & 1)) {
		if (!regs)
			return 0;
		signature_read_result(call->site->signature, &vcpu->memory, regs, &vcpu->fields);
		if (passes(timing, values_bytes(&vcpu->fields)) &&
		    !(++timing->seen[event] % period))
			return period;
		vcpu->fields.size = 0;
		return 0;
	}
	if (timing->graph_events >> event & 1) {
		values_add(&vcpu->fields, (struct value){ FIELD_GRAPH_DEPTH, VALUE_UNSIGNED,
							  call->graph_depth, NULL });
		return ns;
	}
	if (is_among_slowest(timing, call->site, ns))
		memcpy(vcpu->fields.data, call->arguments,
		       vcpu->fields.size = call->arguments_size);
	if (off_ns)
		values_add(&vcpu->fields, (struct value){ FIELD_OFF_CPU, VALUE_UNSIGNED,
							  (1000 * off_ns + ns / 2) / ns, NULL });
	return ns;
}

/* Gives @ns of the innermost call to the next one with @event. Returns what it has been given. */
static uint64_t pass_time_up(const struct timing *timing, struct thread *thread, unsigned event,
			     uint64_t ns)
{
	unsigned kind = timing->graph_events >> event & 1;

	if (!(timing->timed_events >> event & 1))
		return 0;
	for (guint i = thread->calls->len - 1; i--;) {
		struct call *outer = &g_array_index(thread->calls, struct call, i);

		if (outer->events >> event & 1) {
			outer->nested_ns[kind] += ns;
			break;
		}
	}
	return innermost(thread)->nested_ns[kind];
}

/* Without @regs the call is unfinished. */
static void end_call(struct timing *timing, struct thread *thread, unsigned index,
		     const struct regs *regs, struct sample_record record, unsigned depth)
{
	struct sampler_vcpu *vcpu = timing->sampler->vcpus[index];
	const struct call *call = innermost(thread);

	/* In the model a short call can take no time. The least that it gets is its callers' too.
	 */
	thread->clock_ns = MAX(thread->clock_ns, call->start_ns + 1);
	vcpu->stack.frames[0] = frame_of(call->site);
	for (uint32_t events = call->events; events; events &= events - 1) {
		unsigned event = (unsigned)__builtin_ctz(events);
		uint64_t weight = weigh(timing, thread, event, regs, vcpu);

		record.sample.nested_ns = pass_time_up(timing, thread, event, weight);
		if (weight)
			sampler_push(timing->sampler, index, &record, depth,
				     (struct trigger){ 1U << event, weight });
	}
	pop(timing, thread);
}

static void give_up(struct timing *timing, struct thread *thread, unsigned index)
{
	const struct sample_record record = {
		.kind = RECORD_SAMPLE,
		.has_task = true,
		.task = thread->task,
		.sample = { .state = SAMPLE_KERNEL,
			    .flags = SAMPLE_UNFINISHED,
			    .vcpu = innermost(thread)->vcpu },
	};

	end_call(timing, thread, index, NULL, record, 1);
}

static void give_up_all(struct timing *timing, struct thread *thread, unsigned index)
{
	while (innermost(thread))
		give_up(timing, thread, index);
}

static void come_back(struct thread *thread, uint64_t now_ns)
{
	uint64_t ns = thread->left_ns ? now_ns - MIN(now_ns, thread->left_ns) : 0;

	thread->clock_ns += ns;
	thread->off_ns += ns;
	thread->left_ns = 0;
}

static struct thread *find_thread(const struct timing *timing, uint64_t task_gva)
{
	return g_hash_table_lookup(timing->threads, GSIZE_TO_POINTER(task_gva));
}

/* On the clock of the hits. Once the target is gone, the last of them is all that is known. */
static uint64_t read_clock(const struct timing *timing)
{
	const _Atomic uint64_t *guest_ns = timing->sampler->guest_clock_ns;

	if (!timing->ops)
		return timing->latest_ns;
	return guest_ns ? *guest_ns : clock_now_ns();
}

/* A call that spins has no hit to move its clock on. */
static void stop_vcpus(struct timing *timing, uint64_t now_ns)
{
	for (unsigned i = 0; i < timing->sampler->vcpu_count; i++) {
		struct timing_vcpu *vcpu = &timing->vcpus[i];
		struct thread *thread = find_thread(timing, vcpu->task_gva);

		if (thread)
			thread->clock_ns += now_ns - MIN(now_ns, vcpu->last.now_ns);
		vcpu->task_gva = 0;
	}
}

void timing_switch(struct timing *timing, bool on)
{
	LOCKED(&timing->lock);
	GHashTableIter threads;
	uint64_t now_ns;
	void *thread;

	timing->on = on;
	if (on)
		return;
	now_ns = read_clock(timing);
	stop_vcpus(timing, now_ns);
	for (g_hash_table_iter_init(&threads, timing->threads);
	     g_hash_table_iter_next(&threads, NULL, &thread); g_hash_table_iter_remove(&threads)) {
		come_back(thread, now_ns);
		give_up_all(timing, thread, timing->sampler->vcpu_count);
	}
}

void timing_forget_slowest(struct timing *timing)
{
	LOCKED(&timing->lock);

	g_hash_table_remove_all(timing->slowest);
}

/* Moves the clocks on to this hit. Returns the running task's thread, or NULL if it has none. */
static struct thread *follow(struct timing *timing, unsigned index, struct hit_time time)
{
	struct sampler_vcpu *vcpu = timing->sampler->vcpus[index];
	struct timing_vcpu before = timing->vcpus[index];
	uint64_t task_gva = task_current(&vcpu->memory, &vcpu->percpu);
	uint64_t ns = time.now_ns - MIN(time.now_ns, before.last.now_ns);
	struct thread *thread = find_thread(timing, before.task_gva);

	timing->vcpus[index] = (struct timing_vcpu){ task_gva, time };
	timing->latest_ns = MAX(timing->latest_ns, time.now_ns);
	if (thread)
		thread->clock_ns += ns - MIN(ns, time.held_ns - before.last.held_ns);
	if (task_gva == before.task_gva)
		return thread;
	/* The calls in which a task has exited have had all their time. */
	if (innermost(thread) && sleeper_state(&vcpu->memory, before.task_gva) == TASK_DEAD)
		give_up_all(timing, thread, index);
	if (innermost(thread))
		thread->left_ns = time.now_ns;
	else if (thread)
		g_hash_table_remove(timing->threads, GSIZE_TO_POINTER(before.task_gva));
	if (!(thread = find_thread(timing, task_gva)))
		return NULL;
	come_back(thread, time.now_ns);
	/* A task that has died in a call leaves its address to another. */
	if (thread->task.tid != (uint32_t)guest_field(&vcpu->memory, task_gva, FIELD_TASK_PID))
		give_up_all(timing, thread, index);
	return thread;
}

static struct thread *add_thread(struct timing *timing, uint64_t task_gva)
{
	struct thread *thread;

	if (!task_gva || g_hash_table_size(timing->threads) == MAX_THREADS)
		return NULL;
	thread = g_new0(struct thread, 1);
	thread->task_gva = task_gva;
	thread->calls = g_array_new(false, false, sizeof(struct call));
	g_hash_table_insert(timing->threads, GSIZE_TO_POINTER(task_gva), thread);
	return thread;
}

/* Of a call that has more than it has room for. */
static void shorten_texts(struct values *fields)
{
	struct values whole = *fields;
	struct cursor cursor = { .bytes = values_bytes(&whole) };
	char text[MAX_ARGUMENT_TEXT + 1];

	fields->size = 0;
	for (struct value value; value_next(&cursor, &value);) {
		g_strlcpy(text, value.text, sizeof(text));
		value.text = text;
		values_add(fields, value);
	}
}

/* Returns whether the call passes the filter, which sees its registers too. */
static bool keep_arguments(const struct timing *timing, struct call *call,
			   struct sampler_vcpu *vcpu, const struct regs *regs)
{
	struct values *fields = &vcpu->fields;
	size_t named_size;
	bool passed;

	signature_read(call->site->signature, &vcpu->memory, regs, fields);
	named_size = fields->size;
	signature_read_registers(regs, fields);
	passed = passes(timing, values_bytes(fields));
	fields->size = named_size;
	if (fields->size > sizeof(call->arguments))
		shorten_texts(fields);
	if (!fields->size || fields->size > sizeof(call->arguments)) {
		fields->size = 0;
		signature_read_registers(regs, fields);
	}
	call->arguments_size = (uint16_t)fields->size;
	memcpy(call->arguments, fields->data, fields->size);
	fields->size = 0;
	return passed;
}

static void push(struct timing *timing, struct thread *thread, unsigned index,
		 const struct site *site, uint32_t events, const struct regs *regs)
{
	struct sampler_vcpu *vcpu = timing->sampler->vcpus[index];
	uint32_t depth = graph_depth(thread);
	uint32_t with_arguments = timing->timed_events & ~timing->graph_events;
	struct call call = {
		.site = site,
		.events = events,
		.graph_depth = depth + !!(events & timing->graph_events),
		.sp_gva = regs->gpr[GPR_SP] + sizeof(uint64_t),
		.return_gva = paging_u64(&vcpu->memory.paging, regs->gpr[GPR_SP]),
		.start_ns = thread->clock_ns,
		.start_off_ns = thread->off_ns,
		.vcpu = (uint16_t)index,
	};

	if (!innermost(thread))
		task_read(&vcpu->memory, thread->task_gva, &thread->task);
	if ((events & with_arguments) && !keep_arguments(timing, &call, vcpu, regs) &&
	    !(call.events &= ~with_arguments))
		return;
	g_array_append_val(thread->calls, call);
	if (timing->ops->await)
		timing->ops->await(timing->context, call.return_gva, call.sp_gva, 1);
}

bool timing_enter(struct timing *timing, unsigned index, const struct site *site,
		  const struct regs *regs, struct hit_time time)
{
	LOCKED(&timing->lock);
	struct thread *thread = timing->on ? follow(timing, index, time) : NULL;
	uint32_t events = timing->on ? site->events & timing->events : 0;

	if ((site->duties & SITE_IN_GRAPH) && graph_depth(thread))
		events |= timing->graph_events;
	if (events && !thread)
		thread = add_thread(timing, timing->vcpus[index].task_gva);
	if (events && thread && thread->calls->len < MAX_DEPTH)
		push(timing, thread, index, site, events, regs);
	else if (events)
		sampler_count_loss(timing->sampler, index, LOSS_PROBE, 1);
	return graph_depth(thread);
}

static bool ends_at(const struct call *call, const struct regs *regs)
{
	return call && call->sp_gva == regs->gpr[GPR_SP] && call->return_gva == regs->ip;
}

static bool has_call_to_end(const struct thread *thread, const struct regs *regs)
{
	for (guint i = thread ? thread->calls->len : 0; i--;)
		if (ends_at(&g_array_index(thread->calls, struct call, i), regs))
			return true;
	return false;
}

/* The stack is the caller's by now. This leaves room on it for the function that has returned. */
static unsigned describe_return(struct sampler *sampler, unsigned index, const struct regs *regs,
				struct sample_record *record)
{
	struct frame *frames = sampler->vcpus[index]->stack.frames;
	unsigned depth = sampler_describe(sampler, index, regs, false, record);

	depth = MIN(depth, UNWIND_MAX_FRAMES - 1);
	frames[0].flags |= FRAME_RETURN;
	memmove(frames + 1, frames, depth * sizeof(*frames));
	return depth + 1;
}

bool timing_return(struct timing *timing, unsigned index, const struct regs *regs,
		   struct hit_time time)
{
	LOCKED(&timing->lock);
	struct thread *thread = timing->on ? follow(timing, index, time) : NULL;
	struct sample_record record;
	unsigned depth;

	if (!has_call_to_end(thread, regs))
		return graph_depth(thread);
	while (!ends_at(innermost(thread), regs))
		give_up(timing, thread, index);
	depth = describe_return(timing->sampler, index, regs, &record);
	/* In the middle of a switch, the stack is the next task's already. */
	if (record.task.tid != thread->task.tid)
		record.task = thread->task;
	while (ends_at(innermost(thread), regs))
		end_call(timing, thread, index, regs, record, depth);
	return graph_depth(thread);
}
