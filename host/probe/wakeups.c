/*
 * From a wakeup until the task has a CPU. sched_waking is where the waker is, but the task may not
 * have left its CPU by then. Only sched_wakeup comes after that, if it leaves at all.
 */
#include "guest-agent/protocol.h"
#include "host/probe/waits.h"
#include "symbols/linux/signature.h"

#define TASK_ARGUMENT 7 /* of perf_tp_event(): the task that the hit is about */

static void *key_of(const struct hit *hit, const char *field)
{
	return GUINT_TO_POINTER((uint32_t)hit_field(hit, field).number);
}

static struct task woken_task(const struct hit *hit)
{
	struct guest_memory *memory = &hit->vcpu->memory;
	uint32_t tid = (uint32_t)hit_field(hit, "pid").number;
	struct task task;

	if (task_read(memory, signature_argument(TASK_ARGUMENT, memory, hit->regs), &task) &&
	    task.tid == tid)
		return task;
	task = (struct task){ .pid = tid, .tid = tid };
	g_strlcpy(task.name, hit_field(hit, "comm").text, sizeof(task.name));
	return task;
}

static void begin(GHashTable *waits, const struct hit *hit, bool confirmed)
{
	struct sampler_vcpu *vcpu = hit->vcpu;
	struct task waker = { .name = "[unknown]" };
	struct values fields = { .size = 0 };
	struct held_hit *held;

	if (task_context(&vcpu->memory, &vcpu->percpu) > CONTEXT_TASK)
		g_strlcpy(waker.name, "[interrupt]", sizeof(waker.name));
	else
		task_read(&vcpu->memory, task_current(&vcpu->memory, &vcpu->percpu), &waker);
	values_add(&fields, (struct value){ "waker", VALUE_TEXT, 0, waker.name });
	values_add(&fields, (struct value){ "waker_pid", VALUE_UNSIGNED, waker.tid, NULL });
	values_add(&fields, hit_field(hit, "comm"));
	values_add(&fields, hit_field(hit, "pid"));
	values_add(&fields, hit_field(hit, "prio"));
	g_hash_table_remove(waits, key_of(hit, "pid"));
	if (!(held = hit_hold(hit, &fields)))
		return;
	held->record.task = woken_task(hit);
	held->record.has_task = true;
	held->confirmed = confirmed;
	waits_begin(waits, hit, key_of(hit, "pid"), held);
}

static void see_switch(GHashTable *waits, const struct hit *hit, unsigned event)
{
	void *previous = key_of(hit, "prev_pid"), *next = key_of(hit, "next_pid");
	struct held_hit *held = g_hash_table_lookup(waits, previous);

	/* It runs only at a hotplug, and a new CPU has passed on no switch until now. */
	if (strcmp(hit_field(hit, "prev_comm").text, TRACEPOINT_HOLDER) == 0)
		waits_doubt(waits);
	/* It was woken before it slept, and so never waited. */
	if (held && held->confirmed)
		g_hash_table_remove(waits, previous);
	held = g_hash_table_lookup(waits, next);
	if (held && held->confirmed) {
		if (!held->may_have_ended)
			hit_release(hit->sampler, hit->index, held, event);
		g_hash_table_remove(waits, next);
	}
}

static bool is_on_a_cpu(const struct hit *hit)
{
	struct guest_memory *memory = &hit->vcpu->memory;
	uint64_t task_gva = signature_argument(TASK_ARGUMENT, memory, hit->regs);

	for (unsigned i = 0; task_gva && i < hit->sampler->vcpu_count; i++)
		if (task_current(memory, &hit->sampler->vcpus[i]->percpu) == task_gva)
			return true;
	return false;
}

static void see(GHashTable *waits, const struct hit *hit, unsigned event)
{
	struct held_hit *held;

	if (strcmp(hit->tracepoint, "sched:sched_switch") == 0)
		see_switch(waits, hit, event);
	else if (strcmp(hit->tracepoint, "sched:sched_wakeup") != 0)
		begin(waits, hit, strcmp(hit->tracepoint, "sched:sched_wakeup_new") == 0);
	else if (is_on_a_cpu(hit))
		g_hash_table_remove(waits, key_of(hit, "pid"));
	else if ((held = g_hash_table_lookup(waits, key_of(hit, "pid"))))
		held->confirmed = true;
}

const struct wait_tracer wakeup_tracer = {
	(const char *const[]){ "waker", "waker_pid", "comm", "pid", "prio", NULL },
	see,
};
