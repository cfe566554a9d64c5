/* Whole call paths as rows: those on which tasks sleep, and those that run with interrupts off. */
#pragma once

#include "host/profile/naming.h"

enum paths_kind {
	PATHS_ASLEEP,	/* by task; the longest is one absence */
	PATHS_IRQS_OFF, /* the longest is a run of samples with no other path and no interrupts
			   between */
};

struct path {
	uint32_t node; /* in the tree of @names */
	char *task;    /* escaped; empty unless paths are by task */
	struct tally all;
	struct tally longest;
};

struct paths {
	enum paths_kind kind;
	struct profile *names;
	GPtrArray *paths; /* the heaviest first */
};

struct paths *paths_collect(const GPtrArray *recordings, const struct profile_options *options,
			    enum paths_kind kind, GError **error);
void paths_free(struct paths *paths);
DEFINE_OWNED(paths);
