/* A verdict for people and for machines. */
#pragma once

#include "host/compare/verdict.h"

/* Lines of escaped text: the answer; and what made the runs, with what they lost. */
void summary_answer(GString *out, const struct runs *runs, const struct verdict *verdict);
void summary_runs(GString *out, const struct runs *runs);

/*
 * An object with a member for the key of each function: its "finding" in words, the "rank" by which
 * tables order that, its "base" cost, what was "added", and the "interval" of that.
 */
json_object *summary_findings(const struct runs *runs, const struct verdict *verdict);

typedef void summary_writer(GString *out, const struct runs *runs, const struct verdict *verdict);

summary_writer summary_text, summary_markdown, summary_junit, summary_json;
