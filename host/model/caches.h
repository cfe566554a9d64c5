/* The caches of each core, by physical address, and the last level that all share. */
#pragma once

#include "host/model/counts.h"
#include "host/model/op.h"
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
};

enum access_kind {
	ACCESS_LOAD,
	ACCESS_STORE,
	ACCESS_FETCH,
};

struct caches {
	struct last_level *last;
	unsigned core;
	bool has_rivals; /* there are other cores, so stores must claim their lines */
	uint64_t *counts;

	uint64_t last_fetch; /* a line */
	struct table data, code, second;
	struct tlb tlb;
	struct table stream_pages;
	struct stream {
		uint64_t line; /* by virtual address */
		int32_t stride;
	} streams[PREFETCH_STREAMS + 1]; /* by slot */
};

/* No RAM lies at or above @end_gpa. */
struct last_level *last_level_new(unsigned cores, uint64_t end_gpa, struct pool *pool);

/* @caches is zeroed, and adds to @counts. */
void caches_init(struct caches *caches, struct last_level *last, unsigned core, uint64_t *counts);

/* The slow path of the calls below, for all but a hit in the first level. */
struct delay caches_search(struct caches *caches, struct location at, enum access_kind kind);

static inline uint64_t caches_line(uint64_t address)
{
	return address >> LINE_BITS;
}

static inline bool caches_translate_at_once(struct caches *caches, struct location at,
					    enum tlb_side side)
{
	return table_find(&caches->tlb.first[side], tlb_key(&caches->tlb, at.gva, at.page));
}

static inline struct delay caches_access(struct caches *caches, struct location at, bool store)
{
	caches->counts[store ? MODEL_STORES : MODEL_LOADS]++;
	if (!(store && caches->has_rivals) && table_find(&caches->data, caches_line(at.gpa)) &&
	    caches_translate_at_once(caches, at, TLB_DATA))
		return (struct delay){ L1_CYCLES, 0 };
	return caches_search(caches, at, store ? ACCESS_STORE : ACCESS_LOAD);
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
		cycles = caches_search(caches, at, ACCESS_FETCH).latency - L1_CYCLES;
	caches->last_fetch = line;
	return cycles;
}
