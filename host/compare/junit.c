#include "host/compare/junit.h"

void junit_begin(struct junit *junit, const char *suite)
{
	*junit = (struct junit){ .suite = suite, .cases = g_string_new(NULL) };
}

void junit_add(struct junit *junit, const char *name, enum junit_result result, const char *message,
	       const char *text)
{
	const char *element = result == JUNIT_FAILED ? "failure" : "error";
	g_autofree char *body =
		result == JUNIT_PASSED ?
			g_markup_printf_escaped("<system-out>%s</system-out>", text) :
			g_markup_printf_escaped("<%s message=\"%s\">%s</%s>", element, message,
						text, element);
	g_autofree char *start = g_markup_printf_escaped("<testcase classname=\"%s\" name=\"%s\">",
							 junit->suite, name);

	g_string_append_printf(junit->cases, "  %s%s</testcase>\n", start, body);
	junit->counts[result]++;
}

void junit_end(struct junit *junit, GString *out)
{
	const unsigned *counts = junit->counts;

	g_string_append_printf(out,
			       "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
			       "<testsuite name=\"%s\" tests=\"%u\" failures=\"%u\" "
			       "errors=\"%u\">\n%s</testsuite>\n</testsuites>\n",
			       junit->suite,
			       counts[JUNIT_PASSED] + counts[JUNIT_FAILED] + counts[JUNIT_ERROR],
			       counts[JUNIT_FAILED], counts[JUNIT_ERROR], junit->cases->str);
	g_string_free(g_steal_pointer(&junit->cases), true);
}
