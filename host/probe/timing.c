#include "host/probe/timing.h"

#include "symbols/linux/sleeper.h"

#define MAX_DEPTH 256
#define MAX_THREADS (1U << 16)
#define TASK_DEAD 0x80 /* include/linux/sched.h, since 4.14 */

struct call {
	const struct site *site;
	uint32_t events;
	uint32_t graph_depth; /* from 1; 0 outside a graph */
	uint64_t sp_gva;      /* after the return */
	uint64_t return_gva;
	uint64_t start_ns, start_off_ns; /* by its thread's clocks */
	uint64_t nested_ns[2]; /* in the timed calls below it, and in those of the graph */
	uint16_t vcpu;
	uint16_t kept_size;
	uint8_t kept[TIMED_CALL_MAX_KEPT];
};

struct thread {
	struct task task;
	uint64_t clock_ns; /* it stands still while a hit stops the vCPU */
	uint64_t off_ns;
	struct guest_time left; /* when it lost its CPU; 0 while it has one */
	GArray *calls;		/* the innermost last */
};

struct timing_vcpu {
	uint64_t task_gva;
	struct hit_time last;
};

struct timing {
	struct probe_event *all_events; /* by number */
	struct sampler *sampler;
	const struct sites *sites;
	uint32_t events, timed_events, graph_events;

	GMutex lock; /* guards the rest */
	bool on, finished;
	GHashTable *threads; /* by the task's address */
	struct guest_time latest;
	struct timing_vcpu vcpus[];
};

static void free_thread(void *thread)
{
	g_array_unref(((struct thread *)thread)->calls);
	g_free(thread);
}

struct timing *timing_new(struct rules *rules, struct sampler *sampler, const struct sites *sites)
{
	struct timing *timing;

	if (!rules_events_with(rules, TRAIT_RETURNS))
		return NULL;
	timing = g_malloc0(sizeof(*timing) +
			   sampler_config(sampler)->vcpus * sizeof(timing->vcpus[0]));
	timing->all_events = rules->events;
	timing->sampler = sampler;
	timing->sites = sites;
	timing->events = rules_events_with(rules, TRAIT_RETURNS);
	timing->timed_events = rules_events_with(rules, TRAIT_DURATIONS);
	timing->graph_events = rules_events_with(rules, TRAIT_GRAPH);
	timing->threads = g_hash_table_new_full(NULL, NULL, NULL, free_thread);
	return timing;
}

void timing_free(struct timing *timing)
{
	if (!timing)
		return;
	g_hash_table_unref(timing->threads);
	g_free(timing);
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

/* Emits @sample for each event of the innermost call, whose function becomes its leaf. */
static void end_call(struct timing *timing, struct thread *thread, struct sampler_vcpu *vcpu,
		     struct sample *sample)
{
	const struct call *call = innermost(thread);
	struct timed_call ended = {
		.site = call->site,
		.vcpu = sample->row.flags & SAMPLE_UNFINISHED ? NULL : vcpu,
		.off_cpu_ns = thread->off_ns - call->start_off_ns,
		.graph_depth = call->graph_depth,
		.kept = { call->kept, call->kept_size },
	};

	/* In the model a short call can take no time. It gets 1 ns, and so do its callers. */
	thread->clock_ns = MAX(thread->clock_ns, call->start_ns + 1);
	ended.ns = thread->clock_ns - call->start_ns;
	sample->stack.frames[0] =
		(struct frame){ call->site->function->address, call->site->code->region.object, 0 };
	for (uint32_t events = call->events; events; events &= events - 1) {
		struct probe_event *event = &timing->all_events[__builtin_ctz(events)];
		uint64_t weight;

		sample->fields.size = 0;
		weight = event->ops->end_call(event, &ended, &sample->fields);
		sample->row.nested_ns = pass_time_up(timing, thread, event->number, weight);
		if (weight)
			sample_emit(sample, vcpu, NULL, 1U << event->number, weight);
	}
	if (!timing->finished)
		sites_await(timing->sites, call->return_gva, call->sp_gva, -1);
	g_array_set_size(thread->calls, thread->calls->len - 1);
}

static void give_up(struct timing *timing, struct thread *thread, struct sampler_vcpu *vcpu)
{
	struct sample sample;

	sample_init(&sample, SAMPLE_KERNEL);
	sample.has_task = true;
	sample.task = thread->task;
	sample.row.flags = SAMPLE_UNFINISHED;
	sample.row.vcpu = innermost(thread)->vcpu;
	sample_add_leaves(&sample, 1);
	end_call(timing, thread, vcpu, &sample);
}

static void give_up_all(struct timing *timing, struct thread *thread, struct sampler_vcpu *vcpu)
{
	while (innermost(thread))
		give_up(timing, thread, vcpu);
}

static void come_back(struct thread *thread, struct guest_time now)
{
	uint64_t ns = thread->left.ns ? guest_time_between(thread->left, now) : 0;

	thread->clock_ns += ns;
	thread->off_ns += ns;
	thread->left = (struct guest_time){ 0 };
}

static struct thread *find_thread(const struct timing *timing, uint64_t task_gva)
{
	return g_hash_table_lookup(timing->threads, GSIZE_TO_POINTER(task_gva));
}

static void give_up_threads(struct timing *timing, struct guest_time now)
{
	GHashTableIter threads;
	struct thread *thread;

	/* A call that spins has no hit to move its clock on. */
	for (unsigned i = 0; i < sampler_config(timing->sampler)->vcpus; i++) {
		if ((thread = find_thread(timing, timing->vcpus[i].task_gva)))
			thread->clock_ns += guest_time_between(timing->vcpus[i].last.start, now);
		timing->vcpus[i].task_gva = 0;
	}
	for (g_hash_table_iter_init(&threads, timing->threads);
	     g_hash_table_iter_next(&threads, NULL, (void **)&thread);
	     g_hash_table_iter_remove(&threads)) {
		come_back(thread, now);
		give_up_all(timing, thread, sampler_spare_vcpu(timing->sampler));
	}
}

void timing_switch(struct timing *timing, bool on)
{
	LOCKED(&timing->lock);

	timing->on = on;
	if (!on)
		give_up_threads(timing, guest_clock_now(sampler_config(timing->sampler)->clock));
}

void timing_finish(struct timing *timing)
{
	timing->finished = true;
	give_up_threads(timing, timing->latest);
}

/* Moves the clocks on to this hit. Returns the running task's thread, or NULL if it has none. */
static struct thread *follow(struct timing *timing, struct sampler_vcpu *vcpu, struct hit_time time)
{
	struct timing_vcpu before = timing->vcpus[vcpu->index];
	uint64_t task_gva = sampler_current_task(vcpu);
	uint64_t ns = guest_time_between(before.last.start, time.start);
	struct thread *thread = find_thread(timing, before.task_gva);

	timing->vcpus[vcpu->index] = (struct timing_vcpu){ task_gva, time };
	timing->latest.ns = MAX(timing->latest.ns, time.start.ns);
	if (thread)
		thread->clock_ns += ns - MIN(ns, time.stopped_ns - before.last.stopped_ns);
	if (task_gva == before.task_gva)
		return thread;
	/* The calls in which a task has exited have had all their time. */
	if (innermost(thread) && sleeper_state(&vcpu->memory, before.task_gva) == TASK_DEAD)
		give_up_all(timing, thread, vcpu);
	if (innermost(thread))
		thread->left = time.start;
	else if (thread)
		g_hash_table_remove(timing->threads, GSIZE_TO_POINTER(before.task_gva));
	if (!(thread = find_thread(timing, task_gva)))
		return NULL;
	come_back(thread, time.start);
	/* A task that has died in a call leaves its address to another. */
	if (thread->task.tid != (uint32_t)guest_field(&vcpu->memory, task_gva, FIELD_TASK_PID))
		give_up_all(timing, thread, vcpu);
	return thread;
}

static struct thread *add_thread(struct timing *timing, uint64_t task_gva)
{
	struct thread *thread;

	if (!task_gva || g_hash_table_size(timing->threads) == MAX_THREADS)
		return NULL;
	thread = g_new0(struct thread, 1);
	thread->calls = g_array_new(false, false, sizeof(struct call));
	g_hash_table_insert(timing->threads, GSIZE_TO_POINTER(task_gva), thread);
	return thread;
}

/* Returns those of @events that want the call timed. */
static uint32_t begin_call(struct timing *timing, struct sampler_vcpu *vcpu, struct call *call,
			   uint32_t events)
{
	for (uint32_t rest = events; rest; rest &= rest - 1) {
		struct probe_event *event = &timing->all_events[__builtin_ctz(rest)];
		struct values kept;

		if (!event->ops->begin_call)
			continue;
		kept.size = 0;
		if (!event->ops->begin_call(event, vcpu, call->site, &kept))
			events &= ~(1U << event->number);
		call->kept_size = (uint16_t)MIN(kept.size, sizeof(call->kept));
		memcpy(call->kept, kept.data, call->kept_size);
	}
	return events;
}

static void push(struct timing *timing, struct thread *thread, struct sampler_vcpu *vcpu,
		 const struct site *site, uint32_t events)
{
	uint64_t sp_gva = vcpu->regs->gpr[GPR_SP];
	struct call call = {
		.site = site,
		.graph_depth = graph_depth(thread) + !!(events & timing->graph_events),
		.sp_gva = sp_gva + sizeof(uint64_t),
		.return_gva = paging_u64(&vcpu->memory.paging, sp_gva),
		.start_ns = thread->clock_ns,
		.start_off_ns = thread->off_ns,
		.vcpu = (uint16_t)vcpu->index,
	};

	if (!innermost(thread))
		task_read(&vcpu->memory, timing->vcpus[vcpu->index].task_gva, &thread->task);
	if (!(call.events = begin_call(timing, vcpu, &call, events)))
		return;
	g_array_append_val(thread->calls, call);
	sites_await(timing->sites, call.return_gva, call.sp_gva, 1);
}

bool timing_enter(struct timing *timing, struct sampler_vcpu *vcpu, const struct site *site,
		  struct hit_time time)
{
	LOCKED(&timing->lock);
	struct thread *thread = timing->on ? follow(timing, vcpu, time) : NULL;
	uint32_t events = timing->on ? site->events & timing->events : 0;

	if ((site->duties & SITE_IN_GRAPH) && graph_depth(thread))
		events |= timing->graph_events;
	if (events && !thread)
		thread = add_thread(timing, timing->vcpus[vcpu->index].task_gva);
	if (events && thread && thread->calls->len < MAX_DEPTH)
		push(timing, thread, vcpu, site, events);
	else if (events)
		sampler_count_loss(vcpu, LOSS_PROBE, 1);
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

bool timing_return(struct timing *timing, struct sampler_vcpu *vcpu, struct hit_time time)
{
	LOCKED(&timing->lock);
	struct thread *thread = timing->on ? follow(timing, vcpu, time) : NULL;
	struct sample sample;

	if (!has_call_to_end(thread, vcpu->regs))
		return graph_depth(thread);
	while (!ends_at(innermost(thread), vcpu->regs))
		give_up(timing, thread, vcpu);
	sample_init(&sample, SAMPLE_KERNEL);
	sample_capture(&sample, vcpu, &(struct capture){ .extent = CAPTURE_STACK });
	/* The stack is the caller's by now, so the function that has returned is added to it. */
	sample.stack.frames[0].flags |= FRAME_RETURN;
	sample_add_leaves(&sample, 1);
	/* In the middle of a switch, the stack is the next task's already. */
	if (sample.task.tid != thread->task.tid)
		sample.task = thread->task;
	while (ends_at(innermost(thread), vcpu->regs))
		end_call(timing, thread, vcpu, &sample);
	return graph_depth(thread);
}
