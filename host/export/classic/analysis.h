/* The table of NetBSD's "tprof analyze". */
#pragma once

#include "host/export/classic/tprof.h"

struct analysis_options {
	gboolean merge_cpus, kernel_only, merge_lwps, merge_processes, by_symbol;
	int64_t pid; /* or -1 for all */
};

struct analysis;

struct analysis *analysis_new(const struct analysis_options *options);
void analysis_free(struct analysis *analysis);
DEFINE_OWNED(analysis);

/* Its context is an analysis. */
tprof_visitor analysis_add;

void analysis_report(GString *out, const struct analysis *analysis);
