/* Copies of the debug data and sources of recorded code, which outlast the next build. */
#pragma once

#include "symbols/code.h"

/* The parts of a copy. */
#define DEBUG_CACHE_FILE "debug"
#define DEBUG_CACHE_SOURCES "sources"

/* Where @part of the copy for @code would be. NULL if nothing tells its build from others. */
char *debug_cache_path(const struct code *code, const char *part);

/* The debug file of the copy, or NULL. The copy counts as just used. */
char *debug_cache_find(const struct code *code);

/* Copies the debug file @path of @code. Like any store in the cache, it may fail. */
void debug_cache_store(const struct code *code, const char *path);
