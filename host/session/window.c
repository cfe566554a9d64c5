#include "host/session/window.h"

#include "host/probe/probes.h"

#define MAX_MARKS 1000000
#define MAX_PHASE_NAME 256
#define MAX_TIMED_PHASES 1000

static void apply(struct window *window)
{
	struct target *target = window->config->target;
	enum target_mode closed = window->looking ? TARGET_LOOK : TARGET_RUN;

	target->ops->set_mode(target, window->is_open ? TARGET_SAMPLE : closed);
}

static void write_mark(struct window *window, enum mark_kind kind, const char *name)
{
	if (window->config->writer && window->marks++ < MAX_MARKS)
		writer_mark(window->config->writer, kind, name);
}

/* Adds the time for which it has been open, if it has. */
static void book_time(struct window *window)
{
	struct guest_time now = guest_clock_stamp(window->config->clock);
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
	const struct window_observer *observer = window->config->observer;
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
	if (observer && !open)
		observer->changed(observer->context, false);
	apply(window);
	if (observer && open)
		observer->changed(observer->context, true);
}

void window_set_wanted(struct window *window, bool wanted)
{
	window->wanted = wanted;
	update(window);
}

void window_set_stopped(struct window *window, bool stopped)
{
	window->stopped = stopped;
	update(window);
}

void window_set_looking(struct window *window, bool looking)
{
	if (looking == window->looking || window->finished)
		return;
	window->looking = looking;
	apply(window);
}

void window_take_time(struct window *window, struct session_result *result)
{
	book_time(window);
	result->sampled_ns = window->open_ns;
	result->phase_ns = window->phase_ns;
	window->open_ns = 0;
	window->phase_ns = json_object_new_object();
}

static void reset(struct window *window)
{
	if (window->config->observer)
		window->config->observer->reset(window->config->observer->context);
	if (window->config->sampler)
		sampler_reset(window->config->sampler);
	if (window->config->probes)
		probes_reset(window->config->probes);
	if (window->config->target->ops->reset)
		window->config->target->ops->reset(window->config->target);
	write_mark(window, MARK_RESET, NULL);
	window->open_ns = 0;
	window->opened = guest_clock_stamp(window->config->clock);
	json_object_put(window->phase_ns);
	window->phase_ns = json_object_new_object();
}

void window_mark(struct window *window, const char *mark)
{
	g_autofree char *name = g_strndup(mark, MAX_PHASE_NAME);

	target_flush(window->config->target);
	if (strcmp(mark, "start") == 0) {
		/* Sampling is on by default, so a first "start" can only mean "not until here". */
		if (!window->marked)
			reset(window);
		window->marked = true;
		window_set_wanted(window, true);
	} else if (strcmp(mark, "stop") == 0) {
		window->marked = true;
		window_set_wanted(window, false);
	} else if (strcmp(mark, "reset") == 0) {
		reset(window);
	} else {
		if (window->config->probes)
			probes_cut(window->config->probes);
		write_mark(window, MARK_PHASE, name);
		book_time(window);
		g_free(window->phase);
		window->phase = g_utf8_make_valid(name, -1);
	}
}
