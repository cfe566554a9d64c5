/* One page that holds its style, its script and its data. model.js reads what this writes. */
#include "host/export/web/html.h"

#include <math.h>

#include "base/encode.h"
#include "base/error.h"
#include "base/sorted.h"
#include "host/export/web/cells.h"
#include "host/export/web/heading.h"
#include "host/profile/estimate.h"

#define MAX_LISTED_FUNCTIONS 100
#define MAX_MARKS 1000

/* The build makes these from the files beside this one. */
extern const unsigned char page_body[], page_style[], page_script[];

static void set_bytes(json_object *data, const char *key, const GByteArray *bytes)
{
	g_autofree char *text = g_base64_encode(bytes->data, bytes->len);

	json_set_string(data, key, text);
}

static void describe_names(json_object *data, const struct profile *names)
{
	static const char *const kinds[] = {
		[FUNCTION_OTHER] = "other",	[FUNCTION_KERNEL] = "kernel",
		[FUNCTION_MODULE] = "module",	[FUNCTION_USER] = "user",
		[FUNCTION_WAITING] = "waiting",
	};
	json_object *functions = json_add_array(data, "functions");
	g_autoptr(GByteArray) bytes = g_byte_array_new();

	for (guint i = 0; i < names->functions->len; i++) {
		const struct profile_function *function = names->functions->pdata[i];
		json_object *row = json_object_new_array();

		json_append_string(row, function->name);
		json_append_string(row, function->module);
		json_append_string(row, kinds[function->kind]);
		json_object_array_add(row, json_object_new_boolean(function->inlined));
		json_object_array_add(functions, row);
	}
	for (uint32_t index = 1; index < names->tree.nodes->len; index++) {
		const struct call_node *node = calltree_node(&names->tree, index);

		encode_varint(bytes, index - node->parent);
		encode_varint(bytes, node->function->id);
	}
	json_set_number(data, "nodeCount", names->tree.nodes->len);
	set_bytes(data, "nodes", bytes);
}

/* A cell starts with 0, slice, lane and stack; or, if only the stack is new, with its step + 1. */
static void describe_cells(json_object *data, const struct cells *cells)
{
	g_autoptr(GByteArray) bytes = g_byte_array_new();

	for (guint i = 0; i < cells->list->len; i++) {
		const struct cell *cell = cells_at(cells, i), *last = i ? cell - 1 : NULL;

		if (last && last->slice == cell->slice && last->lane == cell->lane) {
			encode_varint(bytes, 1 + cell->stack - last->stack);
		} else {
			encode_varint(bytes, 0);
			encode_varint(bytes, cell->slice);
			encode_varint(bytes, cell->lane);
			encode_varint(bytes, cell->stack);
		}
		encode_varint(bytes, cell->spot);
		encode_varint(bytes, cell->tally.samples);
		encode_varint(bytes, cell->tally.weight);
	}
	json_set_number(data, "sliceNs", cells->slice_ns);
	json_set_number(data, "cellCount", cells->list->len);
	set_bytes(data, "cells", bytes);
}

static void describe_event(json_object *row, const struct html_event *event)
{
	json_set_string(row, "name", event->event->used);
	json_set_string(row, "unit", event->event->unit);
	json_set_string(row, "header", event->header);
	estimate_list(row, event->estimates);
	json_object_object_add(row, "blockEnds",
			       json_object_new_boolean(!!(event->traits & TRAIT_BLOCK_ENDS)));
}

static void describe_events(json_object *data, const struct export_job *job)
{
	const struct profile *profile = job->profile;
	struct html_event own = { profile->event, profile->traits, profile->estimates,
				  (char *)job->header };
	json_object *list = json_add_array(data, "events");

	describe_event(json_append_object(list), &own);
	for (guint i = 0; job->extras && i < job->extras->events->len; i++)
		describe_event(json_append_object(list),
			       &g_array_index(job->extras->events, struct html_event, i));
}

/* Phases are marked only for a single recording, as those of several would overlap. */
static void describe_marks(json_object *data, const GPtrArray *recordings)
{
	const struct recording *recording = recordings->len == 1 ? recordings->pdata[0] : NULL;
	json_object *list = json_add_array(data, "marks");

	if (!recording || recording->phases->len > MAX_MARKS)
		return;
	for (guint i = 0; i < recording->phases->len; i++) {
		const struct phase *phase = &g_array_index(recording->phases, struct phase, i);
		json_object *mark = json_append_object(list);

		json_set_escaped(mark, "name", phase->name);
		json_set_number(mark, "ns", recording_time(recording, phase->start_ns));
	}
}

static int compare_origins(const void *left, const void *right)
{
	const struct origin *a = left, *b = right;

	return COMPARE(b->samples, a->samples) ?: COMPARE(a->function, b->function);
}

static void describe_code(json_object *data, const struct cells *cells,
			  const struct html_extras *extras)
{
	g_autoptr(GList) origins =
		g_list_sort(g_hash_table_get_values(cells->origins), compare_origins);
	json_object *list = json_add_array(data, "code");
	size_t tried = 0;

	for (GList *item = origins; item && tried < MAX_LISTED_FUNCTIONS;
	     item = item->next, tried++) {
		const struct origin *origin = item->data;
		json_object *listing = extras->list_code(extras, origin->recording, &origin->place);

		if (!listing)
			continue;
		listing_shorten(listing, origin);
		json_set_number(listing, "function", origin->function);
		json_object_array_add(list, listing);
	}
}

static void describe_comparison(json_object *data, const struct profile *names,
				const struct html_comparison *comparison)
{
	json_object *object = json_add_object(data, "comparison");
	json_object *scales = json_add_array(object, "scales");
	json_object *findings = json_add_array(object, "findings");

	json_object_array_add(scales, json_object_new_double(comparison->base_scale));
	json_object_array_add(scales, json_object_new_double(comparison->scale));
	json_object_object_add(object, "stacks", json_object_new_boolean(comparison->has_stacks));
	for (guint i = 0; i < names->functions->len; i++) {
		const struct profile_function *function = names->functions->pdata[i];

		json_object_array_add(findings, json_object_get(json_object_object_get(
							comparison->findings, function->key)));
	}
}

static void append_data(GString *out, const struct export_job *job, const struct cells *cells,
			const struct html_comparison *comparison)
{
	g_autoptr(json_object) data = json_object_new_object();
	const char *text;

	json_set_number(data, "recordings", job->profile->recordings);
	describe_events(data, job);
	describe_names(data, cells->names);
	describe_cells(data, cells);
	lanes_describe(cells->lanes, data);
	if (comparison)
		describe_comparison(data, cells->names, comparison);
	else
		describe_marks(data, job->recordings);
	if (job->extras)
		describe_code(data, cells, job->extras);
	text = json_object_to_json_string_ext(data, JSON_C_TO_STRING_NOSLASHESCAPE);
	g_string_append(out, "<script type=\"application/json\" id=\"data\">");
	/* Both "</script" and "<!--" change where the element ends. */
	for (; *text; text++) {
		if (*text == '<')
			g_string_append(out, "\\u003c");
		else
			g_string_append_c(out, *text);
	}
	g_string_append(out, "</script>\n");
}

static char *policy_hash(const unsigned char *text)
{
	g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
	uint8_t digest[32];
	gsize size = sizeof(digest);

	g_checksum_update(checksum, text, -1);
	g_checksum_get_digest(checksum, digest, &size);
	return g_base64_encode(digest, size);
}

/* The first is the page's heading, if @leads. */
static void append_lines(GString *out, const char *text, const char *style, bool leads)
{
	g_autoptr(GPtrArray) lines = heading_lines(text);

	for (guint i = 0; i < lines->len; i++) {
		if (leads && !i)
			markup_append(out, "<h1>%s</h1>\n", (char *)lines->pdata[i]);
		else
			markup_append(out, "<p class=\"%s\">%s</p>\n", style,
				      (char *)lines->pdata[i]);
	}
}

/* It is markup, not data, so that a viewer that runs no script still shows it. */
static void append_heading(GString *out, const struct export_job *job,
			   const struct html_comparison *comparison)
{
	g_autoptr(GPtrArray) lines = heading_lines(comparison ? comparison->summary : job->header);
	g_autofree char *script = policy_hash(page_script);
	g_autofree char *style = policy_hash(page_style);

	markup_append(out,
		      "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
		      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
		      "script-src 'sha256-%s'; style-src 'sha256-%s'; base-uri 'none'; "
		      "form-action 'none'; require-trusted-types-for 'script'\">\n"
		      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
		      "<title>%s · tprof-vm</title>\n",
		      script, style, lines->len ? (char *)lines->pdata[0] : "Profile");
	g_string_append_printf(out, "<style>%s</style>\n<header>\n", page_style);
	if (comparison) {
		markup_append(out, "<div class=\"verdict %s\">\n", comparison->verdict);
		append_lines(out, comparison->summary, "", true);
		g_string_append(out, "</div>\n");
	}
	g_string_append(out, "<div id=\"run\">\n");
	append_lines(out, job->header, "", !comparison);
	g_string_append(out, "</div>\n");
	for (guint i = 0; i < job->profile->warnings->len; i++)
		append_lines(out, job->profile->warnings->pdata[i], "", false);
	append_lines(out, job->notes, "note", false);
	g_string_append(out, "</header>\n");
}

static void append_body(const struct export_job *job, const struct cells *cells,
			const struct html_comparison *comparison)
{
	g_string_append(job->out, (const char *)page_body);
	append_data(job->out, job, cells, comparison);
	g_string_append_printf(job->out, "<script>%s</script>\n</html>\n", page_script);
}

bool export_html(const struct export_job *job, GError **error)
{
	OWNED(cells) cells = cells_of_samples(job, error);

	if (!cells)
		return false;
	append_heading(job->out, job, NULL);
	if (!histograms_append(job, error) || !sharing_append(job, error))
		return false;
	append_body(job, cells, NULL);
	return true;
}

static bool is_scale(double scale)
{
	return isfinite(scale) && scale > 0;
}

bool export_html_comparison(const struct export_job *job, const struct html_comparison *comparison,
			    GError **error)
{
	OWNED(cells) cells = NULL;

	if (!is_scale(comparison->base_scale) || !is_scale(comparison->scale))
		return fail(error, "a side of the comparison has no cost per run\n"
				   "Give each side at least one recording.");
	cells = cells_of_sides(comparison->base, job->profile);
	append_heading(job->out, job, comparison);
	append_body(job, cells, comparison);
	return true;
}
