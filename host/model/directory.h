/*
 * Keeps the caches of several cores coherent. It knows who has each line, takes it away from them
 * for a write, and makes those who want one line at the same time queue for it.
 */
#pragma once

#include "host/model/schedule.h"

struct caches;
struct directory;

struct line_request {
	unsigned core;
	uint64_t line;
	uint64_t time; /* as in the schedule */
	bool writes;
};

struct line_grant {
	uint32_t cycles;  /* until the line is there; 0 unless it comes from another core */
	bool is_far;	  /* that core is in another group */
	bool is_writable; /* further writes need no request */
};

/* No RAM lies at or above the line @end. Each core adds its caches to @cores as it starts. */
struct directory *directory_new(struct caches *const *cores, struct schedule *schedule,
				uint64_t end, struct pool *pool);

/* For a read of a line that the core does not have, and a write to one that is not writable. */
struct line_grant directory_request(struct directory *directory,
				    const struct line_request *request);
