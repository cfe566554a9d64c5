#include "host/event/pause_limit.h"

#include <sys/param.h>

#define PAUSES_AVERAGED 8

/* Each update makes up for this share of the time by which the run is over the limit. */
#define EXCESS_PER_UPDATE 0.25

struct pause_gaps pause_limit_update(struct pause_limit *limit)
{
	struct pause_limit before = *limit;
	double count, paused_ns, weight, excess_ns;

	limit->count = limit->pauses->count;
	limit->total_ns = limit->pauses->total_ns;
	limit->watched_ns = limit->pauses->watched_ns;
	count = (double)MAX(limit->count - before.count, 1);
	paused_ns = (double)(limit->total_ns - before.total_ns);
	weight = before.count ? MIN(count / PAUSES_AVERAGED, 1) : 1;
	limit->pause_ns += weight * (paused_ns / count - limit->pause_ns);
	excess_ns = MAX((double)limit->total_ns - limit->share * (double)limit->watched_ns, 0);
	return (struct pause_gaps){
		.seen_ns = ((double)(limit->watched_ns - before.watched_ns) - paused_ns) / count,
		.wanted_ns =
			(limit->pause_ns + EXCESS_PER_UPDATE * excess_ns / count) / limit->share -
			limit->pause_ns,
	};
}
