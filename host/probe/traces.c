#include "host/probe/traces.h"

#include "base/error.h"
#include "base/text.h"
#include "guest-agent/protocol.h"
#include "host/probe/formats.h"
#include "host/probe/waits.h"
#include "symbols/image/tracepoints.h"

#define MAX_FORMATS 8192

static const struct wait_tracer *const wait_tracers[] = {
	[TRACER_WAKEUPS] = &wakeup_tracer,
	[TRACER_CONTENTION] = &contention_tracer,
};

struct traces {
	const struct event_plan *plan;
	struct sampler *sampler;
	const struct filter *filter;
	uint32_t globs; /* the events that stand for several tracepoints */
	GPtrArray *formats;
	_Atomic(const struct format *) by_id[UINT16_MAX + 1];
	_Atomic uint64_t seen[FORMAT_MAX_EVENTS];
	_Atomic(const struct format *) hotplug; /* or NULL */
	atomic_bool saw_hotplug;

	GMutex lock; /* guards the rest */
	GHashTable *waits[FORMAT_MAX_EVENTS];
};

/* Without the MODULE of MODULE:SUBSYSTEM:NAME. */
static const char *pattern_of(const char *name)
{
	return strchr(name, ':') == strrchr(name, ':') ? name : strchr(name, ':') + 1;
}

/* Only the guest can tell of a subsystem that is not built in, and of the system calls. */
static bool check_name(const char *name, const GPtrArray *known, GError **error)
{
	struct text_nearest nearest = { .wanted = name };
	size_t subsystem_length = strcspn(name, ":") + 1;
	bool built_in = false;

	for (guint i = 0; i < known->len; i++) {
		if (g_pattern_match_simple(name, known->pdata[i]))
			return true;
		built_in |= strncmp(name, known->pdata[i], subsystem_length) == 0;
		text_nearest_offer(&nearest, known->pdata[i]);
	}
	if (!built_in || pattern_of(name) != name)
		return true;
	return fail(error,
		    "unknown event '%s': this kernel has no such tracepoint\n%s%s%s'tprof-vm list "
		    "--kernel IMAGE' shows them.",
		    name, nearest.name[0] ? "Did you mean '" : "", nearest.name,
		    nearest.name[0] ? "'? " : "");
}

bool traces_plan(const struct event *event, const struct kernel *kernel, GPtrArray *patterns,
		 GError **error)
{
	g_autoptr(GPtrArray) known = tracepoints_list(kernel, error);
	const char *const *name = event->class->tracepoints;

	if (!known)
		return false;
	if (!name) {
		g_ptr_array_add(patterns, g_strdup(event->used));
		return check_name(event->used, known, error);
	}
	for (; *name; name++) {
		if (!g_ptr_array_find_with_equal_func(known, *name, g_str_equal, NULL))
			return fail(error,
				    "'%s' needs the tracepoint %s, which this kernel lacks\n"
				    "Use a newer kernel, or -e off-cpu.",
				    event->used, *name);
		g_ptr_array_add(patterns, g_strdup(*name));
	}
	return true;
}

struct traces *traces_new(const struct event_plan *plan, struct sampler *sampler,
			  const struct filter *filter)
{
	struct traces *traces = g_new0(struct traces, 1);

	traces->plan = plan;
	traces->sampler = sampler;
	traces->filter = filter;
	traces->formats = g_ptr_array_new_with_free_func((GDestroyNotify)format_free);
	for (unsigned i = 0; i < plan->count; i++) {
		traces->waits[i] = g_hash_table_new_full(NULL, NULL, NULL, g_free);
		if (plan->events[i].class->tracer && strpbrk(plan->events[i].used, "*?"))
			traces->globs |= 1U << i;
	}
	return traces;
}

void traces_free(struct traces *traces)
{
	for (unsigned i = 0; i < traces->plan->count; i++)
		g_hash_table_unref(traces->waits[i]);
	g_ptr_array_unref(traces->formats);
	g_free(traces);
}

static bool listens(const struct event *event, const char *tracepoint)
{
	if (event->class->tracepoints)
		return g_strv_contains(event->class->tracepoints, tracepoint);
	return event->class->tracer && g_pattern_match_simple(pattern_of(event->used), tracepoint);
}

bool traces_add_format(struct traces *traces, struct bytes message, GError **error)
{
	struct cursor cursor = { .bytes = message };
	const char *name = cursor_string(&cursor);
	size_t start = MIN(strlen(name) + 1, message.size);
	g_autofree char *text = g_strndup((const char *)message.data + start, message.size - start);
	struct format *format;

	if (traces->formats->len == MAX_FORMATS)
		return fail(error, "there are more than %d tracepoints\nNarrow the glob.",
			    MAX_FORMATS);
	if (!(format = format_parse(name, text, error)))
		return false;
	for (unsigned i = 0; i < traces->plan->count; i++)
		format->events |= (uint32_t)listens(&traces->plan->events[i], name) << i;
	format_read_buffers_for(format, traces->filter);
	g_ptr_array_add(traces->formats, format);
	traces->by_id[format->id] = format;
	if (strcmp(name, TRACEPOINT_OF_HOTPLUG) == 0)
		traces->hotplug = format;
	return true;
}

void traces_list_fields(const struct traces *traces, GHashTable *names)
{
	if (traces->globs)
		g_hash_table_add(names, VALUE_TRACEPOINT);
	for (unsigned i = 0; i < traces->plan->count; i++) {
		const struct wait_tracer *tracer =
			wait_tracers[traces->plan->events[i].class->tracer];

		for (size_t j = 0; tracer && tracer->fields[j]; j++)
			g_hash_table_add(names, (char *)tracer->fields[j]);
		for (guint j = 0; !tracer && j < traces->formats->len; j++) {
			const struct format *format = traces->formats->pdata[j];

			if (format->events >> i & 1)
				format_list_fields(format, names);
		}
	}
}

void traces_cut(struct traces *traces)
{
	LOCKED(&traces->lock);
	GHashTableIter waits;
	struct held_hit *held;

	for (unsigned i = 0; i < traces->plan->count; i++)
		for (g_hash_table_iter_init(&waits, traces->waits[i]);
		     g_hash_table_iter_next(&waits, NULL, (void **)&held);)
			if (held->confirmed && !held->may_have_ended)
				hit_release(traces->sampler, traces->sampler->vcpu_count, held, i);
}

static void move_start(void *key, void *held, void *sampler)
{
	((struct held_hit *)held)->record.sample.time_ns = sampler_now_ns(sampler);
}

void traces_reset(struct traces *traces)
{
	LOCKED(&traces->lock);

	for (unsigned i = 0; i < traces->plan->count; i++) {
		g_hash_table_foreach(traces->waits[i], move_start, traces->sampler);
		traces->seen[i] = 0;
	}
}

void traces_add_notes(const struct traces *traces, GPtrArray *notes)
{
	if (traces->saw_hotplug)
		g_ptr_array_add(notes, g_strdup("a CPU went offline or came online, and the kernel "
						"passes on no hits of its tracepoints while it "
						"shuts down or starts up"));
}

void traces_restart(struct traces *traces)
{
	LOCKED(&traces->lock);

	for (unsigned i = 0; i < traces->plan->count; i++) {
		g_hash_table_remove_all(traces->waits[i]);
		traces->seen[i] = 0;
	}
}

static void use_hit(struct traces *traces, const struct hit *hit, unsigned number)
{
	const struct event *event = &traces->plan->events[number];
	const struct wait_tracer *tracer = wait_tracers[event->class->tracer];

	if (tracer) {
		LOCKED(&traces->lock);

		tracer->see(traces->waits[number], hit, number);
	} else if ((!hit->filter || filter_passes(hit->filter, values_bytes(&hit->vcpu->fields))) &&
		   ++traces->seen[number] % event->period == 0) {
		hit_take(hit, (struct trigger){ 1U << number, event->period });
	}
}

void traces_use(struct traces *traces, unsigned index, unsigned event, const char *tracepoint,
		const struct regs *regs)
{
	struct sampler_vcpu *vcpu = traces->sampler->vcpus[index];

	use_hit(traces,
		&(struct hit){ traces->sampler, index, vcpu, regs, tracepoint, traces->filter },
		event);
	vcpu->fields.size = 0;
}

static void doubt_waits(struct traces *traces)
{
	LOCKED(&traces->lock);

	traces->saw_hotplug = true;
	for (unsigned i = 0; i < traces->plan->count; i++)
		waits_doubt(traces->waits[i]);
}

/*
 * A new driver's callbacks have the same tracepoint, but the CPU is then past their state. So it
 * is at the last step of coming online, which is why any hit counts once there has been a hotplug.
 */
static void see_hotplug(struct traces *traces, struct sampler_vcpu *vcpu, const struct regs *regs)
{
	const struct hit hit = { .vcpu = vcpu };

	if (format_read(traces->hotplug, vcpu, regs->gpr[GPR_DX], (uint32_t)regs->gpr[GPR_CX]) &&
	    (traces->saw_hotplug ||
	     hit_field(&hit, "state").number <= hit_field(&hit, "idx").number))
		doubt_waits(traces);
	vcpu->fields.size = 0;
}

/* The arguments are the tracepoint's id, a count, the record and its size. */
void traces_hit(struct traces *traces, unsigned index, unsigned event, const struct regs *regs)
{
	const struct format *format = traces->by_id[(uint16_t)regs->gpr[GPR_DI]];
	struct sampler_vcpu *vcpu = traces->sampler->vcpus[index];

	if (format && format == traces->hotplug)
		see_hotplug(traces, vcpu, regs);
	if (!format || !(format->events >> event & 1))
		return;
	if (traces->globs >> event & 1)
		values_add(&vcpu->fields,
			   (struct value){ VALUE_TRACEPOINT, VALUE_TEXT, 0, format->name });
	if (format_read(format, vcpu, regs->gpr[GPR_DX], (uint32_t)regs->gpr[GPR_CX]))
		traces_use(traces, index, event, format->name, regs);
	else
		sampler_count_loss(traces->sampler, index, LOSS_PROBE, 1);
	vcpu->fields.size = 0;
}
