/* The caches and TLBs of each core, by physical address, and the last level that all share. */
#pragma once

#include "host/model/counts.h"
#include "host/model/op.h"
#include "host/model/parameters.h"

#define CACHES_STREAMS 32

/* Where an access goes. @page tells one entry of a TLB from all others. */
struct location {
	uint64_t gpa;
	uint32_t page;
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

/* In each set the most recent line comes first. A line goes by its number, plus one. */
struct caches {
	struct last_level *last;
	unsigned core;
	bool has_rivals;
	uint64_t *counts;

	uint32_t data_tlb[TLB1_ENTRIES];
	uint32_t code_tlb[TLB1_ENTRIES];
	uint32_t data[L1_SETS][L1_WAYS];
	uint32_t code[L1_SETS][L1_WAYS];
	uint32_t second_tlb[TLB2_SETS][TLB2_WAYS];
	uint32_t second[L2_SETS][L2_WAYS];
	uint32_t last_fetch;
	struct stream {
		uint32_t line;
		int32_t stride;
	} streams[CACHES_STREAMS];
};

/* NULL without memory. No RAM lies at or above @end_gpa. */
struct last_level *last_level_new(unsigned cores, uint64_t end_gpa);
void last_level_free(struct last_level *last);

/* @caches is zeroed, and adds to @counts. */
void caches_init(struct caches *caches, struct last_level *last, unsigned core, uint64_t *counts);

struct delay caches_search(struct caches *caches, struct location at, enum access_kind kind);

static inline uint32_t caches_line(uint64_t gpa)
{
	return (uint32_t)(gpa >> LINE_BITS) + 1;
}

static inline struct delay caches_access(struct caches *caches, struct location at, bool store)
{
	uint32_t line = caches_line(at.gpa);

	caches->counts[MODEL_LOADS + store]++;
	if (caches->data[line % L1_SETS][0] == line &&
	    caches->data_tlb[at.page % TLB1_ENTRIES] == at.page && !(store && caches->has_rivals))
		return (struct delay){ L1_CYCLES, 0 };
	return caches_search(caches, at, store);
}

/* Returns for how many cycles no instruction arrives. */
static inline uint32_t caches_fetch(struct caches *caches, struct location at)
{
	uint32_t line = caches_line(at.gpa), cycles = 0;

	if (line == caches->last_fetch)
		return 0;
	caches->counts[MODEL_FETCHES]++;
	if (caches->code[line % L1_SETS][0] != line ||
	    caches->code_tlb[at.page % TLB1_ENTRIES] != at.page)
		cycles = caches_search(caches, at, ACCESS_FETCH).latency - L1_CYCLES;
	caches->last_fetch = line;
	return cycles;
}
