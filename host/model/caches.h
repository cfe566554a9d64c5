/* The caches of each core, by physical address, and the last level that a group shares. */
#pragma once

#include "host/model/counts.h"
#include "host/model/directory.h"
#include "host/model/sharing.h"
#include "host/model/tlb.h"

/* Where an access goes. */
struct location {
	uint64_t gva;
	uint64_t gpa;
	uint64_t page; /* as from tlb_page() */
};

/* What an access costs, in cycles. */
struct delay {
	uint32_t latency; /* until a load has its data */
	uint32_t busy;	  /* for which it holds up the accesses after it */
	bool is_transfer; /* a write too is only done after @latency */
};

enum access_kind {
	ACCESS_LOAD,
	ACCESS_UPDATE, /* a load of what the instruction then stores */
	ACCESS_STORE,
	ACCESS_FETCH,
};

struct caches {
	struct table *last;
	struct directory *directory; /* NULL if there is one core */
	unsigned core;
	uint64_t *counts;

	/* Of the last access to data that missed, and the last line that came from another core. */
	uint64_t missed_gva;
	struct transfer transfer;
	uint64_t watched_transfers;

	uint64_t last_fetch; /* a line */
	struct table data, code, second;
	bool is_writable[L1_LINES + 1]; /* by slot of @data */
	struct tlb tlb;
	struct table stream_pages;
	struct stream {
		uint64_t line; /* by virtual address */
		int32_t stride;
	} streams[PREFETCH_STREAMS + 1]; /* by slot */
};

/* What the cores of @schedule share. No RAM lies at or above @end_gpa. */
struct uncore *uncore_new(struct schedule *schedule, uint64_t end_gpa, struct pool *pool);

/* @caches is zeroed, and adds to @counts. */
void caches_init(struct caches *caches, struct uncore *uncore, unsigned core, uint64_t *counts);

/* The slow path of the calls below, for all but a hit in the first level. */
struct delay caches_search(struct caches *caches, struct location at, enum access_kind kind,
			   uint64_t time);

/* Another core reads @line, or writes it. Both return whether this core had it. */
bool caches_protect(struct caches *caches, uint64_t line);
bool caches_drop(struct caches *caches, uint64_t line);

/* After an access at @at. If it caused a transfer, completes @transfer. The offset is set here. */
void caches_watch(struct caches *caches, struct sharing *sharing, struct location at,
		  struct line_use use);

static inline uint64_t caches_line(uint64_t address)
{
	return address >> LINE_BITS;
}

static inline bool caches_translate_at_once(struct caches *caches, struct location at,
					    enum tlb_side side)
{
	return table_find(&caches->tlb.first[side], tlb_key(&caches->tlb, at.gva, at.page));
}

/* @time is as in the schedule. */
static inline struct delay caches_access(struct caches *caches, struct location at,
					 enum access_kind kind, uint64_t time)
{
	uint32_t slot = table_find(&caches->data, caches_line(at.gpa));

	caches->counts[kind == ACCESS_STORE ? MODEL_STORES : MODEL_LOADS]++;
	if (slot && (caches->is_writable[slot] | (kind == ACCESS_LOAD)) &&
	    caches_translate_at_once(caches, at, TLB_DATA))
		return (struct delay){ .latency = L1_CYCLES };
	return caches_search(caches, at, kind, time);
}

/* Returns for how many cycles no instruction arrives. @at may lie above all RAM. */
static inline uint32_t caches_fetch(struct caches *caches, struct location at)
{
	uint64_t line = caches_line(at.gpa);
	uint32_t cycles = 0;

	if (line == caches->last_fetch)
		return 0;
	caches->counts[MODEL_FETCHES]++;
	if (!table_find(&caches->code, line) || !caches_translate_at_once(caches, at, TLB_CODE))
		cycles = caches_search(caches, at, ACCESS_FETCH, 0).latency - L1_CYCLES;
	caches->last_fetch = line;
	return cycles;
}
