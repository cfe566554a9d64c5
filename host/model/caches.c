#include "host/model/caches.h"

#include <stdlib.h>
#include <sys/param.h>

#define LINES_PER_PAGE 64
#define NEAR_LINES 2

/* Who has a line: nobody, a core by its number plus one, or several. */
#define HOLDERS_SEVERAL 0x4000
#define HOLDERS_DIRTY 0x8000

struct last_level {
	uint32_t lines[L3_SETS][L3_WAYS];
	uint16_t *holders; /* by line; NULL for one core */
	size_t line_count;
	unsigned core_count;
	struct caches *cores[];
};

struct level {
	uint32_t latency, line_cycles;
};

static const struct level second_level = { L2_CYCLES, L2_LINE_CYCLES },
			  last_level = { L3_CYCLES, L3_LINE_CYCLES },
			  other_core = { OTHER_CORE_CYCLES, MEMORY_LINE_CYCLES },
			  memory = { MEMORY_CYCLES, MEMORY_LINE_CYCLES };

struct last_level *last_level_new(unsigned cores, uint64_t end_gpa)
{
	struct last_level *last = calloc(1, sizeof(*last) + cores * sizeof(struct caches *));

	if (!last)
		return NULL;
	last->core_count = cores;
	last->line_count = (size_t)caches_line(end_gpa) + 1;
	if (cores > 1 && !(last->holders = calloc(last->line_count, sizeof(*last->holders)))) {
		free(last);
		return NULL;
	}
	return last;
}

void last_level_free(struct last_level *last)
{
	free(last->holders);
	free(last);
}

void caches_init(struct caches *caches, struct last_level *last, unsigned core, uint64_t *counts)
{
	caches->last = last;
	caches->core = core;
	caches->has_rivals = last->holders;
	caches->counts = counts;
	last->cores[core] = caches;
}

/* Puts @line first in its set. Returns whether it was there. */
static inline bool touch(uint32_t *set, unsigned ways, uint32_t line)
{
	for (uint32_t way = 0, moved = line; way < ways; way++) {
		uint32_t found = set[way];

		set[way] = moved;
		if (found == line)
			return true;
		moved = found;
	}
	return false;
}

static void drop(uint32_t *set, unsigned ways, uint32_t line)
{
	for (unsigned way = 0; way < ways; way++)
		if (set[way] == line)
			set[way] = 0;
}

/* Returns whether the line must come from another core, or be taken away from one. */
static bool claim(struct caches *caches, uint32_t line, bool store)
{
	struct last_level *last = caches->last;
	uint16_t *holders = &last->holders[line % last->line_count], before = *holders;
	uint16_t own = (uint16_t)(caches->core + 1);
	bool alone = !before || (before & ~HOLDERS_DIRTY) == own;

	if (!store) {
		*holders = alone ? before | own : HOLDERS_SEVERAL;
		return !alone && (before & HOLDERS_DIRTY);
	}
	*holders = own | HOLDERS_DIRTY;
	for (unsigned core = 0; !alone && core < last->core_count; core++) {
		struct caches *other = last->cores[core];

		if (other && other != caches) {
			drop(other->data[line % L1_SETS], L1_WAYS, line);
			drop(other->second[line % L2_SETS], L2_WAYS, line);
		}
	}
	return !alone;
}

static uint32_t translate(struct caches *caches, uint32_t page, enum access_kind kind)
{
	uint32_t *entry =
		&(kind == ACCESS_FETCH ? caches->code_tlb : caches->data_tlb)[page % TLB1_ENTRIES];

	if (*entry == page)
		return 0;
	*entry = page;
	if (touch(caches->second_tlb[page % TLB2_SETS], TLB2_WAYS, page))
		return TLB2_CYCLES;
	caches->counts[kind == ACCESS_FETCH ? MODEL_FETCH_TLB_MISSES :
					      MODEL_TLB_LOAD_MISSES + kind]++;
	return PAGE_WALK_CYCLES;
}

static const struct level *search_last_level(struct caches *caches, uint32_t line,
					     enum access_kind kind)
{
	uint32_t *set = caches->last->lines[line % L3_SETS];
	/* The model starts late, and the boot would have left the kernel's code here. */
	bool is_warm = kind == ACCESS_FETCH && !set[L3_WAYS - 1];
	bool hit = touch(set, L3_WAYS, line) || is_warm;

	if (kind != ACCESS_FETCH) {
		caches->counts[MODEL_LLC_ACCESSES]++;
		caches->counts[MODEL_LLC_LOADS + kind]++;
		caches->counts[MODEL_LLC_MISSES] += !hit;
		caches->counts[MODEL_LLC_LOAD_MISSES + kind] += !hit;
	}
	return hit ? &last_level : &memory;
}

/* Whether the prefetcher has seen this miss coming: near the last in its page, or a stride on. */
static bool was_prefetched(struct caches *caches, uint32_t line)
{
	uint32_t page = (line - 1) / LINES_PER_PAGE;
	struct stream *stream = &caches->streams[page % CACHES_STREAMS];
	int32_t stride = (int32_t)(line - stream->line);
	bool near = abs(stride) <= NEAR_LINES && abs(stream->stride) <= NEAR_LINES;
	bool foreseen = stride && (near || stride == stream->stride);

	/* A stream that runs into the next page goes on there. */
	if (abs(stride) >= LINES_PER_PAGE) {
		const struct stream *before = &caches->streams[(page - 1) % CACHES_STREAMS];

		foreseen = before->line + (uint32_t)before->stride == line;
		stride = foreseen ? before->stride : (line - 1) % LINES_PER_PAGE ? INT32_MAX : 1;
	}
	*stream = (struct stream){ line, stride };
	return foreseen;
}

struct delay caches_search(struct caches *caches, struct location at, enum access_kind kind)
{
	uint32_t line = caches_line(at.gpa), walk = translate(caches, at.page, kind);
	bool fetch = kind == ACCESS_FETCH;
	bool contended = caches->has_rivals && !fetch && claim(caches, line, kind);
	const struct level *level = &second_level;

	if (touch((fetch ? caches->code : caches->data)[line % L1_SETS], L1_WAYS, line) &&
	    !contended)
		return (struct delay){ L1_CYCLES + walk, 0 };
	caches->counts[fetch ? MODEL_FETCH_MISSES : MODEL_L1_LOAD_MISSES + kind]++;
	if (!touch(caches->second[line % L2_SETS], L2_WAYS, line) || contended)
		level = search_last_level(caches, line, kind);
	if (contended)
		level = &other_core;
	if (fetch && line == caches->last_fetch + 1)
		return (struct delay){ L1_CYCLES + level->line_cycles + walk, 0 };
	if (!fetch && !contended && was_prefetched(caches, line))
		return (struct delay){ L1_CYCLES + walk, level->line_cycles };
	return (struct delay){ level->latency + walk,
			       MAX(level->line_cycles, level->latency / MISSES_UNDER_WAY) };
}
