/* One page that holds its style, its script and its data. model.js reads what this writes. */
#include "host/export/web/html.h"

#include <math.h>

#include "host/export/web/cells.h"
#include "host/export/web/heading.h"
#include "x86/error.h"

/* The build makes these from the files beside this one. */
extern const unsigned char page_body[], page_style[], page_script[];

/* LEB128. */
static void put_number(GByteArray *bytes, uint64_t number)
{
	do {
		uint8_t byte = (number & 0x7f) | (number > 0x7f ? 0x80 : 0);

		g_byte_array_append(bytes, &byte, 1);
		number >>= 7;
	} while (number);
}

static void set_bytes(json_object *data, const char *key, const GByteArray *bytes)
{
	g_autofree char *text = g_base64_encode(bytes->data, bytes->len);

	info_set_string(data, key, text);
}

static void describe_names(json_object *data, const struct profile *names)
{
	static const char *const kinds[] = {
		[FUNCTION_OTHER] = "other",	[FUNCTION_KERNEL] = "kernel",
		[FUNCTION_MODULE] = "module",	[FUNCTION_USER] = "user",
		[FUNCTION_WAITING] = "waiting",
	};
	json_object *functions = info_add_array(data, "functions");
	g_autoptr(GByteArray) bytes = g_byte_array_new();

	for (guint i = 0; i < names->functions->len; i++) {
		const struct profile_function *function = names->functions->pdata[i];
		json_object *row = json_object_new_array();

		info_append_string(row, function->name);
		info_append_string(row, function->module);
		info_append_string(row, kinds[function->kind]);
		json_object_array_add(row, json_object_new_boolean(function->inlined));
		json_object_array_add(functions, row);
	}
	for (uint32_t index = 1; index < names->tree.nodes->len; index++) {
		const struct call_node *node = calltree_node(&names->tree, index);

		put_number(bytes, index - node->parent);
		put_number(bytes, node->function->id);
	}
	info_set_number(data, "nodeCount", names->tree.nodes->len);
	set_bytes(data, "nodes", bytes);
}

/* A cell starts with the step from the last one's stack, or with 0, its slice, lane and stack. */
static void describe_cells(json_object *data, const struct cells *cells)
{
	g_autoptr(GByteArray) bytes = g_byte_array_new();

	for (guint i = 0; i < cells->list->len; i++) {
		const struct cell *cell = cells_at(cells, i), *last = i ? cell - 1 : NULL;

		if (last && last->slice == cell->slice && last->lane == cell->lane) {
			put_number(bytes, cell->stack - last->stack);
		} else {
			put_number(bytes, 0);
			put_number(bytes, cell->slice);
			put_number(bytes, cell->lane);
			put_number(bytes, cell->stack);
		}
		put_number(bytes, cell->tally.samples);
		put_number(bytes, cell->tally.weight);
	}
	info_set_number(data, "sliceNs", cells->slice_ns);
	info_set_number(data, "cellCount", cells->list->len);
	set_bytes(data, "cells", bytes);
}

static void append_data(GString *out, const struct profile *profile, const struct cells *cells,
			const struct html_comparison *comparison)
{
	g_autoptr(json_object) data = json_object_new_object();
	const char *text;

	info_set_string(data, "unit", info_string(profile->event, "/unit"));
	info_set_number(data, "recordings", profile->recordings);
	describe_names(data, cells->names);
	describe_cells(data, cells);
	if (comparison) {
		json_object *scales = info_add_array(data, "scales");

		json_object_array_add(scales, json_object_new_double(comparison->base_scale));
		json_object_array_add(scales, json_object_new_double(comparison->scale));
	}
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

static void append_head(GString *out, const char *title)
{
	g_autofree char *script = policy_hash(page_script);
	g_autofree char *style = policy_hash(page_style);

	markup_append(out,
		      "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
		      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
		      "script-src 'sha256-%s'; style-src 'sha256-%s'; base-uri 'none'; "
		      "form-action 'none'; require-trusted-types-for 'script'\">\n"
		      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
		      "<title>%s · tprof-vm</title>\n",
		      script, style, title);
	g_string_append_printf(out, "<style>%s</style>\n", page_style);
}

/* It is markup, not data, so that a viewer that runs no script still shows it. */
static void append_heading(GString *out, const struct export_job *job, const char *summary)
{
	g_autoptr(GPtrArray) lines = heading_lines(job);
	g_autoptr(GPtrArray) verdict = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);

	heading_add(verdict, summary);
	heading_add(notes, job->notes);
	append_head(out, lines->len ? lines->pdata[0] : "Profile");
	g_string_append(out, "<header>\n");
	for (guint i = 0; i < lines->len; i++)
		markup_append(out, i ? "<p>%s</p>\n" : "<h1>%s</h1>\n", (char *)lines->pdata[i]);
	for (guint i = 0; i < verdict->len; i++)
		markup_append(out, "<p class=\"verdict\">%s</p>\n", (char *)verdict->pdata[i]);
	for (guint i = 0; i < notes->len; i++)
		markup_append(out, "<p class=\"note\">%s</p>\n", (char *)notes->pdata[i]);
	g_string_append(out, "</header>\n");
}

static void append_page(const struct export_job *job, const struct cells *cells,
			const struct html_comparison *comparison)
{
	append_heading(job->out, job, comparison ? comparison->summary : NULL);
	g_string_append(job->out, (const char *)page_body);
	append_data(job->out, job->profile, cells, comparison);
	g_string_append_printf(job->out, "<script>%s</script>\n</html>\n", page_script);
}

bool export_html(const struct export_job *job, GError **error)
{
	OWNED(cells) cells = cells_of_samples(job, error);

	if (!cells)
		return false;
	append_page(job, cells, NULL);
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
	append_page(job, cells, comparison);
	return true;
}
