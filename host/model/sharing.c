#include "host/model/sharing.h"

#include <string.h>

#include "host/model/parameters.h"

#define WATCHED_LINES 16384

/* When something was last done, and when last by a core other than that. Accesses are the clock. */
struct history {
	uint32_t last, last_by_other;
	uint32_t core;
};

struct watched_line {
	uint32_t clock;
	struct kind_of_use {
		struct history bytes[LINE_SIZE], any;
		struct line_use last, last_by_other;
	} reads, writes;
	struct visit {
		uint32_t used, wrote;
		uint32_t since;	 /* what it had seen of the line before its last transfer */
		uint8_t first;	 /* the byte for which that was */
		uint64_t needed; /* the bytes after whose last transfer it used others that were
				    written */
	} cores[];
};

struct sharing {
	struct table table;
	size_t line_size;
	uint8_t *lines; /* by slot */
};

struct sharing *sharing_new(unsigned cores, struct pool *pool)
{
	struct sharing *sharing = pool_alloc(pool, sizeof(*sharing));

	table_init(&sharing->table, WATCHED_LINES, L2_WAYS, pool);
	sharing->line_size = sizeof(struct watched_line) + cores * sizeof(struct visit);
	sharing->lines = pool_alloc(pool, (WATCHED_LINES + 1) * sharing->line_size);
	return sharing;
}

static struct watched_line *line_in(const struct sharing *sharing, uint32_t slot)
{
	return (struct watched_line *)(sharing->lines + slot * sharing->line_size);
}

static void record(struct history *history, unsigned core, uint32_t now)
{
	*history = (struct history){ now,
				     history->core == core ? history->last_by_other : history->last,
				     core };
}

static uint32_t by_others(const struct history *history, unsigned core)
{
	return history->core == core ? history->last_by_other : history->last;
}

static bool others_used(const struct kind_of_use *kind, unsigned core, uint32_t since,
			struct line_use use)
{
	for (unsigned byte = use.offset; byte < use.offset + use.size; byte++)
		if (by_others(&kind->bytes[byte], core) > since)
			return true;
	return false;
}

void sharing_note(struct sharing *sharing, unsigned core, uint64_t line, struct line_use use)
{
	uint32_t slot = table_peek(&sharing->table, line);
	struct watched_line *watched = line_in(sharing, slot);
	struct visit *visit = &watched->cores[core];
	struct kind_of_use *kind = use.writes ? &watched->writes : &watched->reads;

	if (!slot)
		return;
	if (!++watched->clock)
		return (void)table_drop(&sharing->table, line);
	if (use.offset != visit->first && others_used(&watched->writes, core, visit->since, use))
		visit->needed |= 1ULL << visit->first;
	visit->used = watched->clock;
	if (use.writes)
		visit->wrote = watched->clock;
	if (kind->any.core != core)
		kind->last_by_other = kind->last;
	kind->last = use;
	record(&kind->any, core, watched->clock);
	for (unsigned byte = use.offset; byte < use.offset + use.size; byte++)
		record(&kind->bytes[byte], core, watched->clock);
}

/* Takes in the uses of one kind that other cores than @core have made after @since. */
static void consider(const struct kind_of_use *kind, unsigned core, uint32_t since,
		     struct transfer *transfer)
{
	if (transfer->kind == SHARING_TRUE || by_others(&kind->any, core) <= since)
		return;
	if (others_used(kind, core, since, transfer->own))
		transfer->kind = SHARING_TRUE;
	if (transfer->kind == SHARING_FALSE)
		return;
	transfer->kind = transfer->kind ?: SHARING_FALSE;
	transfer->other = kind->any.core == core ? kind->last_by_other : kind->last;
}

/*
 * A core loses a line to any write. The right to write it loses to any read too. What the core will
 * go on to use is not known yet, so that is taken to be as after its last transfer for these bytes.
 */
void sharing_explain(struct sharing *sharing, unsigned core, uint64_t line,
		     struct transfer *transfer)
{
	uint32_t slot = table_find(&sharing->table, line);
	struct watched_line *watched = line_in(sharing, slot);
	struct visit *visit = &watched->cores[core];

	transfer->kind = SHARING_UNKNOWN;
	transfer->other = (struct line_use){ 0 };
	if (!slot) {
		memset(line_in(sharing, table_add(&sharing->table, line)), 0, sharing->line_size);
		return;
	}
	visit->since = transfer->own.writes ? visit->wrote : visit->used;
	visit->first = transfer->own.offset;
	consider(&watched->writes, core, visit->since, transfer);
	if (transfer->own.writes)
		consider(&watched->reads, core, visit->since, transfer);
	if (transfer->kind == SHARING_FALSE && (visit->needed >> visit->first & 1))
		transfer->kind = SHARING_TRUE;
	visit->needed &= ~(1ULL << visit->first);
}
