#include "host/export/export.h"

#include "base/error.h"

/* Small enough to stay in the cache. */
#define PIECE_SIZE (256 * KIB)

static const struct export_format formats[] = {
	{ "folded", "one line for each stack, for flame graph tools", export_folded, false },
	{ "html", "one page with flame graphs, a table and a timeline", export_html, false },
	{ "svg", "a static flame graph", export_svg, false },
	{ "pprof", "for go tool pprof, Pyroscope and Parca", export_pprof, true },
	{ "speedscope", "for speedscope", export_speedscope, false },
	{ "perf-script", "each sample, for the Firefox Profiler and the FlameGraph scripts",
	  export_perf_script, false },
	{ "perfetto", "all events on one timeline, for Perfetto", export_perfetto, false },
	{ "gmon", "gmon.out, for gprof", export_gmon, true },
	{ "readprofile", "a /proc/profile; --map-out writes its map", export_readprofile, true },
	{ "tprof", "tprof.out, for NetBSD's tprof analyze", export_tprof, true },
};

const struct export_format *export_find(const char *name, GError **error)
{
	g_autoptr(GString) known = g_string_new(NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
		if (g_strcmp0(name, formats[i].name) == 0)
			return &formats[i];
		g_string_append_printf(known, "\n--format %s: %s", formats[i].name,
				       formats[i].description);
	}
	if (!name)
		return fail_null(error, "export needs a format%s", known->str);
	return fail_null(error, "unknown format '%s'%s", name, known->str);
}

void export_drain(const struct export_job *job, GError **failure)
{
	if (job->out->len >= PIECE_SIZE && !*failure &&
	    destination_write(job->destination, job->out, failure))
		g_string_truncate(job->out, 0);
}
