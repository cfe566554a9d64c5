/* Whole call paths as rows: those on which tasks sleep, and those that run with something off. */
#pragma once

#include "host/profile/naming.h"

enum paths_kind {
	PATHS_ASLEEP,	   /* by task; the longest is one off-CPU interval */
	PATHS_IRQS_OFF,	   /* the longest is an unbroken run of samples on the path */
	PATHS_PREEMPT_OFF, /* a stretch goes to the path that all its samples share */
};

struct path {
	uint32_t node; /* in the tree of @names */
	char *task;    /* escaped; empty unless paths are by task */
	char *kind;    /* of a wait: its first field, escaped; else empty */
	struct tally all;
	struct tally longest;
};

struct paths {
	enum paths_kind kind;
	struct profile *names;
	GPtrArray *paths; /* the heaviest first, or with preemption off the longest */
	char *kind_name;  /* of that field, or NULL */
};

struct paths *paths_collect(const GPtrArray *recordings, const struct profile_options *options,
			    enum paths_kind kind, GError **error);
void paths_free(struct paths *paths);
DEFINE_OWNED(paths);
