/* One table, as RFC 4180 has it. Programs rely on the columns: only ever add. */
#include <inttypes.h>

#include "base/text.h"
#include "host/report/report.h"

/*
 * Quotes do not stop a spreadsheet from running a formula, but an apostrophe does. Where ';' is
 * the separator it would begin a new cell, even inside quotes.
 */
static void append_text(GString *out, const char *text)
{
	g_autofree char *safe = text_escape(text);
	char first = safe[strspn(safe, " ")];

	g_string_append(out, first && strchr("=+-@", first) ? "\"'" : "\"");
	for (const char *c = safe; *c; c++) {
		if (*c == ';')
			g_string_append(out, "\\x3b");
		else if (*c == '"')
			g_string_append(out, "\"\"");
		else
			g_string_append_c(out, *c);
	}
	g_string_append(out, "\",");
}

#define TALLY_COLUMNS(name) name "," name "_weight," name "_percent,"

static void append_tally(GString *out, struct tally tally, const struct profile *profile)
{
	g_string_append_printf(out, "%" PRIu64 ",%" PRIu64 ",%.4f,", tally.samples, tally.weight,
			       text_percent(tally.weight, profile->all.weight));
}

/* On every row, as the format has no comments. */
#define RUN_COLUMNS "event,unit,accel,kernel\r\n"

static void end_row(GString *out, const struct profile *profile)
{
	append_text(out, profile->event->used);
	append_text(out, profile->event->unit);
	append_text(out, profile->facts->accel);
	append_text(out, profile->facts->kernel.release);
	g_string_truncate(out, out->len - 1);
	g_string_append(out, "\r\n");
}

static void append_functions(GString *out, const struct profile *profile, unsigned limit)
{
	g_string_append(out, "function,module,inlined," TALLY_COLUMNS("self"));
	g_string_append(out, TALLY_COLUMNS("total") TALLY_COLUMNS("irqs_off") RUN_COLUMNS);
	for (guint i = 0; i < report_shown(profile->functions, limit); i++) {
		const struct profile_function *function = profile->functions->pdata[i];

		append_text(out, function->name);
		append_text(out, function->module);
		g_string_append(out, function->inlined ? "1," : "0,");
		append_tally(out, function->self, profile);
		append_tally(out, function->total, profile);
		append_tally(out, function->irqs_off, profile);
		end_row(out, profile);
	}
}

static void append_groups(GString *out, const struct profile *profile,
			  const struct grouping *grouping, unsigned limit)
{
	const struct grouping *key;

	/* The name of a field is the guest's. */
	for (unsigned i = 0; (key = grouping_part(grouping, i)); i++) {
		if (key->field)
			append_text(out, key->name);
		else
			g_string_append_printf(out, "%s,", key->name);
	}
	g_string_append(out, TALLY_COLUMNS("self") TALLY_COLUMNS("irqs_off") RUN_COLUMNS);
	for (guint i = 0; i < report_shown(profile->groups, limit); i++) {
		const struct profile_group *group = profile->groups->pdata[i];

		for (char **name = group->names; *name; name++)
			append_text(out, *name);
		append_tally(out, group->self, profile);
		append_tally(out, group->irqs_off, profile);
		end_row(out, profile);
	}
}

static void append_initcalls(GString *out, const struct profile *profile, unsigned limit)
{
	OWNED(row_table) initcalls = boot_initcalls(profile);

	g_string_append(out, "initcall,module," TALLY_COLUMNS("total") RUN_COLUMNS);
	for (guint i = 0; i < report_shown(initcalls->rows, limit); i++) {
		const struct initcall *row = initcalls->rows->pdata[i];

		append_text(out, row->function->name);
		append_text(out, row->function->module);
		append_tally(out, row->total, profile);
		end_row(out, profile);
	}
}

void report_csv(GString *out, const struct profile *profile, const struct report_options *options)
{
	if (options->boot)
		append_initcalls(out, profile, options->limit);
	else if (options->grouping)
		append_groups(out, profile, options->grouping, options->limit);
	else
		append_functions(out, profile, options->limit);
}
