/* Whether line transfers are behind a change, and those of which members. */
#pragma once

#include "host/compare/runs.h"

#define TRANSFERS_MAX_MEMBERS 4

struct member_change {
	char *name;
	char *rival;	  /* with which it shares a line falsely, on the dearer side; or NULL */
	const char *kind; /* of its sharing on that side */
	double base_cycles, added_cycles; /* in one run */
};

/* It has no members unless transfers explain the change. */
struct transfers_change {
	double base_cycles, added_cycles;
	bool is_layout; /* the code does the same, and two members have come together or parted */
	unsigned count;
	struct member_change members[TRANSFERS_MAX_MEMBERS]; /* the largest change first */
};

struct verdict;

/* Whether the verdict has a change, for better or worse, that transfers could explain. */
bool transfers_may_explain(const struct runs *runs, const struct verdict *verdict);

/* Sets those of @verdict from the recordings of @with_transfers. Fails if they have none. */
bool transfers_explain(const struct runs *runs, struct verdict *verdict,
		       const struct runs *with_transfers, GError **error);
void transfers_clear(struct transfers_change *change);

/* In words: the largest change, for the verdict's line; and that of one member. */
char *transfers_describe(const struct transfers_change *change);
char *transfers_describe_member(const struct member_change *member);
