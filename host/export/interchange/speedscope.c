/* speedscope's own JSON: the sum of all, and then each vCPU in order of time. */
#include <inttypes.h>

#include "base/sorted.h"
#include "host/export/interchange/stacks.h"

/* Samples in a row with one stack. */
struct run {
	uint32_t site;
	uint64_t weight;
};

struct writer {
	const struct export_job *job;
	struct stacks *stacks;
	GTree *lanes;  /* arrays of struct run, by recording and then by vCPU */
	GArray *sums;  /* of struct run, by site */
	GArray *paths; /* by site: its frames as text, once they are needed */
};

#define VCPU_BITS 16

static int compare_lanes(const void *a, const void *b, void *unused)
{
	return COMPARE((uintptr_t)a, (uintptr_t)b);
}

static void add_sample(void *context, const struct sample_row *sample, uint32_t site)
{
	struct writer *writer = context;
	void *lane =
		(void *)((uintptr_t)writer->stacks->recording_index << VCPU_BITS | sample->vcpu);
	GArray *runs = g_tree_lookup(writer->lanes, lane);
	struct run *sum = array_slot(writer->sums, site);

	if (!runs) {
		runs = g_array_new(false, false, sizeof(struct run));
		g_tree_insert(writer->lanes, lane, runs);
	}
	if (!runs->len || g_array_index(runs, struct run, runs->len - 1).site != site)
		g_array_append_vals(runs, &(struct run){ site, 0 }, 1);
	g_array_index(runs, struct run, runs->len - 1).weight += sample->period;
	*sum = (struct run){ site, sum->weight + sample->period };
}

/* json-c writes "\/", so "</script>" ends no element that the file is put in. */
static void append_field(GString *out, const char *key, const char *text, const char *after)
{
	g_autoptr(json_object) string = json_object_new_string(text);

	g_string_append_printf(out, "\"%s\":%s%s", key, json_object_to_json_string(string), after);
}

static void append_frames(GString *out, const GPtrArray *functions)
{
	g_string_append(out, "\"shared\":{\"frames\":[");
	for (guint i = 0; i < functions->len; i++) {
		const struct profile_function *function = functions->pdata[i];

		g_string_append(out, i ? ",\n{" : "\n{");
		append_field(out, "name", function->name, ",");
		append_field(out, "file", function->module, "}");
	}
	g_string_append(out, "]},\n");
}

static void append_path(GString *out, const struct stacks *stacks, uint32_t index)
{
	const struct site *site = stacks_site(stacks, index);

	if (site->caller)
		append_path(out, stacks, site->caller);
	g_string_append_printf(out, site->caller ? ",%u" : "%u", site->function->id - 1);
}

static const char *path_of(struct writer *writer, uint32_t site)
{
	char **path = array_slot(writer->paths, site);

	if (!*path) {
		g_autoptr(GString) text = g_string_new("[");

		append_path(text, writer->stacks, site);
		*path = stacks_keep(writer->stacks, g_string_append_c(text, ']'));
	}
	return *path;
}

/* By hand, as a tree of JSON objects for a million samples would take gigabytes. */
static void append_profile(struct writer *writer, const char *name, const GArray *runs)
{
	bool is_time = writer->job->profile->event->weighs_time;
	g_autoptr(GString) weights = g_string_new(NULL);
	GString *out = writer->job->out;
	uint64_t total = 0;

	g_string_append(out, "{\"type\":\"sampled\",");
	append_field(out, "name", name, ",");
	append_field(out, "unit", is_time ? "nanoseconds" : "none", ",\"samples\":[");
	for (guint i = 0; i < runs->len; i++) {
		const struct run *run = &g_array_index(runs, struct run, i);
		char number[24];

		if (!run->site)
			continue;
		g_snprintf(number, sizeof(number), "%s%" PRIu64, weights->len ? "," : "",
			   run->weight);
		g_string_append(out, weights->len ? ",\n" : "\n");
		g_string_append(out, path_of(writer, run->site));
		g_string_append(weights, number);
		total += run->weight;
	}
	g_string_append(out, "],\n\"weights\":[");
	g_string_append(out, weights->str);
	g_string_append_printf(out, "],\n\"startValue\":0,\"endValue\":%" PRIu64 "}", total);
}

static gboolean append_lane(void *lane, void *runs, void *context)
{
	struct writer *writer = context;
	g_autoptr(GString) name = g_string_new(NULL);

	if (writer->job->recordings->len > 1)
		g_string_printf(name, "recording %" PRIuPTR ", ",
				((uintptr_t)lane >> VCPU_BITS) + 1);
	g_string_append_printf(name, "vCPU %u", (uint16_t)(uintptr_t)lane);
	append_profile(writer, name->str, runs);
	g_string_append(writer->job->out, ",\n");
	return false;
}

static void append_file(struct writer *writer)
{
	const struct export_job *job = writer->job;
	g_autofree char *title = g_strndup(job->header, strcspn(job->header, "\n"));
	g_autofree char *description = g_strconcat(job->header, job->notes, NULL);

	g_string_append(job->out,
			"{\"$schema\":\"https://www.speedscope.app/file-format-schema.json\",\n");
	append_field(job->out, "exporter", "tprof-vm@" TPROF_VM_VERSION, ",\n");
	append_field(job->out, "name", title, ",\n");
	append_field(job->out, "description", description, ",\n");
	append_frames(job->out, writer->stacks->names->functions);
	g_string_append(job->out, "\"profiles\":[");
	/* The first is the one that opens, so it has the totals of a report. */
	if (g_tree_nnodes(writer->lanes) != 1) {
		append_profile(writer, "all, summed by stack", writer->sums);
		g_string_append(job->out, ",\n");
	}
	g_tree_foreach(writer->lanes, append_lane, writer);
	g_string_truncate(job->out, job->out->len - strlen(",\n"));
	g_string_append(job->out, "]}\n");
}

bool export_speedscope(const struct export_job *job, GError **error)
{
	OWNED(stacks) stacks = stacks_new();
	g_autoptr(GTree) lanes =
		g_tree_new_full(compare_lanes, NULL, NULL, (GDestroyNotify)g_array_unref);
	g_autoptr(GArray) sums = g_array_new(false, true, sizeof(struct run));
	g_autoptr(GArray) paths = array_new(char *);
	struct writer writer = { job, stacks, lanes, sums, paths };

	if (!stacks_read(stacks, job, job->options->inlined, add_sample, &writer, error))
		return false;
	append_file(&writer);
	return true;
}
