/* Prints the page that compares two recordings, for tests/system/test_page.py to open. */
#include <stdio.h>

#include "host/export/web/html.h"

static struct profile *load(const char *path, GError **error)
{
	OWNED(recording) recording = recording_open(path, error);
	OWNED(profile) profile = profile_new();

	if (!recording || !profile_add(profile, recording, &(struct profile_options){ 0 }, error))
		return NULL;
	profile_finish(profile);
	return g_steal_pointer(&profile);
}

static bool compare(char **arguments, GString *out, GError **error)
{
	OWNED(profile) base = load(arguments[0], error);
	OWNED(profile) changed = base ? load(arguments[2], error) : NULL;
	const struct export_job job = { .profile = changed, .header = "Comparison\n", .out = out };
	const struct html_comparison comparison = { base, g_ascii_strtod(arguments[1], NULL),
						    g_ascii_strtod(arguments[3], NULL),
						    arguments[4] };

	return changed && export_html_comparison(&job, &comparison, error);
}

int main(int argc, char **argv)
{
	g_autoptr(GString) out = g_string_new(NULL);
	g_autoptr(GError) error = NULL;

	if (argc != 6) {
		fputs("usage: test_page BASE SCALE NEW SCALE SUMMARY\n", stderr);
		return 2;
	}
	if (!compare(argv + 1, out, &error)) {
		fprintf(stderr, "%s\n", error->message);
		return 2;
	}
	return fputs(out->str, stdout) < 0;
}
