/* Copies of the debug data and sources of recorded code, which outlast the next build. */
#pragma once

#include "base/cancel.h"
#include "symbols/debug/code.h"

/* The parts of a copy. */
#define DEBUG_CACHE_FILE "debug"
#define DEBUG_CACHE_SOURCES "sources"
#define DEBUG_CACHE_REFUSAL "refusal" /* in place of the others */

/* Where @part of the copy for @code would be. NULL if nothing tells its build from others. */
char *debug_cache_path(const struct code *code, const char *part);

/* The debug file of the copy, or NULL. The copy counts as just used. */
char *debug_cache_find(const struct code *code);

/* Copies the debug file @path of @code, and its sources. If that fails, no part of them is left. */
void debug_cache_store(const struct code *code, const char *path, const struct cancel *cancel);

/* Why the last store for @code failed, as a clause; or NULL. */
char *debug_cache_refusal(const struct code *code);
