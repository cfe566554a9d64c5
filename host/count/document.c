#include "host/count/document.h"

#include "base/sorted.h"
#include "host/event/names.h"

struct source {
	const struct counts *counts;
	enum span span;
};

static const struct ratio {
	const char *name;
	uint64_t above, below;
} ratios[] = {
	{ "instructions_per_cycle", PERF_COUNT_HW_INSTRUCTIONS, PERF_COUNT_HW_CPU_CYCLES },
	{ "branch_miss_ratio", PERF_COUNT_HW_BRANCH_MISSES, PERF_COUNT_HW_BRANCH_INSTRUCTIONS },
	{ "cache_miss_ratio", PERF_COUNT_HW_CACHE_MISSES, PERF_COUNT_HW_CACHE_REFERENCES },
};

static const char *const share_names[TOPDOWN_SHARE_COUNT] = { "retiring", "bad_speculation",
							      "frontend_bound", "backend_bound",
							      "smt_contention" };

static bool estimate(const struct source *source, const struct count_row *row, unsigned vcpu,
		     uint64_t *value)
{
	return row && counts_estimate(source->counts, row, source->span, vcpu, value);
}

static gint compare_parts(gconstpointer a, gconstpointer b, gpointer context)
{
	const struct count_row *row = ((void **)context)[0];
	const struct source *source = ((void **)context)[1];
	uint64_t first = ((uint64_t *)g_hash_table_lookup(row->parts, a))[source->span];
	uint64_t second = ((uint64_t *)g_hash_table_lookup(row->parts, b))[source->span];

	return COMPARE(second, first) ?: strcmp(a, b);
}

static void add_parts(json_object *list, const struct source *source, const struct count_row *row)
{
	const void *context[] = { row, source };
	g_autoptr(GList) names =
		g_list_sort_with_data(g_hash_table_get_keys(row->parts), compare_parts, context);

	for (const GList *name = names; name; name = name->next) {
		const uint64_t *values = g_hash_table_lookup(row->parts, name->data);
		json_object *part;

		if (!values[source->span])
			break;
		part = json_append_object(list);
		json_set_string(part, "name", name->data);
		json_set_number(part, "value", values[source->span]);
	}
}

static void add_event(json_object *event, const struct source *source, const struct count_row *row)
{
	struct counter_reading sum =
		counts_reading(source->counts, row, source->span, COUNTS_ALL_VCPUS);
	json_object *vcpus;
	uint64_t value;

	json_set_string(event, "name", row->name);
	json_set_string(event, "used", row->used);
	json_set_string(event, "unit", row->unit);
	if (!estimate(source, row, COUNTS_ALL_VCPUS, &value)) {
		json_object_object_add(event, "value", NULL);
		json_set_string(event, "not_counted", row->unsupported ?: DOCUMENT_NEVER_SCHEDULED);
		return;
	}
	json_set_number(event, "value", value);
	vcpus = json_add_array(event, "per_vcpu");
	for (unsigned i = 0; i < source->counts->vcpus; i++)
		json_object_array_add(vcpus, estimate(source, row, i, &value) ?
						     json_object_new_uint64(value) :
						     NULL);
	if (sum.enabled_ns) {
		json_set_number(event, "raw", sum.value);
		json_set_number(event, "enabled_ns", sum.enabled_ns);
		json_set_number(event, "running_ns", sum.running_ns);
	}
	if (g_hash_table_size(row->parts))
		add_parts(json_add_array(event, "parts"), source, row);
}

/* By meaning, since an event has several names. */
static const struct count_row *find_generic(const struct counts *counts, uint64_t config, bool user,
					    bool kernel)
{
	for (guint i = 0; i < counts->rows->len; i++) {
		const struct count_row *row = counts->rows->pdata[i];
		struct event_name name;

		if (row->from_perf && event_name_parse(row->name, &name, NULL) &&
		    name.attr.type == PERF_TYPE_HARDWARE && name.attr.config == config &&
		    name.user == user && name.kernel == kernel)
			return row;
	}
	return NULL;
}

/* Called for all vCPUs together first. One without a figure keeps null. */
static void set_metric(json_object *metrics, const struct source *source, const char *name,
		       unsigned vcpu, double value)
{
	json_object *metric = json_object_object_get(metrics, name);

	if (vcpu == COUNTS_ALL_VCPUS) {
		metric = json_add_object(metrics, name);
		json_object_object_add(metric, "value", json_object_new_double(value));
		json_object_array_put_idx(json_add_array(metric, "per_vcpu"),
					  source->counts->vcpus - 1, NULL);
	} else if (metric) {
		json_object_array_put_idx(json_get(metric, "/per_vcpu"), vcpu,
					  json_object_new_double(value));
	}
}

static void add_ratios(json_object *metrics, const struct source *source, unsigned vcpu)
{
	static const char *const modes[] = { "", ":k", ":u" };

	for (size_t i = 0; i < G_N_ELEMENTS(ratios); i++) {
		for (size_t mode = 0; mode < G_N_ELEMENTS(modes); mode++) {
			g_autofree char *name = g_strconcat(ratios[i].name, modes[mode], NULL);
			bool user = mode != 1, kernel = mode != 2;
			uint64_t above, below;

			if (estimate(source,
				     find_generic(source->counts, ratios[i].above, user, kernel),
				     vcpu, &above) &&
			    estimate(source,
				     find_generic(source->counts, ratios[i].below, user, kernel),
				     vcpu, &below) &&
			    below)
				set_metric(metrics, source, name, vcpu,
					   (double)above / (double)below);
		}
	}
}

static void add_topdown(json_object *metrics, const struct source *source, unsigned vcpu)
{
	const struct counts *counts = source->counts;
	uint64_t values[TOPDOWN_MAX_EVENTS] = { 0 };
	double shares[TOPDOWN_SHARE_COUNT];
	unsigned count;

	if (!counts->topdown.method)
		return;
	for (unsigned i = 0; i < counts->topdown.count; i++)
		if (!estimate(source, counts->topdown_rows[i], vcpu, &values[i]))
			return;
	count = topdown_shares(&counts->topdown, values, shares);
	for (unsigned i = 0; i < MIN(count, TOPDOWN_SHARE_COUNT); i++)
		set_metric(metrics, source, share_names[i], vcpu, shares[i]);
}

json_object *document_make(const struct counts *counts, enum span span)
{
	const struct source source = { counts, span };
	json_object *document = json_object_new_object(), *events, *metrics;

	json_set_number(document, "schema", 1);
	json_set_string(document, "span", span == SPAN_TOTAL ? "total" : "interval");
	json_set_string(document, "accel", counts->accel);
	json_set_string(document, "clock", counts->clock);
	json_set_number(document, "vcpus", counts->vcpus);
	json_set_number(document, "elapsed_ns", counts->elapsed_ns[span]);
	json_set_number(document, "until_ns", counts->elapsed_ns[SPAN_TOTAL]);
	events = json_add_array(document, "events");
	for (guint i = 0; i < counts->rows->len; i++)
		add_event(json_append_object(events), &source, counts->rows->pdata[i]);
	metrics = json_add_object(document, "metrics");
	for (unsigned i = 0; i <= counts->vcpus; i++) {
		add_ratios(metrics, &source, i ? i - 1 : COUNTS_ALL_VCPUS);
		add_topdown(metrics, &source, i ? i - 1 : COUNTS_ALL_VCPUS);
	}
	return document;
}
