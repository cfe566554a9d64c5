#include "host/model/caches.h"

#define LINES_PER_PAGE 64
#define NEAR_LINES 2

/* Who has a line: nobody, a core by its number plus one, or several. */
#define HOLDERS_SEVERAL 0x4000
#define HOLDERS_DIRTY 0x8000

struct last_level {
	struct table lines;
	uint16_t *holders; /* by line; NULL for one core */
	size_t line_count;
	struct pool *pool;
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

static const struct {
	enum model_count tlb, first_level;
} misses[] = {
	[ACCESS_LOAD] = { MODEL_TLB_LOAD_MISSES, MODEL_L1_LOAD_MISSES },
	[ACCESS_STORE] = { MODEL_TLB_STORE_MISSES, MODEL_L1_STORE_MISSES },
	[ACCESS_FETCH] = { MODEL_FETCH_TLB_MISSES, MODEL_FETCH_MISSES },
};

struct last_level *last_level_new(unsigned cores, uint64_t end_gpa, struct pool *pool)
{
	struct last_level *last = pool_alloc(pool, sizeof(*last) + cores * sizeof(struct caches *));

	table_init(&last->lines, L3_LINES, L3_WAYS, pool);
	last->line_count = caches_line(end_gpa) + 1;
	last->holders = cores > 1 ? pool_alloc(pool, last->line_count * sizeof(uint16_t)) : NULL;
	last->pool = pool;
	last->core_count = cores;
	return last;
}

void caches_init(struct caches *caches, struct last_level *last, unsigned core, uint64_t *counts)
{
	caches->last = last;
	caches->core = core;
	caches->has_rivals = last->holders;
	caches->counts = counts;
	table_init(&caches->data, L1_LINES, L1_WAYS, last->pool);
	table_init(&caches->code, L1_LINES, L1_WAYS, last->pool);
	table_init(&caches->second, L2_LINES, L2_WAYS, last->pool);
	table_init(&caches->stream_pages, PREFETCH_STREAMS, L1_WAYS, last->pool);
	tlb_init(&caches->tlb, last->pool);
	last->cores[core] = caches;
}

/* Returns whether the line must come from another core, or be taken away from one. */
static bool claim(struct caches *caches, uint64_t line, bool store)
{
	struct last_level *last = caches->last;
	uint16_t *holders = &last->holders[MIN(line, last->line_count - 1)], before = *holders;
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
			table_drop(&other->data, line);
			table_drop(&other->second, line);
		}
	}
	return !alone;
}

static uint32_t translate(struct caches *caches, struct location at, enum access_kind kind)
{
	struct tlb *tlb = &caches->tlb;
	uint64_t key = tlb_key(tlb, at.gva, at.page);

	if (table_touch(&tlb->first[kind == ACCESS_FETCH ? TLB_CODE : TLB_DATA], key))
		return 0;
	if (table_touch(&tlb->second, key))
		return TLB2_CYCLES;
	caches->counts[misses[kind].tlb]++;
	return PAGE_WALK_CYCLES;
}

static const struct level *search_last_level(struct caches *caches, uint64_t line,
					     enum access_kind kind)
{
	struct table *lines = &caches->last->lines;
	/* The model starts late, and the boot would have left the kernel's code here. */
	bool is_warm = kind == ACCESS_FETCH && lines->filled < lines->size;
	bool hit = table_touch(lines, line) || is_warm;

	if (kind != ACCESS_FETCH) {
		caches->counts[MODEL_LLC_ACCESSES]++;
		caches->counts[kind == ACCESS_STORE ? MODEL_LLC_STORES : MODEL_LLC_LOADS]++;
		caches->counts[MODEL_LLC_MISSES] += !hit;
		caches->counts[kind == ACCESS_STORE ? MODEL_LLC_STORE_MISSES :
						      MODEL_LLC_LOAD_MISSES] += !hit;
	}
	return hit ? &last_level : &memory;
}

/* Whether the prefetcher has seen this miss coming: near the last in its page, or a stride on. */
static bool was_prefetched(struct caches *caches, uint64_t line)
{
	uint64_t page = line / LINES_PER_PAGE;
	uint32_t slot = table_find(&caches->stream_pages, page);
	const struct stream *stream = &caches->streams[slot];
	int32_t stride = (int32_t)(line - stream->line);
	bool foreseen;

	if (slot) {
		foreseen = stride && (stride == stream->stride ||
				      MAX(ABS(stride), ABS(stream->stride)) <= NEAR_LINES);
	} else {
		/* A stream that runs into the next page goes on there. */
		stream = &caches->streams[table_find(&caches->stream_pages, page - 1)];
		foreseen = stream->stride && stream->line + (uint64_t)stream->stride == line;
		stride = foreseen ? stream->stride : line % LINES_PER_PAGE ? INT32_MAX : 1;
		slot = table_add(&caches->stream_pages, page);
	}
	caches->streams[slot] = (struct stream){ line, stride };
	return foreseen;
}

struct delay caches_search(struct caches *caches, struct location at, enum access_kind kind)
{
	uint64_t line = caches_line(at.gpa);
	uint32_t walk = translate(caches, at, kind);
	bool fetch = kind == ACCESS_FETCH;
	bool contended = caches->has_rivals && !fetch && claim(caches, line, kind == ACCESS_STORE);
	const struct level *level = &second_level;

	if (table_touch(fetch ? &caches->code : &caches->data, line) && !contended)
		return (struct delay){ L1_CYCLES + walk, 0 };
	caches->counts[misses[kind].first_level]++;
	if (!table_touch(&caches->second, line) || contended)
		level = search_last_level(caches, line, kind);
	if (contended)
		level = &other_core;
	if (fetch && line == caches->last_fetch + 1)
		return (struct delay){ L1_CYCLES + level->line_cycles + walk, 0 };
	if (!fetch && !contended && was_prefetched(caches, caches_line(at.gva)))
		return (struct delay){ L1_CYCLES + walk, level->line_cycles };
	return (struct delay){ level->latency + walk,
			       MAX(level->line_cycles, level->latency / MISSES_UNDER_WAY) };
}
