/*
 * One out-of-order core. An instruction starts once the window (the reorder buffer) has room for it
 * and its operands are ready. Instructions retire in order, and each cycle is counted for the one
 * that retirement waits for, as a PMU does. Times are in ticks. It knows nothing of the emulator.
 */
#pragma once

#include "host/model/caches.h"
#include "host/model/predictor.h"

#define CORE_STORE_BUCKETS 2048

struct core {
	uint64_t origin;     /* the schedule's time, less the core's own */
	uint64_t dispatched; /* when the last instruction entered the window */
	uint64_t finished;   /* when it had its result */
	uint64_t retired;
	uint64_t accessed; /* as @finished, of the last one that went to memory */
	uint64_t jumped;   /* as @dispatched, of the last branch that was taken */
	uint64_t updates;  /* how many instructions of OP_UPDATE have run */
	uint64_t counts[MODEL_COUNT_KINDS];
	uint64_t ready[OP_REG_COUNT];
	uint64_t window[WINDOW_SIZE]; /* when each retired, by its number */

	/* The store queue. A bucket has the number of the last store whose word hashes to it. */
	uint32_t store_count;
	uint64_t committed; /* when all in it have their lines from other cores */
	struct queued_store {
		uint64_t word, ready, committed;
		uint32_t earlier; /* in its bucket */
	} stores[STORE_QUEUE_SIZE];
	uint32_t store_buckets[CORE_STORE_BUCKETS];

	/* The last line that a load got from another core, and when. */
	uint64_t received_line, received;

	/* Lines that software has asked for. */
	uint64_t all_arrived;
	uint32_t prefetch_count;
	struct {
		uint64_t line, arrival;
	} prefetches[MISSES_UNDER_WAY];

	struct caches caches;
	struct predictor predictor;
};

struct core *core_new(struct uncore *uncore, unsigned index, struct pool *pool);

/* Nothing enters the window for @ticks, after all in it have retired. */
void core_stall(struct core *core, uint64_t ticks);

/* One line's worth of a repeated string instruction. */
void core_stream(struct core *core, struct location at, bool store);

/* Before core_run() of @op, a software prefetch: asks for the line, and does not wait for it. */
void core_prefetch(struct core *core, const struct op *op, struct location at);

/* When the line at @gpa arrives, if a prefetch has asked for it; else 0. */
uint64_t core_arrival(const struct core *core, uint64_t gpa);

/* Brings MODEL_BACKEND_STALLS up to date. */
void core_sum_stalls(struct core *core);

/* No instruction arrives before @until. Cycles with an empty window count as @reason. */
static inline void core_starve(struct core *core, uint64_t until, enum model_count reason)
{
	core->dispatched = MAX(core->dispatched, until);
	if (core->dispatched <= core->retired)
		return;
	core->counts[reason] += core->dispatched / TICKS_PER_CYCLE - core->counts[MODEL_CYCLES];
	core->retired = core->dispatched;
	core->counts[MODEL_CYCLES] = core->retired / TICKS_PER_CYCLE;
}

static inline void core_fetch(struct core *core, struct location at)
{
	uint32_t cycles = caches_fetch(&core->caches, at);

	if (cycles)
		core_starve(core, core->dispatched + TICKS(cycles), MODEL_FRONTEND_STALLS);
}

/*
 * Runs @op, which has what it loads at @loaded, and those after it up to the next with one of
 * OP_STOPS, or to @end. Returns where it has stopped.
 */
static inline const struct op *core_run(struct core *core, const struct op *op,
					const struct op *end, uint64_t loaded)
{
	uint64_t dispatched = core->dispatched, retired = core->retired, at;
	uint64_t number = core->counts[MODEL_INSTRUCTIONS], *ready = core->ready;
	const struct op *first = op;

	do {
		uint64_t *slot = &core->window[number++ % WINDOW_SIZE];

		dispatched = MAX(dispatched, *slot) + op->issue;
		at = MAX(MAX(dispatched, loaded), ready[op->sources[0]]);
		at = MAX(at, MAX(ready[op->sources[1]], ready[op->sources[2]]));
		if (__builtin_expect(op->flags & OP_SERIAL, false))
			at = dispatched = MAX(at, retired) + TICKS(op->latency);
		else
			at += TICKS(op->latency);
		ready[op->results[0]] = ready[op->results[1]] = at;
		*slot = retired = MAX(retired, at);
		if (op == first)
			core->accessed = at;
		loaded = 0;
	} while (++op < end && !(op->flags & OP_STOPS));
	core->dispatched = dispatched;
	core->finished = at;
	core->retired = retired;
	core->counts[MODEL_INSTRUCTIONS] = number;
	core->counts[MODEL_CYCLES] = retired / TICKS_PER_CYCLE;
	return op;
}

static inline uint64_t core_address_ready(const struct core *core, const struct op *op)
{
	uint64_t start =
		MAX(core->dispatched, core->window[core->counts[MODEL_INSTRUCTIONS] % WINDOW_SIZE]);

	return MAX(start, MAX(core->ready[op->addresses[0]], core->ready[op->addresses[1]]));
}

/* As core_stored(), from the store @number back through its bucket. */
uint64_t core_search_stores(const struct core *core, uint64_t word, uint32_t number);

/* When the last store to @gpa had its value, if it is still in the queue; else 0. */
static inline uint64_t core_stored(const struct core *core, uint64_t gpa)
{
	uint64_t word = gpa / sizeof(word);
	uint32_t number = core->store_buckets[word % CORE_STORE_BUCKETS];
	const struct queued_store *last = &core->stores[number % STORE_QUEUE_SIZE];
	/* A mask in place of a branch, which the host's CPU would often mispredict. */
	uint64_t is_queued = -(uint64_t)(core->store_count - number <= STORE_QUEUE_SIZE);

	if (__builtin_expect(((last->word ^ word) & is_queued) != 0, false))
		return core_search_stores(core, word, number);
	return last->ready & is_queued;
}

/*
 * Loads that wait for one line get it together. But x86 repeats a load if its line is taken away
 * before it retires, as it may be if an earlier instruction has to load by way of that line first.
 */
static inline bool core_receives_with(const struct core *core, uint64_t gpa)
{
	return core->retired < core->received + TICKS(L1_CYCLES) &&
	       caches_line(gpa) == core->received_line;
}

/* Returns when a load of @op has its data, for core_run(). */
static inline uint64_t core_load(struct core *core, const struct op *op, struct location at)
{
	uint64_t start = MAX(core_address_ready(core, op), core_stored(core, at.gpa));
	uint64_t asked = 0, loaded;
	struct delay delay;

	if (__builtin_expect(core_receives_with(core, at.gpa), false) && op->kind != OP_UPDATE) {
		core->counts[MODEL_LOADS]++;
		return MAX(start + TICKS(L1_CYCLES), core->received);
	}
	core->updates += op->kind == OP_UPDATE;
	/* A locked instruction must have its line as it retires, so an early request gains nothing.
	 */
	if (__builtin_expect(op->flags & OP_SERIAL, false)) {
		start = MAX(start, core->committed);
		asked = core->retired;
	}
	asked = MAX(asked, start);
	delay = caches_access(&core->caches, at,
			      op->kind == OP_UPDATE ? ACCESS_UPDATE : ACCESS_LOAD,
			      core->origin + asked);
	core->dispatched += TICKS(delay.busy);
	loaded = (delay.is_transfer ? asked : MAX(start, core->dispatched)) + TICKS(delay.latency);
	if (__builtin_expect(delay.is_transfer, false)) {
		core->received_line = caches_line(at.gpa);
		core->received = loaded;
	}
	if (__builtin_expect(loaded < core->all_arrived, false))
		loaded = MAX(loaded, core_arrival(core, at.gpa));
	return loaded;
}

/* After a store with that @delay. */
static inline void core_commit(struct core *core, struct delay delay)
{
	if (__builtin_expect(delay.is_transfer, false))
		core->committed = MAX(core->committed, core->retired + TICKS(delay.latency));
}

/* A store that waits for its line holds up nothing but a locked instruction, or a full queue. */
static inline void core_store(struct core *core, struct location at)
{
	struct delay delay =
		caches_access(&core->caches, at, ACCESS_STORE, core->origin + core->retired);

	core->dispatched = MAX(core->dispatched + TICKS(delay.busy),
			       core->stores[core->store_count % STORE_QUEUE_SIZE].committed);
	core_commit(core, delay);
}

/* After core_run(): a later load from @gpa waits for the value that was stored. */
static inline void core_forward(struct core *core, uint64_t gpa)
{
	uint64_t word = gpa / sizeof(word);
	uint32_t *bucket = &core->store_buckets[word % CORE_STORE_BUCKETS];

	core->stores[core->store_count % STORE_QUEUE_SIZE] =
		(struct queued_store){ word, core->accessed, core->committed, *bucket };
	*bucket = core->store_count++;
}

/* For the last instruction that has run; as predictor_misses(). */
static inline bool core_branch(struct core *core, struct branch *branch, enum op_kind kind,
			       uint64_t next_gva, uint64_t to_gva)
{
	/* The front end follows one taken branch in a cycle. */
	if (to_gva != next_gva)
		core->jumped = core->dispatched = MAX(core->dispatched, core->jumped + TICKS(1));
	if (!predictor_misses(&core->predictor, branch, kind, next_gva, to_gva))
		return false;
	core->counts[MODEL_BRANCH_MISSES]++;
	return true;
}

/* After a misprediction. The lost cycles are counted for the correct target. */
static inline void core_recover(struct core *core)
{
	core_starve(core, core->finished + TICKS(MISPREDICTION_CYCLES), MODEL_SPECULATION_STALLS);
}
