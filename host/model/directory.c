#include "host/model/directory.h"

#include "host/model/caches.h"

#define QUEUES 4096
#define STRETCHES 8
#define WORD_BITS 64

/* Sets of readers, by number. The last stands for all cores, once the others are used up. */
#define READER_SETS (1U << 22)
#define ALL_READERS (READER_SETS - 1)

struct entry {
	uint32_t owner : 9; /* a core plus one: the last that wrote, or the first that read */
	uint32_t is_dirty : 1;
	uint32_t readers : 22; /* the other cores that have read it since; 0 for none */
};

/*
 * The latest stretches in which a line is on its way or in use, in order. Requests come only
 * roughly in the order of their times, so one may fall before the last stretch.
 */
struct queue {
	unsigned count;
	struct stretch {
		uint64_t start, end;
	} busy[STRETCHES];
	uint64_t used_until; /* by the last core that got it */
};

struct directory {
	struct caches *const *cores;
	struct schedule *schedule;
	struct entry *entries; /* by line */
	uint64_t line_count;

	uint64_t *sets; /* each has @set_words; the first word of a free one is the next free one */
	unsigned set_words;
	uint32_t sets_used, free_set;

	struct table queued_lines;
	struct queue queues[QUEUES + 1]; /* by slot */
};

static uint64_t *set_at(const struct directory *directory, uint32_t number)
{
	return directory->sets + (size_t)number * directory->set_words;
}

struct directory *directory_new(struct caches *const *cores, struct schedule *schedule,
				uint64_t end, struct pool *pool)
{
	struct directory *directory = pool_alloc(pool, sizeof(*directory));
	unsigned words = (schedule->count + WORD_BITS - 1) / WORD_BITS;

	directory->cores = cores;
	directory->schedule = schedule;
	directory->line_count = end + 1;
	directory->entries = pool_alloc(pool, directory->line_count * sizeof(struct entry));
	directory->set_words = words;
	directory->sets = pool_alloc(pool, (size_t)READER_SETS * words * sizeof(uint64_t));
	for (unsigned core = 0; core < schedule->count; core++)
		set_at(directory, ALL_READERS)[core / WORD_BITS] |= 1ULL << core % WORD_BITS;
	table_init(&directory->queued_lines, QUEUES, L2_WAYS, pool);
	return directory;
}

/* Returns whether @core is new among the readers. */
static bool add_reader(struct directory *directory, struct entry *entry, unsigned core)
{
	uint64_t *word, bit = 1ULL << core % WORD_BITS, before;

	if (!entry->readers && directory->free_set) {
		entry->readers = directory->free_set & ALL_READERS;
		word = set_at(directory, entry->readers);
		directory->free_set = (uint32_t)*word;
		memset(word, 0, directory->set_words * sizeof(*word));
	} else if (!entry->readers) {
		directory->sets_used = MIN(directory->sets_used + 1, ALL_READERS);
		entry->readers = directory->sets_used & ALL_READERS;
		if (entry->readers == ALL_READERS)
			return true;
	}
	word = &set_at(directory, entry->readers)[core / WORD_BITS];
	before = *word;
	*word |= bit;
	return !(before & bit);
}

static bool are_far(unsigned core, unsigned other)
{
	return core / GROUP_CORES != other / GROUP_CORES;
}

static void remove_stretch(struct queue *queue, unsigned index)
{
	memmove(&queue->busy[index], &queue->busy[index + 1],
		(--queue->count - index) * sizeof(*queue->busy));
}

/* Takes the line for @ticks from @start, or once it is free. Returns when that is. */
static uint64_t reserve(struct queue *queue, uint64_t start, uint64_t ticks)
{
	struct stretch *busy = queue->busy;
	unsigned at = 0;

	if (queue->count == STRETCHES)
		remove_stretch(queue, 0);
	while (at < queue->count && busy[at].end < start)
		at++;
	if (at == queue->count || busy[at].start > start) {
		memmove(&busy[at + 1], &busy[at], (queue->count++ - at) * sizeof(*busy));
		busy[at] = (struct stretch){ start, start };
	}
	start = busy[at].end;
	busy[at].end += ticks;
	/* What this runs into is put off, so that no time is given out twice. */
	while (at + 1 < queue->count && busy[at + 1].start <= busy[at].end) {
		busy[at].end += busy[at + 1].end - busy[at + 1].start;
		remove_stretch(queue, at + 1);
	}
	return start;
}

/*
 * The line leaves the core @from. Half of a transfer is the request's way there, during which the
 * owner goes on with the line. In the other half it is busy, for a read as for a write.
 */
static struct line_grant transfer(struct directory *directory, const struct line_request *request,
				  unsigned from, bool is_far)
{
	uint64_t half = TICKS(is_far ? FAR_CORE_CYCLES : NEAR_CORE_CYCLES) / 2;
	uint32_t slot = table_find(&directory->queued_lines, request->line);
	struct queue *queue = &directory->queues[slot];

	if (!slot) {
		queue = &directory->queues[table_add(&directory->queued_lines, request->line)];
		queue->count = 0;
	} else if (request->time < queue->used_until + CONTENTION_TICKS) {
		schedule_contend(directory->schedule, request->core, queue->used_until);
		schedule_contend(directory->schedule, from, request->time);
	}
	queue->used_until = reserve(queue, request->time + half, half) + half;
	return (struct line_grant){
		(uint32_t)((queue->used_until - request->time) / TICKS_PER_CYCLE), .is_far = is_far
	};
}

/* A line that was written comes from its writer, to each reader once. */
static struct line_grant share(struct directory *directory, const struct line_request *request,
			       struct entry *entry)
{
	unsigned owner = entry->owner - 1U;
	struct caches *other = directory->cores[owner];
	bool is_far = are_far(request->core, owner);

	if (!add_reader(directory, entry, request->core) || !entry->is_dirty ||
	    !(caches_protect(other, request->line) ||
	      (is_far && table_peek(other->last, request->line))))
		return (struct line_grant){ 0 };
	is_far = is_far && !table_peek(directory->cores[request->core]->last, request->line);
	return transfer(directory, request, owner, is_far);
}

/* Those from whom a write has taken a line. */
struct losers {
	unsigned count, farthest;
	unsigned cores[MODEL_MAX_CORES];
};

static void invalidate(const struct directory *directory, const struct line_request *request,
		       unsigned core, bool is_dirty, struct losers *losers)
{
	struct caches *other = directory->cores[core];
	bool is_far = are_far(request->core, core), had_it;

	if (core == request->core || !other)
		return;
	had_it = caches_drop(other, request->line);
	if (is_far)
		had_it |= table_drop(other->last, request->line) && is_dirty;
	if (had_it && (is_far || !losers->count))
		losers->farthest = core;
	if (had_it)
		losers->cores[losers->count++] = core;
}

static void invalidate_all(struct directory *directory, const struct line_request *request,
			   struct entry entry, struct losers *losers)
{
	uint64_t *set = set_at(directory, entry.readers);

	losers->count = 0;
	if (entry.owner)
		invalidate(directory, request, entry.owner - 1U, entry.is_dirty, losers);
	for (unsigned word = 0; entry.readers && word < directory->set_words; word++)
		for (uint64_t bits = set[word]; bits; bits &= bits - 1)
			invalidate(directory, request,
				   word * WORD_BITS + (unsigned)__builtin_ctzll(bits), false,
				   losers);
	if (entry.readers && entry.readers != ALL_READERS) {
		*set = directory->free_set;
		directory->free_set = entry.readers;
	}
}

/* While a line is in demand, its queue learns of each write that follows closely on the last. */
static struct line_grant write_own(struct directory *directory, const struct line_request *request)
{
	uint32_t slot = table_peek(&directory->queued_lines, request->line);
	struct queue *queue = &directory->queues[slot];
	uint64_t done = request->time + TICKS(LOCK_CYCLES);

	if (!slot || request->time >= directory->schedule->cores[request->core].contends_until ||
	    request->time > queue->used_until + TICKS(HOLD_CYCLES))
		return (struct line_grant){ .is_writable = true };
	if (done > queue->used_until) {
		reserve(queue, queue->used_until, done - queue->used_until);
		queue->used_until = done;
	}
	return (struct line_grant){ 0 };
}

static struct line_grant take(struct directory *directory, const struct line_request *request,
			      struct entry *entry)
{
	struct line_grant grant;
	struct losers losers;
	uint64_t arrival;

	invalidate_all(directory, request, *entry, &losers);
	*entry = (struct entry){ (request->core + 1) & 0x1ff, .is_dirty = true };
	if (!losers.count)
		return write_own(directory, request);
	grant = transfer(directory, request, losers.farthest,
			 are_far(request->core, losers.farthest));
	arrival = request->time + TICKS(grant.cycles);
	for (unsigned i = 0; i < losers.count; i++)
		schedule_rouse(directory->schedule, losers.cores[i],
			       arrival - TICKS(NEAR_CORE_CYCLES) / 2);
	schedule_hold(directory->schedule, request->time, arrival + TICKS(HOLD_CYCLES));
	return grant;
}

struct line_grant directory_request(struct directory *directory, const struct line_request *request)
{
	struct entry *entry = &directory->entries[MIN(request->line, directory->line_count - 1)];

	if (request->writes)
		return take(directory, request, entry);
	if (entry->owner && entry->owner != request->core + 1)
		return share(directory, request, entry);
	entry->owner = (request->core + 1) & 0x1ff;
	return (struct line_grant){ 0 };
}
