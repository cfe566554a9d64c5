/*
 * Decides which core runs next, where one thread runs them all. Each core has its own time, in
 * ticks, and runs until it is a turn ahead of the slowest other. Turns are long, except for a core
 * that contends for a cache line. It knows nothing of the emulator.
 */
#pragma once

#include "host/model/op.h"
#include "host/model/parameters.h"
#include "host/model/table.h"

#define TICKS_PER_NS (TICKS(MODEL_HZ) / 1000000000)
#define LONG_TURN_TICKS (1000 * TICKS_PER_NS)
#define SHORT_TURN_TICKS (20 * TICKS_PER_NS)

/* A line that changes hands twice in this time is contended, and its users are for as long. */
#define CONTENTION_TICKS (4 * LONG_TURN_TICKS)

#define SCHEDULE_NEVER (UINT64_MAX / 2)

struct schedule {
	unsigned count, awake;
	unsigned running;
	uint64_t long_turn; /* the caller may change it */
	uint64_t horizon;   /* the earliest @due of the other cores */
	uint64_t turn_end;
	uint64_t sum;  /* of the times of those that are awake */
	uint64_t mean; /* of those times, but it never goes back */
	struct scheduled_core {
		uint64_t time;
		uint64_t due; /* @time; later while it spins; SCHEDULE_NEVER while it is halted */
		uint64_t contends_until;
		bool was_roused; /* the caller clears it */
	} cores[];
};

/* All cores start halted. */
struct schedule *schedule_new(unsigned cores, struct pool *pool);

static inline bool schedule_is_awake(const struct schedule *schedule, unsigned core)
{
	return schedule->cores[core].due != SCHEDULE_NEVER;
}

/* @core, which is awake, has worked for @ticks. Returns by how much that moves the mean. */
static inline uint64_t schedule_work(struct schedule *schedule, unsigned core, uint64_t ticks)
{
	struct scheduled_core *own = &schedule->cores[core];
	uint64_t before = schedule->mean, sum = schedule->sum += ticks;

	own->time += ticks;
	own->due = MAX(own->due, own->time);
	schedule->mean = MAX(before, schedule->awake > 1 ? sum / schedule->awake : sum);
	return schedule->mean - before;
}

static inline bool schedule_turn_is_over(const struct schedule *schedule)
{
	return schedule->cores[schedule->running].due >= schedule->turn_end;
}

/* Begins a turn of @core. Returns for how long it has spun, which the caller adds to its work. */
uint64_t schedule_begin(struct schedule *schedule, unsigned core);

/* Once a turn is over: the core whose turn is next, which may be the same. */
unsigned schedule_choose(const struct schedule *schedule);

/* A core that is halted joins the others at @time, unless its own is later. */
void schedule_wake(struct schedule *schedule, unsigned core, uint64_t time);
void schedule_halt(struct schedule *schedule, unsigned core);

/* The running core only waits for another's write. It has no turn until @until, or a rousing. */
void schedule_spin(struct schedule *schedule, uint64_t until);
void schedule_rouse(struct schedule *schedule, unsigned core, uint64_t time);

/* @core takes short turns for a while from @time on. */
void schedule_contend(struct schedule *schedule, unsigned core, uint64_t time);

/* The running core asked for a line at @asked, and may use it until @until. */
void schedule_hold(struct schedule *schedule, uint64_t asked, uint64_t until);
