#include "host/model/schedule.h"

struct schedule *schedule_new(unsigned cores, struct pool *pool)
{
	struct schedule *schedule =
		pool_alloc(pool, sizeof(*schedule) + cores * sizeof(*schedule->cores));

	schedule->count = cores;
	schedule->long_turn = LONG_TURN_TICKS;
	for (unsigned core = 0; core < cores; core++)
		schedule->cores[core].due = SCHEDULE_NEVER;
	return schedule;
}

static uint64_t turn_of(const struct schedule *schedule, unsigned core)
{
	const struct scheduled_core *own = &schedule->cores[core];

	return own->due < own->contends_until ? SHORT_TURN_TICKS : schedule->long_turn;
}

static uint64_t earliest_beside(const struct schedule *schedule, unsigned except)
{
	uint64_t earliest = SCHEDULE_NEVER;

	for (unsigned core = 0; core < schedule->count; core++)
		earliest = MIN(earliest, core == except ? earliest : schedule->cores[core].due);
	return earliest;
}

/* Another core is due at @time. */
static void shorten_turn(struct schedule *schedule, uint64_t time)
{
	schedule->horizon = MIN(schedule->horizon, time);
	schedule->turn_end =
		MIN(schedule->turn_end, schedule->horizon + turn_of(schedule, schedule->running));
}

/* A core spins no further than the others have come, as any of them may end its wait. */
uint64_t schedule_begin(struct schedule *schedule, unsigned core)
{
	struct scheduled_core *own = &schedule->cores[core];
	uint64_t earliest = earliest_beside(schedule, core);

	own->due = CLAMP(earliest, own->time, own->due);
	schedule->running = core;
	schedule->horizon = SCHEDULE_NEVER;
	schedule->turn_end = own->due + schedule->long_turn;
	shorten_turn(schedule, earliest);
	return own->due - own->time;
}

/* The emulator can only go round its vCPUs, so any that is about as slow as the slowest will do. */
unsigned schedule_choose(const struct schedule *schedule)
{
	uint64_t earliest = MIN(schedule->horizon, schedule->cores[schedule->running].due);

	for (unsigned core = schedule->running, left = schedule->count; left; left--) {
		const struct scheduled_core *next;

		core = core + 1 == schedule->count ? 0 : core + 1;
		next = &schedule->cores[core];
		if (next->due <=
		    earliest + (next->due > next->time ? 0 : turn_of(schedule, core) / 2))
			return core;
	}
	return schedule->running;
}

void schedule_wake(struct schedule *schedule, unsigned core, uint64_t time)
{
	struct scheduled_core *own = &schedule->cores[core];

	own->due = own->time = MAX(own->time, time);
	schedule->sum += own->time;
	schedule->awake++;
	shorten_turn(schedule, own->due);
}

void schedule_halt(struct schedule *schedule, unsigned core)
{
	schedule->sum -= schedule->cores[core].time;
	schedule->awake--;
	schedule->cores[core].due = SCHEDULE_NEVER;
	schedule->horizon = earliest_beside(schedule, schedule->running);
}

void schedule_spin(struct schedule *schedule, uint64_t until)
{
	struct scheduled_core *own = &schedule->cores[schedule->running];

	own->due = MAX(own->due, until);
	schedule->turn_end = 0;
}

void schedule_rouse(struct schedule *schedule, unsigned core, uint64_t time)
{
	struct scheduled_core *own = &schedule->cores[core];

	if (core == schedule->running || !schedule_is_awake(schedule, core))
		return;
	own->was_roused = true;
	own->due = CLAMP(time, own->time, own->due);
	shorten_turn(schedule, own->due);
}

void schedule_contend(struct schedule *schedule, unsigned core, uint64_t time)
{
	struct scheduled_core *own = &schedule->cores[core];
	bool shortens = core == schedule->running && own->due >= own->contends_until;

	own->contends_until = MAX(own->contends_until, MAX(time, own->time) + CONTENTION_TICKS);
	if (shortens)
		shorten_turn(schedule, SCHEDULE_NEVER);
}

/* A core that was ahead when it asked gets no more, or a run of transfers would never end. */
void schedule_hold(struct schedule *schedule, uint64_t asked, uint64_t until)
{
	if (asked <= schedule->horizon + 2 * SHORT_TURN_TICKS)
		schedule->turn_end = MAX(schedule->turn_end, until);
}
