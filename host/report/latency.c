/* Durations: a row, a histogram and the slowest calls for each function. */
#include "base/clock.h"
#include "base/text.h"
#include "host/report/report.h"

#define BAR_WIDTH 40
#define CALLERS_IN_TEXT 6
#define CELL_WIDTH 9

static void append_name(GString *out, const struct duration_row *row)
{
	g_string_append(out, row->name);
	if (strcmp(row->module, "vmlinux") != 0)
		g_string_append_printf(out, " [%s]", row->module);
}

static void append_cell(GString *out, uint64_t ns, bool is_lower_bound)
{
	struct duration_text cell = duration_bound_text(ns, is_lower_bound);
	int padding = CELL_WIDTH - (int)g_utf8_strlen(cell.text, -1);

	g_string_append_printf(out, "%*s%s", MAX(padding, 0), "", cell.text);
}

static void append_row(GString *out, const struct duration_row *row)
{
	const uint64_t cells[] = { row->min_ns, duration_percentile(row, 50),
				   duration_percentile(row, 99), row->max_ns };

	g_string_append_printf(out, "%11s", text_count(row->calls).text);
	for (size_t i = 0; i < G_N_ELEMENTS(cells); i++)
		append_cell(out, cells[i], duration_is_lower_bound(row, cells[i]));
	append_cell(out, row->total_ns, row->unfinished);
	text_append_share(out, CELL_WIDTH, row->off_cpu_ns, row->total_ns);
	g_string_append(out, "  ");
	append_name(out, row);
	if (row->unfinished)
		g_string_append_printf(out, " (and %s unfinished)",
				       text_count(row->unfinished).text);
	g_string_append_c(out, '\n');
}

void latency_table(GString *out, const struct durations *durations, unsigned limit)
{
	guint shown = report_shown(durations->rows, limit);
	uint64_t unfinished = 0;

	g_string_append(out, "      calls      min      p50      p99      max    total  off CPU  "
			     "function\n");
	for (guint i = 0; i < shown; i++) {
		const struct duration_row *row = durations->rows->pdata[i];

		append_row(out, row);
		unfinished += row->unfinished;
	}
	report_more(out, 67, durations->rows->len - shown);
	if (unfinished)
		g_string_append(out, "≥ marks a lower bound: an unfinished call counts with the "
				     "time that it has had.\n");
}

static void append_histogram(GString *out, const struct duration_row *row)
{
	uint64_t most = row->most_octave_calls;

	for (unsigned i = g_bit_storage(row->min_ns) - 1; i < g_bit_storage(row->max_ns); i++) {
		uint64_t calls = row->octave_calls[i];

		g_string_append_printf(out, "  %8s - %8s %11s%s",
				       duration_text((double)(1ULL << i)).text,
				       duration_text(2 * (double)(1ULL << i)).text,
				       text_count(calls).text, calls ? " " : "");
		for (uint64_t bar = (calls * BAR_WIDTH + most - 1) / most; bar; bar--)
			g_string_append(out, "█");
		g_string_append_c(out, '\n');
	}
}

static uint64_t start_of(const struct slow_call *call)
{
	uint64_t before_ns = call->recording->origin_ns + call->sample.period;

	return call->sample.time_ns - MIN(call->sample.time_ns, before_ns);
}

static void append_slow_call(GString *out, const struct slow_call *call)
{
	const struct recording *recording = call->recording;
	const struct task *task = recording_task(recording, call->sample.task);
	struct cursor fields = recording_fields(recording, &call->sample);
	bool is_unfinished = call->sample.flags & SAMPLE_UNFINISHED;
	uint32_t frame = recording_frame(recording, call->sample.stack)->caller;
	struct value value;

	g_string_append_c(out, ' ');
	append_cell(out, call->sample.period, is_unfinished);
	text_append_escaped(out, " at %.6f s in %s/%u", (double)start_of(call) / (double)NS_PER_S,
			    task ? task->name : "?", task ? task->tid : 0);
	while (value_next(&fields, &value)) {
		if (strcmp(value.name, FIELD_OFF_CPU) == 0) {
			g_string_append_printf(out, " · %.1f%% off CPU", (double)value.number / 10);
			continue;
		}
		text_append_escaped(out, " %s=", value.name);
		value_format(out, &value);
	}
	g_string_append_printf(out, "\n%10s%s", "", is_unfinished ? " unfinished" : "");
	for (unsigned i = 0; frame && i < CALLERS_IN_TEXT; i++) {
		text_append_escaped(out, " ← %s", recording_frame_name(recording, frame));
		frame = recording_frame(recording, frame)->caller;
	}
	g_string_append(out, frame ? " …\n" : "\n");
}

void latency_details(GString *out, const struct durations *durations, unsigned limit)
{
	for (guint i = 0; i < report_shown(durations->rows, limit); i++) {
		const struct duration_row *row = durations->rows->pdata[i];

		g_string_append_c(out, '\n');
		append_name(out, row);
		g_string_append_c(out, '\n');
		append_histogram(out, row);
		g_string_append(out, "  The slowest calls:\n");
		for (unsigned j = 0; j < row->slow_count; j++)
			append_slow_call(out, &row->slowest[j]);
	}
}

static void add_slow_call(json_object *object, const struct slow_call *call)
{
	const struct recording *recording = call->recording;
	const struct task *task = recording_task(recording, call->sample.task);
	json_object *stack;

	report_add_fields(object, recording, &call->sample);
	stack = json_add_array(object, "stack");
	json_set_number(object, "duration_ns", call->sample.period);
	json_set_number(object, "time_ns", start_of(call));
	if (call->sample.flags & SAMPLE_UNFINISHED)
		json_object_object_add(object, "unfinished", json_object_new_boolean(true));
	if (task) {
		json_set_string(object, "comm", task->name);
		json_set_number(object, "tid", task->tid);
	}
	for (uint32_t frame = call->sample.stack; frame;
	     frame = recording_frame(recording, frame)->caller)
		json_append_string(stack, recording_frame_name(recording, frame));
}

static void add_durations(json_object *object, const struct duration_row *row)
{
	const struct {
		const char *key;
		uint64_t ns;
	} figures[] = {
		{ "min_ns", row->min_ns },
		{ "p50_ns", duration_percentile(row, 50) },
		{ "p90_ns", duration_percentile(row, 90) },
		{ "p99_ns", duration_percentile(row, 99) },
		{ "max_ns", row->max_ns },
		{ "total_ns", row->total_ns },
	};
	json_object *bounds = json_add_array(object, "lower_bounds");

	for (size_t i = 0; i < G_N_ELEMENTS(figures); i++) {
		json_set_number(object, figures[i].key, figures[i].ns);
		if (duration_is_lower_bound(row, figures[i].ns))
			json_append_string(bounds, figures[i].key);
	}
}

static void add_row(json_object *object, const struct duration_row *row)
{
	json_object *histogram, *slowest;

	json_set_string(object, "name", row->name);
	json_set_string(object, "symbol", strcmp(row->symbol, row->name) != 0 ? row->symbol : NULL);
	json_set_string(object, "module", row->module);
	json_set_number(object, "calls", row->calls);
	json_set_number(object, "unfinished", row->unfinished);
	add_durations(object, row);
	json_set_number(object, "off_cpu_ns", row->off_cpu_ns);
	histogram = json_add_array(object, "histogram");
	slowest = json_add_array(object, "slowest");
	for (unsigned i = g_bit_storage(row->min_ns) - 1; i < g_bit_storage(row->max_ns); i++) {
		json_object *bucket = json_append_object(histogram);

		json_set_number(bucket, "from_ns", 1ULL << i);
		json_set_number(bucket, "to_ns", (2ULL << i) - 1);
		json_set_number(bucket, "calls", row->octave_calls[i]);
	}
	for (unsigned i = 0; i < row->slow_count; i++)
		add_slow_call(json_append_object(slowest), &row->slowest[i]);
}

void latency_json(json_object *list, const struct durations *durations)
{
	for (guint i = 0; i < durations->rows->len; i++)
		add_row(json_append_object(list), durations->rows->pdata[i]);
}
