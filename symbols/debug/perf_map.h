/* The names that a program gives its generated code in /tmp/perf-PID.map. */
#pragma once

#include "symbols/image/symtab.h"

/* Of all the maps in one recording. */
#define PERF_MAP_MAX_TOTAL (128 * MIB)

/*
 * Each line is "ADDRESS SIZE NAME", with both numbers in hexadecimal; any other is skipped. Where
 * two overlap the later one holds, as code takes the place of code that was thrown away.
 */
struct symtab *perf_map_parse(struct bytes text);
