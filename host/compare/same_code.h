/* Whether a function is the same on both sides, but for the addresses and offsets that it uses. */
#pragma once

#include "host/compare/runs.h"

struct same_code;

/* @runs, which must outlive the result, have counted their instructions. */
struct same_code *same_code_new(const struct runs *runs);
void same_code_free(struct same_code *same);
DEFINE_OWNED(same_code);

/* Whether @function has the same instructions, and runs as many. False if that is not known. */
bool same_code_runs(struct same_code *same, const char *function);
