#include "base/text.h"
#include "host/count/document.h"

#define WIDTH 16
#define MAX_PARTS_SHOWN 30

enum style {
	STYLE_COUNT,
	STYLE_TIME,
	STYLE_RATIO,
	STYLE_SHARE,
};

static void append_cell(GString *out, json_object *value, enum style style)
{
	double number = json_object_get_double(value);

	if (!value)
		g_string_append_printf(out, "%*s", WIDTH, "-");
	else if (style == STYLE_TIME)
		g_string_append_printf(out, "%*.3f ms", WIDTH - 3, number / (double)NS_PER_MS);
	else if (style == STYLE_RATIO)
		g_string_append_printf(out, "%*.2f", WIDTH, number);
	else if (style == STYLE_SHARE)
		g_string_append_printf(out, "%*.1f%%", WIDTH - 1, 100 * number);
	else
		g_string_append_printf(out, " %*s", WIDTH - 1,
				       text_count(json_object_get_uint64(value)).text);
}

/* Leaves the line open. */
static void append_row(GString *out, json_object *row, size_t columns, enum style style,
		       const char *indent, const char *name)
{
	g_autofree char *escaped = text_escape(name);
	json_object *vcpus = json_get(row, "/per_vcpu");

	if (json_get(row, "/value"))
		append_cell(out, json_get(row, "/value"), style);
	else
		g_string_append_printf(out, "%*s", WIDTH, "not counted");
	for (size_t i = 0; i < columns; i++)
		if (vcpus)
			append_cell(out, json_object_array_get_idx(vcpus, i), style);
		else
			g_string_append_printf(out, "%*s", WIDTH, "");
	g_string_append_printf(out, "  %s%s", indent, escaped);
}

static void append_event(GString *out, json_object *event, size_t columns)
{
	const char *unsupported = json_get_string(event, "/not_counted");
	uint64_t enabled_ns = json_get_number(event, "/enabled_ns");
	uint64_t running_ns = json_get_number(event, "/running_ns");
	size_t parts = json_get_length(event, "/parts");

	append_row(out, event, columns,
		   strcmp(json_get_string(event, "/unit"), "ns") == 0 ? STYLE_TIME : STYLE_COUNT,
		   "", json_get_string(event, json_get(event, "/used") ? "/used" : "/name"));
	if (*unsupported)
		g_string_append_printf(out, " (%.*s)", (int)strcspn(unsupported, "\n"),
				       unsupported);
	if (running_ns < enabled_ns - enabled_ns / 1000)
		g_string_append_printf(out, " (%s %.1f%% of the time)",
				       json_get_number(event, "/raw") ==
						       json_get_number(event, "/value") ?
					       "counted" :
					       "scaled up from",
				       text_percent(running_ns, enabled_ns));
	g_string_append_c(out, '\n');
	for (size_t i = 0; i < MIN(parts, MAX_PARTS_SHOWN); i++) {
		json_object *part = json_object_array_get_idx(json_get(event, "/parts"), i);

		append_row(out, part, columns, STYLE_COUNT, "  ", json_get_string(part, "/name"));
		g_string_append_c(out, '\n');
	}
	if (parts > MAX_PARTS_SHOWN)
		g_string_append_printf(out, "%*s    and %zu more; --json has them all\n",
				       (int)(columns + 1) * WIDTH, "", parts - MAX_PARTS_SHOWN);
}

static void append_heading(GString *out, json_object *document, size_t columns)
{
	uint64_t vcpus = json_get_number(document, "/vcpus");
	const char *clock = json_get_string(document, "/clock");
	double seconds = (double)json_get_number(document, "/elapsed_ns") / (double)NS_PER_S;
	double until = (double)json_get_number(document, "/until_ns") / (double)NS_PER_S;

	g_string_append_printf(out, "\n%s · %s vCPU%s · ", json_get_string(document, "/accel"),
			       text_count(vcpus).text, text_plural(vcpus));
	if (strcmp(json_get_string(document, "/span"), "total") == 0)
		g_string_append_printf(out, "counted for %.3f s", seconds);
	else
		g_string_append_printf(out, "from %.3f to %.3f s", until - seconds, until);
	g_string_append(out, strcmp(clock, "model") == 0	? " · times are a model's\n" :
			     strcmp(clock, "instructions") == 0 ? " · an instruction takes 1 ns\n" :
								  "\n");
	g_string_append_printf(out, "%*s", WIDTH, "total");
	for (size_t i = 0; i < columns; i++) {
		g_autofree char *title = g_strdup_printf("vCPU %zu", i);

		g_string_append_printf(out, "%*s", WIDTH, title);
	}
	g_string_append(out, "  event\n");
}

void table_append(GString *out, json_object *document)
{
	size_t vcpus = json_get_number(document, "/vcpus"), columns = vcpus > 1 ? vcpus : 0;
	json_object *events = json_get(document, "/events");

	append_heading(out, document, columns);
	for (size_t i = 0; i < json_object_array_length(events); i++)
		append_event(out, json_object_array_get_idx(events, i), columns);
	json_object_object_foreach(json_get(document, "/metrics"), key, metric)
	{
		g_autofree char *name = g_strdelimit(g_strdup(key), "_", ' ');

		append_row(out, metric, columns, strstr(key, "_per_") ? STYLE_RATIO : STYLE_SHARE,
			   "", name);
		g_string_append_c(out, '\n');
	}
}
