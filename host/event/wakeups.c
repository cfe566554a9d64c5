/*
 * The time from a wakeup until the task has a CPU. sched_waking has the waker's stack, but the task
 * may not have left its CPU by then. Only sched_wakeup comes after that, if it leaves at all.
 */
#include "guest-agent/protocol.h"
#include "host/event/waits.h"

#define WAKING "sched:sched_waking"
#define WAKEUP "sched:sched_wakeup"
#define WAKEUP_NEW "sched:sched_wakeup_new"
#define SWITCH "sched:sched_switch"

#define TASK_ARGUMENT 7 /* of perf_tp_event(): the task that the hit is about */

static uint32_t tid_in(const struct values *record, const char *field)
{
	return (uint32_t)values_get(record, field).number;
}

static uint64_t woken_task_gva(struct sampler_vcpu *vcpu)
{
	return signature_argument(TASK_ARGUMENT, &vcpu->memory, vcpu->regs);
}

static struct task woken_task(struct sampler_vcpu *vcpu, const struct values *record)
{
	uint32_t tid = tid_in(record, "pid");
	struct task task;

	if (task_read(&vcpu->memory, woken_task_gva(vcpu), &task) && task.tid == tid)
		return task;
	task = (struct task){ .pid = tid, .tid = tid };
	g_strlcpy(task.name, values_get(record, "comm").text, sizeof(task.name));
	return task;
}

static void begin(struct probe_event *event, struct sampler_vcpu *vcpu, const struct values *record,
		  bool confirmed)
{
	struct task waker = { .name = "[unknown]" };
	struct sample sample;
	struct wait *wait;

	if (task_context(&vcpu->memory, &vcpu->percpu) > CONTEXT_TASK)
		g_strlcpy(waker.name, "[interrupt]", sizeof(waker.name));
	else
		task_read(&vcpu->memory, sampler_current_task(vcpu), &waker);
	sample_init(&sample, SAMPLE_KERNEL);
	values_add(&sample.fields, (struct value){ "waker", VALUE_TEXT, 0, waker.name });
	values_add(&sample.fields, (struct value){ "waker_pid", VALUE_UNSIGNED, waker.tid, NULL });
	values_add(&sample.fields, values_get(record, "comm"));
	values_add(&sample.fields, values_get(record, "pid"));
	values_add(&sample.fields, values_get(record, "prio"));
	waits_drop(event, tid_in(record, "pid"));
	sample_capture(&sample, vcpu, &traces_capture);
	if (!(wait = waits_begin(event, vcpu, tid_in(record, "pid"), &sample)))
		return;
	wait->sample->task = woken_task(vcpu, record);
	wait->sample->has_task = true;
	wait->confirmed = confirmed;
}

static void see_switch(struct probe_event *event, struct sampler_vcpu *vcpu,
		       const struct values *record)
{
	uint32_t previous = tid_in(record, "prev_pid"), next = tid_in(record, "next_pid");
	struct wait *wait = waits_find(event, previous);

	/* That thread of ours runs only after a hotplug, during which hits were dropped. */
	if (strcmp(values_get(record, "prev_comm").text, TRACEPOINT_TASK_NAME) == 0)
		((struct waits *)event->state)->doubts++;
	/* It was woken before it slept, and so never waited. */
	if (wait && wait->confirmed)
		waits_drop(event, previous);
	wait = waits_find(event, next);
	if (wait && wait->confirmed) {
		if (!wait_may_have_ended(event, wait))
			wait_emit(event, vcpu, wait);
		waits_drop(event, next);
	}
}

static bool is_on_a_cpu(struct sampler_vcpu *vcpu, uint64_t task_gva)
{
	for (unsigned i = 0; task_gva && i < sampler_config(vcpu->sampler)->vcpus; i++)
		if (task_current(&vcpu->memory, &sampler_vcpu(vcpu->sampler, i)->percpu) ==
		    task_gva)
			return true;
	return false;
}

static void see(struct probe_event *event, struct sampler_vcpu *vcpu, const char *tracepoint,
		const struct values *record)
{
	LOCKED(&event->lock);
	struct wait *wait;

	if (strcmp(tracepoint, SWITCH) == 0)
		see_switch(event, vcpu, record);
	else if (strcmp(tracepoint, WAKEUP) != 0)
		begin(event, vcpu, record, strcmp(tracepoint, WAKEUP_NEW) == 0);
	else if (is_on_a_cpu(vcpu, woken_task_gva(vcpu)))
		waits_drop(event, tid_in(record, "pid"));
	else if ((wait = waits_find(event, tid_in(record, "pid"))))
		wait->confirmed = true;
}

static void hit(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site)
{
	struct values record;
	const char *tracepoint = traces_read(event, vcpu, &record);

	if (tracepoint)
		see(event, vcpu, tracepoint, &record);
}

const struct event_class wakeups_class = {
	"wakeup-latency", "time from a wakeup until the task runs", "ns", .every_hit = true,
	PROBED(TRAIT_WAITS, .add_rules = traces_add_rules,
	       .tracepoints = NAMES(WAKING, WAKEUP, WAKEUP_NEW, SWITCH), .needs_tasks = true,
	       .state_size = sizeof(struct waits), .open = waits_open, .close = waits_close,
	       .start = waits_start, .hit = hit, .cut = waits_cut, .reset = waits_reset,
	       .fields = NAMES("waker", "waker_pid", "comm", "pid", "prio"))
};
