#include "base/text.h"
#include "host/cli/cli.h"
#include "host/event/names.h"
#include "symbols/image/tracepoints.h"
#include "vmm/probe.h"

struct listing {
	GString *out;
	const char *group;
	const char *pattern;
	bool kvm;
};

static const char *availability(const struct listing *listing, const char *name)
{
	g_autofree char *unsupported = listing->kvm ? event_unsupported_reason(name) : NULL;
	struct event_name parsed;

	/* Some of a model's events mean nothing without a unit mask. */
	if (!event_name_parse(name, &parsed, NULL))
		return "needs :MASK";
	if ((parsed.class->need != NEED_COUNTERS && parsed.class->need != NEED_EXITS) ||
	    (listing->kvm && !unsupported))
		return "yes";
	if (parsed.modelled && !listing->kvm)
		return "as model";
	return parsed.class->stand_ins ? "as timer" : "no";
}

static void add_event(void *context, const char *group, const char *name, const char *description)
{
	struct listing *listing = context;
	g_autofree char *line = NULL;

	if (listing->pattern && !strcasestr(name, listing->pattern) &&
	    strcmp(group, listing->pattern) != 0)
		return;
	if (g_strcmp0(group, listing->group) != 0)
		g_string_append_printf(listing->out, "%s%-32s here\n", listing->group ? "\n" : "",
				       group);
	listing->group = group;
	line = g_strdup_printf("  %-30s %-9s %.*s", name, availability(listing, name),
			       (int)strcspn(description ?: "", ".\n"), description ?: "");
	g_string_append_printf(listing->out, "%s\n", g_strchomp(line));
}

static bool add_tracepoints(struct listing *listing, const char *image, GError **error)
{
	OWNED(kernel) kernel = cli_load_kernel(image, NULL, NULL, error);
	g_autoptr(GPtrArray) names = kernel ? tracepoints_list(kernel, error) : NULL;

	for (guint i = 0; names && i < names->len; i++) {
		g_autofree char *name = text_escape(names->pdata[i]);
		g_autofree char *fields = text_escape(tracepoint_fields(names->pdata[i]));

		add_event(listing, "tracepoint", name, fields);
	}
	return names;
}

static bool run(struct cli_call *call, GError **error)
{
	char *image = NULL;
	OWNED_OPTIONS entries[] = {
		OPTION_TEXT("kernel", 'k', &image, "IMAGE",
			    "Also list the tracepoints of this kernel"),
		G_OPTION_ENTRY_NULL,
	};
	g_autoptr(GString) out = g_string_new(NULL);
	g_autofree char *unsupported = NULL;
	struct probe_result probe;
	struct listing listing = { .out = out };

	if (!cli_parse(call, entries, NULL, error))
		return false;
	listing.pattern = call->arguments[0];
	listing.kvm = probe_kvm(&probe, NULL);
	unsupported = event_unsupported_reason("cycles");
	event_names_each(listing.pattern || !unsupported, add_event, &listing);
	if (image && !add_tracepoints(&listing, image, error))
		return false;
	if (!out->len)
		return fail(error, "no event's name has '%s' in it", listing.pattern);
	g_string_append(out, "\nA raw event is rNNNN, in hexadecimal. Add :u or :k for user or "
			     "kernel mode alone.\nprobe:FUNCTION is a call of any function, and "
			     "syscalls:sys_enter_NAME one of a system call.\n");
	if (!listing.kvm || unsupported)
		g_string_append(
			out,
			"'tprof-vm doctor' says why this host cannot count hardware events.\n");
	return cli_write(out, NULL, error);
}

const struct cli_command cli_list = { "list", "[PART-OF-NAME]",
				      "List the events, and which of them this host can count",
				      run };
