#include "host/model/caches.h"

#define LINES_PER_PAGE 64
#define NEAR_LINES 2

struct uncore {
	struct pool *pool;
	struct directory *directory;
	struct table groups[MODEL_MAX_CORES / GROUP_CORES];
	struct caches *cores[MODEL_MAX_CORES];
};

struct level {
	uint32_t latency, line_cycles;
};

static const struct level second_level = { L2_CYCLES, L2_LINE_CYCLES },
			  last_level = { L3_CYCLES, L3_LINE_CYCLES },
			  memory = { MEMORY_CYCLES, MEMORY_LINE_CYCLES };

static const struct {
	enum model_count tlb, first_level;
} misses[] = {
	[ACCESS_LOAD] = { MODEL_TLB_LOAD_MISSES, MODEL_L1_LOAD_MISSES },
	[ACCESS_UPDATE] = { MODEL_TLB_LOAD_MISSES, MODEL_L1_LOAD_MISSES },
	[ACCESS_STORE] = { MODEL_TLB_STORE_MISSES, MODEL_L1_STORE_MISSES },
	[ACCESS_FETCH] = { MODEL_FETCH_TLB_MISSES, MODEL_FETCH_MISSES },
};

struct uncore *uncore_new(struct schedule *schedule, uint64_t end_gpa, struct pool *pool)
{
	struct uncore *uncore = pool_alloc(pool, sizeof(*uncore));

	uncore->pool = pool;
	if (schedule->count > 1)
		uncore->directory =
			directory_new(uncore->cores, schedule, caches_line(end_gpa), pool);
	return uncore;
}

void caches_init(struct caches *caches, struct uncore *uncore, unsigned core, uint64_t *counts)
{
	caches->last = &uncore->groups[core / GROUP_CORES];
	caches->directory = uncore->directory;
	caches->core = core;
	caches->counts = counts;
	if (!caches->last->size)
		table_init(caches->last, L3_LINES, L3_WAYS, uncore->pool);
	table_init(&caches->data, L1_LINES, L1_WAYS, uncore->pool);
	table_init(&caches->code, L1_LINES, L1_WAYS, uncore->pool);
	table_init(&caches->second, L2_LINES, L2_WAYS, uncore->pool);
	table_init(&caches->stream_pages, PREFETCH_STREAMS, L1_WAYS, uncore->pool);
	tlb_init(&caches->tlb, uncore->pool);
	uncore->cores[core] = caches;
}

bool caches_protect(struct caches *caches, uint64_t line)
{
	uint32_t slot = table_peek(&caches->data, line);

	caches->is_writable[slot] = false;
	return slot || table_peek(&caches->second, line);
}

bool caches_drop(struct caches *caches, uint64_t line)
{
	bool was_in_first = table_drop(&caches->data, line);

	return table_drop(&caches->second, line) || was_in_first;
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
	struct table *lines = caches->last;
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

static struct delay delay_of(const struct level *level, uint32_t walk)
{
	return (struct delay){ level->latency + walk,
			       MAX(level->line_cycles, level->latency / MISSES_UNDER_WAY), false };
}

static const struct level *search_outwards(struct caches *caches, uint64_t line,
					   enum access_kind kind)
{
	caches->counts[misses[kind].first_level]++;
	return table_touch(&caches->second, line) ? &second_level :
						    search_last_level(caches, line, kind);
}

static struct delay search_code(struct caches *caches, uint64_t line, uint32_t walk)
{
	const struct level *level;

	if (table_touch(&caches->code, line))
		return (struct delay){ .latency = L1_CYCLES + walk };
	level = search_outwards(caches, line, ACCESS_FETCH);
	if (line == caches->last_fetch + 1)
		return (struct delay){ .latency = L1_CYCLES + level->line_cycles + walk };
	return delay_of(level, walk);
}

/* The core's own copy, if it has one, is of no use. */
static struct delay receive(struct caches *caches, uint64_t line, enum access_kind kind,
			    struct line_grant grant, uint32_t walk)
{
	table_drop(&caches->second, line);
	search_outwards(caches, line, kind);
	caches->counts[MODEL_LINE_TRANSFERS]++;
	caches->transfer = (struct transfer){ caches->missed_gva, .cycles = grant.cycles,
					      .is_far = grant.is_far };
	return (struct delay){ grant.cycles + walk, MEMORY_LINE_CYCLES, true };
}

static struct delay search_data(struct caches *caches, struct location at, enum access_kind kind,
				uint64_t time, uint32_t walk)
{
	const struct line_request request = { caches->core, caches_line(at.gpa), time,
					      kind != ACCESS_LOAD };
	uint32_t slot = table_find(&caches->data, request.line);
	struct line_grant grant = { .is_writable = true };
	const struct level *level;

	caches->missed_gva = at.gva;
	if (slot && (caches->is_writable[slot] || !request.writes))
		return (struct delay){ .latency = L1_CYCLES + walk };
	if (caches->directory)
		grant = directory_request(caches->directory, &request);
	caches->is_writable[slot ?: table_add(&caches->data, request.line)] = grant.is_writable;
	if (grant.cycles)
		return receive(caches, request.line, kind, grant, walk);
	if (slot)
		return (struct delay){ .latency = L1_CYCLES + walk };
	level = search_outwards(caches, request.line, kind);
	if (was_prefetched(caches, caches_line(at.gva)))
		return (struct delay){ L1_CYCLES + walk, level->line_cycles, false };
	return delay_of(level, walk);
}

struct delay caches_search(struct caches *caches, struct location at, enum access_kind kind,
			   uint64_t time)
{
	uint32_t walk = translate(caches, at, kind);

	return kind == ACCESS_FETCH ? search_code(caches, caches_line(at.gpa), walk) :
				      search_data(caches, at, kind, time, walk);
}

void caches_watch(struct caches *caches, struct sharing *sharing, struct location at,
		  struct line_use use)
{
	use.offset = at.gpa % LINE_SIZE;
	use.size = (uint8_t)MIN(use.size, LINE_SIZE - use.offset);
	if (caches->watched_transfers != caches->counts[MODEL_LINE_TRANSFERS]) {
		caches->watched_transfers = caches->counts[MODEL_LINE_TRANSFERS];
		caches->transfer.own = use;
		sharing_explain(sharing, caches->core, caches_line(at.gpa), &caches->transfer);
	}
	if (!use.is_prefetch)
		sharing_note(sharing, caches->core, caches_line(at.gpa), use);
}
