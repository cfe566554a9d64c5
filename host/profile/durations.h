/* How long the timed calls of each function took. Its memory does not grow with the calls. */
#pragma once

#include "host/profile/selection.h"

#define DURATION_OCTAVES 64

struct slow_call {
	const struct recording *recording;
	struct sample_row sample;
};

struct duration_row {
	char *name;   /* all three are escaped */
	char *symbol; /* the same as @name, unless that is demangled */
	char *module;
	uint64_t calls;	     /* that returned */
	uint64_t unfinished; /* each is in all figures below, with the time that it has had */
	uint64_t least_unfinished_ns;
	uint64_t min_ns, max_ns, total_ns, off_cpu_ns;
	unsigned slow_count;
	struct slow_call slowest[DURATION_SLOWEST]; /* the slowest first */
	/* The histogram. Octave N has the calls that took from 2^N ns to less than twice that. */
	uint64_t octave_calls[DURATION_OCTAVES], most_octave_calls;
	struct duration_step *octaves[DURATION_OCTAVES]; /* finer steps, for percentiles */
};

struct durations {
	GPtrArray *rows; /* the largest total first, once sorted */
	GHashTable *index;
	bool fold_copies; /* f.isra.0 counts as f */
};

struct durations *durations_new(bool fold_copies);
void durations_free(struct durations *durations);
DEFINE_OWNED(durations);

/* The name of the event that has @traits and no other of a duration, or NULL. */
const char *durations_event(const struct recording *recording, unsigned traits);

/* Adds the calls of --latency, unless @selection names the graph. They point into @recording. */
bool durations_add(struct durations *durations, const struct recording *recording,
		   const struct selection *selection, GError **error);

/* Both are escaped. Returns NULL if there is none. */
const struct duration_row *durations_find(const struct durations *durations, const char *module,
					  const char *symbol);

/* By nearest rank. It is the duration of a call, and under 1% above the true one. */
uint64_t duration_percentile(const struct duration_row *row, double percent);

/* Whether the least, the greatest or a percentile, of @ns, could rise if all calls had returned. */
bool duration_is_lower_bound(const struct duration_row *row, uint64_t ns);

/* "p99" or "p99.9"; "max" is 100. */
bool duration_parse_percentile(const char *text, double *percent);

/* A number and one of ns, us, µs, ms and s. */
bool duration_parse(const char *text, double *ns);

struct duration_text {
	char text[32];
};

/* Three digits and a unit, as "1.02 ms". */
struct duration_text duration_text(double ns);

/* The same, as "≥1.02 ms" if @is_lower_bound. */
struct duration_text duration_bound_text(uint64_t ns, bool is_lower_bound);

/* The number in a field of @sample, or 0. */
uint64_t duration_field(const struct recording *recording, const struct sample_row *sample,
			const char *name);
