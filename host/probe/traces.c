#include "host/probe/traces.h"

#include "base/error.h"
#include "base/text.h"
#include "guest-agent/protocol.h"
#include "symbols/image/tracepoints.h"

#define MAX_FORMATS 8192

const struct capture traces_capture = {
	.skipped = (const char *const[]){ "perf_tp_event", "perf_trace_", "do_perf_trace_",
					  "perf_syscall_", "__traceiter_", NULL },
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

static void listen_to(const struct probe_event *event, const char *name, struct rules *rules)
{
	g_ptr_array_add(rules->tracepoints, g_strdup(name));
	g_byte_array_append(rules->tracepoint_events, &(uint8_t){ (uint8_t)event->number }, 1);
}

bool traces_add_rules(const struct probe_event *event, struct rules *rules, GError **error)
{
	g_autoptr(GPtrArray) known = tracepoints_list(rules->kernel, error);
	const char *const *names = event->ops->tracepoints;

	if (!known)
		return false;
	rules_add(rules, event, event->name, "vmlinux:perf_tp_event");
	if (!names) {
		listen_to(event, event->name, rules);
		return check_name(event->name, known, error);
	}
	for (; *names; names++) {
		if (!g_ptr_array_find_with_equal_func(known, *names, g_str_equal, NULL))
			return fail(error,
				    "'%s' needs the tracepoint %s, which this kernel lacks\n"
				    "Use a newer kernel, or -e off-cpu.",
				    event->name, *names);
		listen_to(event, *names, rules);
	}
	return true;
}

struct traces *traces_new(const struct rules *rules, const struct filter *filter)
{
	struct traces *traces = g_new0(struct traces, 1);

	traces->rules = rules;
	traces->filter = filter;
	traces->formats = g_ptr_array_new_with_free_func((GDestroyNotify)format_free);
	return traces;
}

void traces_free(struct traces *traces)
{
	g_ptr_array_unref(traces->formats);
	g_free(traces);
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
	if (!(format = format_parse(name, text, traces->filter, error)))
		return false;
	for (guint i = 0; i < traces->rules->tracepoints->len; i++)
		if (g_pattern_match_simple(pattern_of(traces->rules->tracepoints->pdata[i]), name))
			format->events |= 1U << traces->rules->tracepoint_events->data[i];
	g_ptr_array_add(traces->formats, format);
	traces->by_id[format->id] = format;
	if (strcmp(name, TRACEPOINT_OF_HOTPLUG) == 0)
		traces->hotplug = format;
	return true;
}

/* Such an event has a field that says which tracepoint was hit. */
static bool is_glob(const struct probe_event *event)
{
	return strpbrk(event->name, "*?");
}

void traces_list_fields(const struct probe_event *event, GHashTable *names)
{
	const GPtrArray *formats = event->traces->formats;

	if (is_glob(event))
		g_hash_table_add(names, g_strdup(VALUE_TRACEPOINT));
	for (guint i = 0; i < formats->len; i++) {
		const struct format *format = formats->pdata[i];

		for (size_t j = 0; (format->events >> event->number & 1) && j < format->count; j++)
			g_hash_table_add(names, g_strdup(format->fields[j].name));
	}
}

/*
 * The callbacks of a new driver have the same tracepoint, but the CPU is then past their state. It
 * also is at the last step of coming online, so after the first hotplug every hit counts.
 */
static void see_hotplug(struct traces *traces, struct sampler_vcpu *vcpu)
{
	struct values fields = { .size = 0 };

	if (format_read(traces->hotplug, vcpu, &fields) &&
	    (traces->hotplugs ||
	     values_get(&fields, "state").number <= values_get(&fields, "idx").number))
		traces->hotplugs++;
}

const char *traces_read(const struct probe_event *event, struct sampler_vcpu *vcpu,
			struct values *fields)
{
	/* The first argument is the tracepoint's id. */
	const struct format *format = event->traces->by_id[(uint16_t)vcpu->regs->gpr[GPR_DI]];

	fields->size = 0;
	if (format && format == event->traces->hotplug)
		see_hotplug(event->traces, vcpu);
	if (!format || !(format->events >> event->number & 1))
		return NULL;
	if (is_glob(event))
		values_add(fields, (struct value){ VALUE_TRACEPOINT, VALUE_TEXT, 0, format->name });
	if (format_read(format, vcpu, fields))
		return format->name;
	sampler_count_loss(vcpu, LOSS_PROBE, 1);
	return NULL;
}

void traces_add_notes(const struct traces *traces, GPtrArray *notes)
{
	if (traces->hotplugs)
		text_add(notes, "a CPU went offline or came online, and the kernel passes on no "
				"hits of its tracepoints while it shuts down or starts up");
}
