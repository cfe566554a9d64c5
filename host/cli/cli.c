#include "host/cli/cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/number.h"
#include "base/text.h"
#include "host/output/destination.h"
#include "host/report/report.h"
#include "symbols/image/locate.h"

static void drop_first(char **arguments)
{
	g_free(*arguments);
	memmove(arguments, arguments + 1, (g_strv_length(arguments + 1) + 1) * sizeof(char *));
}

/* A letter that a command has for an option of its own means only that. */
static void add_shared(GOptionContext *context, GOptionEntry entry, const GOptionEntry *own)
{
	for (; own->long_name; own++)
		if (own->short_name == entry.short_name)
			entry.short_name = 0;
	g_option_context_add_main_entries(context, (GOptionEntry[]){ entry, { 0 } }, NULL);
}

bool cli_parse(struct cli_call *call, const GOptionEntry *entries, const GOptionEntry *shared,
	       GError **error)
{
	const struct cli_command *command = call->command;
	g_autofree char *usage = g_strdup_printf("tprof-vm %s", command->name);
	g_autoptr(GOptionContext) context = g_option_context_new(command->arguments);
	g_autoptr(GError) failure = NULL;

	g_set_prgname(usage);
	g_option_context_set_summary(context, command->summary);
	/* Whatever follows COMMAND's name is COMMAND's. */
	g_option_context_set_strict_posix(context, strstr(command->arguments, "COMMAND") != NULL);
	g_option_context_add_main_entries(context, entries, NULL);
	for (; shared && shared->long_name; shared++)
		add_shared(context, *shared, entries);
	if (!g_option_context_parse_strv(context, &call->arguments, &failure)) {
		failure->message[0] = g_ascii_tolower(failure->message[0]);
		return fail(error, "%s\n'%s --help' lists the options.", failure->message, usage);
	}
	drop_first(call->arguments);
	if (g_strcmp0(call->arguments[0], "--") == 0)
		drop_first(call->arguments);
	return true;
}

bool cli_was_given(const GOptionEntry *entry)
{
	return entry->arg == G_OPTION_ARG_NONE ? *(gboolean *)entry->arg_data :
						 *(void **)entry->arg_data != NULL;
}

void cli_free_options(const void *table)
{
	for (const GOptionEntry *entries = table; entries->long_name; entries++) {
		if (entries->arg == G_OPTION_ARG_FILENAME)
			g_clear_pointer((char **)entries->arg_data, g_free);
		else if (entries->arg == G_OPTION_ARG_FILENAME_ARRAY)
			g_clear_pointer((char ***)entries->arg_data, g_strfreev);
	}
}

bool cli_parse_number(const char *option, const char *text, uint64_t low, uint64_t high,
		      uint64_t *value, GError **error)
{
	if (!text || number_parse_whole(text, 10, low, high, value))
		return true;
	return fail(error, "%s '%s' is not a whole number from %" PRIu64 " to %" PRIu64, option,
		    text, low, high);
}

bool cli_parse_seconds(const char *option, const char *text, uint64_t *ns, GError **error)
{
	static const struct number_unit units[] = { { "", 1 }, { "s", 1 }, { 0 } };
	double seconds;

	if (!text)
		return true;
	if (!number_parse(text, units, 1e-3, 1e9, &seconds))
		return fail(error,
			    "%s '%s' is not a number of seconds above zero, such as 30 or 0.5",
			    option, text);
	*ns = (uint64_t)round(seconds * (double)NS_PER_S);
	return true;
}

bool cli_parse_interval(const char *option, const char *text, uint64_t least_ms, uint64_t *ns,
			GError **error)
{
	return cli_parse_seconds(option, text, ns, error) &&
	       (!text || *ns >= least_ms * NS_PER_MS ||
		fail(error, "%s '%s' is too short\nGive %g second%s or more.", option, text,
		     (double)least_ms / 1000, least_ms == 1000 ? "" : "s"));
}

bool cli_parse_percent(const char *option, const char *text, double least, double most,
		       double *percent, GError **error)
{
	static const struct number_unit units[] = { { "", 1 }, { "%", 1 }, { 0 } };

	return !text || number_parse(text, units, least, most, percent) ||
	       fail(error, "%s '%s' is not a percentage from %g to %g, such as 5 or 0.5", option,
		    text, least, most);
}

bool cli_parse_share(const char *option, const char *text, double most_percent, double *share,
		     GError **error)
{
	double percent = 0;

	if (!cli_parse_percent(option, text, 0.01, most_percent, &percent, error))
		return false;
	*share = text ? percent / 100 : *share;
	return true;
}

bool cli_parse_size(const char *option, const char *text, uint64_t *bytes, GError **error)
{
	/* As for QEMU, a bare number is in MiB. */
	static const struct number_unit units[] = {
		{ "K", 0x1p10 },   { "KB", 0x1p10 },
		{ "KiB", 0x1p10 }, { "M", 0x1p20 },
		{ "MB", 0x1p20 },  { "MiB", 0x1p20 },
		{ "G", 0x1p30 },   { "GB", 0x1p30 },
		{ "GiB", 0x1p30 }, { "T", 0x1p40 },
		{ "TB", 0x1p40 },  { "TiB", 0x1p40 },
		{ "", 0x1p20 },	   { 0 },
	};
	double size;

	if (!text)
		return true;
	if (!number_parse(text, units, 1, 0x1p42, &size))
		return fail(error, "%s '%s' is not a size of up to 4T, such as 512M or 2G", option,
			    text);
	*bytes = align_up((uint64_t)size, MIB);
	return true;
}

struct kernel *cli_load_kernel(const char *path, const char *vmlinux, const char *map,
			       GError **error)
{
	struct kernel_files files;
	struct kernel *kernel = NULL;

	if (locate_kernel(&files, path, vmlinux, error))
		kernel = kernel_load(
			&(struct kernel_sources){ files.image, files.vmlinux, .map = map }, error);
	kernel_files_clear(&files);
	return kernel;
}

void cli_say(const char *format, ...)
{
	g_autoptr(GString) out = g_string_new(NULL);
	g_autofree char *text = TEXT_OF_ARGUMENTS(format);

	report_paragraph(out, "tprof-vm: ", text);
	fputs(out->str, stderr);
}

void cli_say_all(const GPtrArray *messages)
{
	for (guint i = 0; i < messages->len; i++)
		cli_say("%s", (const char *)messages->pdata[i]);
}

bool cli_write(const GString *text, const char *path, GError **error)
{
	OWNED(destination) destination = destination_new(path);

	return destination_finish(destination, text, error);
}
