#include "host/session/window.h"

#include "base/clock.h"
#include "host/probe/probes.h"

#define MAX_MARKS 1000000
#define MAX_PHASE_NAME 256
#define MAX_TIMED_PHASES 1000

static void apply(struct window *window)
{
	enum target_mode closed = window->looking ? TARGET_LOOK : TARGET_RUN;

	window->target->ops->set_mode(window->target, window->is_open ? TARGET_SAMPLE : closed);
}

static void write_mark(struct window *window, enum mark_kind kind, const char *name)
{
	if (window->writer && window->marks++ < MAX_MARKS)
		writer_mark(window->writer, kind, name);
}

/* Adds the time for which it has been open, if it has. */
static void book_time(struct window *window)
{
	struct guest_time now = guest_clock_stamp(window->clock);
	uint64_t ns = window->is_open ? guest_time_between(window->opened, now) : 0;
	json_object *sum = NULL;

	window->opened = now;
	window->open_ns += ns;
	if (!window->phase || !ns)
		return;
	if (json_object_object_get_ex(window->phase_ns, window->phase, &sum) ||
	    json_object_object_length(window->phase_ns) < MAX_TIMED_PHASES)
		json_set_number(window->phase_ns, window->phase, json_object_get_uint64(sum) + ns);
}

static void update(struct window *window)
{
	bool open = window->wanted && !window->stopped && !window->finished;

	if (open == window->is_open)
		return;
	book_time(window);
	window->is_open = open;
	if (!window->first_opened_ns) {
		window->first_opened_ns = clock_now_ns();
		write_mark(window, MARK_START, NULL);
	}
	/* Placing and removing probes is no part of what is measured. */
	if (window->observer && !open)
		window->observer->changed(window->observer->context, false);
	apply(window);
	if (window->observer && open)
		window->observer->changed(window->observer->context, true);
}

void window_open(struct window *window)
{
	window->wanted = true;
	update(window);
}

void window_close(struct window *window)
{
	window->wanted = false;
	update(window);
}

void window_set_stopped(struct window *window, bool stopped)
{
	window->stopped = stopped;
	update(window);
}

void window_finish(struct window *window)
{
	window_close(window);
	window->finished = true;
}

void window_set_looking(struct window *window, bool looking)
{
	if (looking == window->looking || window->finished)
		return;
	window->looking = looking;
	apply(window);
}

uint64_t window_take_time(struct window *window, json_object **phase_ns)
{
	uint64_t open_ns;

	book_time(window);
	open_ns = window->open_ns;
	*phase_ns = window->phase_ns;
	window->open_ns = 0;
	window->phase_ns = json_object_new_object();
	return open_ns;
}

static void reset(struct window *window)
{
	if (window->observer)
		window->observer->reset(window->observer->context);
	if (window->sampler)
		sampler_reset(window->sampler);
	if (window->probes)
		probes_reset(window->probes);
	if (window->target->ops->reset)
		window->target->ops->reset(window->target);
	write_mark(window, MARK_RESET, NULL);
	window->open_ns = 0;
	window->opened = guest_clock_stamp(window->clock);
	json_object_put(window->phase_ns);
	window->phase_ns = json_object_new_object();
}

void window_mark(struct window *window, const char *mark)
{
	g_autofree char *name = g_strndup(mark, MAX_PHASE_NAME);

	target_flush(window->target);
	if (strcmp(mark, "start") == 0) {
		/* Sampling is on by default, so a first "start" can only mean "not until here". */
		if (!window->marked)
			reset(window);
		window->marked = true;
		window_open(window);
	} else if (strcmp(mark, "stop") == 0) {
		window->marked = true;
		window_close(window);
	} else if (strcmp(mark, "reset") == 0) {
		reset(window);
	} else {
		if (window->probes)
			probes_cut(window->probes);
		write_mark(window, MARK_PHASE, name);
		book_time(window);
		g_free(window->phase);
		window->phase = g_utf8_make_valid(name, -1);
	}
}
