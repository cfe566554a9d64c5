#include "host/profile/durations.h"

#include <float.h>

#include "base/error.h"
#include "base/number.h"
#include "base/sorted.h"
#include "base/text.h"
#include "symbols/debug/demangle.h"

#define STEP_BITS 7
#define STEPS (1U << STEP_BITS)

struct duration_step {
	uint64_t calls, max_ns;
};

static const struct number_unit units[] = { { "ns", 1 },  { "us", 1e3 }, { "ms", 1e6 },
					    { "s", 1e9 }, { "µs", 1e3 }, { 0 } };

static void free_row(void *pointer)
{
	struct duration_row *row = pointer;

	for (unsigned i = 0; i < DURATION_OCTAVES; i++)
		g_free(row->octaves[i]);
	g_free(row->name);
	g_free(row->symbol);
	g_free(row->module);
	g_free(row);
}

struct durations *durations_new(bool fold_copies)
{
	struct durations *durations = g_new(struct durations, 1);

	*durations = (struct durations){
		g_ptr_array_new_with_free_func(free_row),
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		fold_copies,
	};
	return durations;
}

void durations_free(struct durations *durations)
{
	g_ptr_array_unref(durations->rows);
	g_hash_table_unref(durations->index);
	g_free(durations);
}

const char *durations_event(const struct recording *recording, unsigned traits)
{
	for (unsigned i = 0; i < FORMAT_MAX_EVENTS; i++)
		if ((recording_event(recording, i)->traits & (TRAIT_DURATIONS | TRAIT_GRAPH)) ==
		    traits)
			return recording_event(recording, i)->requested;
	return NULL;
}

uint64_t duration_field(const struct recording *recording, const struct sample_row *sample,
			const char *name)
{
	struct value value;

	return value_find(recording_fields(recording, sample).bytes, name, &value) ? value.number :
										     0;
}

struct reading {
	struct durations *durations;
	const struct recording *recording;
	struct duration_row **rows; /* by frame */
};

static struct duration_row *find_row(const struct reading *reading, const struct sample_row *sample)
{
	struct durations *durations = reading->durations;
	const char *symbol = recording_frame_symbol(reading->recording, sample->stack);
	const char *module = sample_module(reading->recording, SAMPLE_KERNEL, sample->stack);
	g_autofree char *stem = g_strndup(
		symbol, durations->fold_copies ? demangle_stem_length(symbol) : strlen(symbol));
	g_autofree char *safe_symbol = text_escape(stem), *safe_module = text_escape(module);
	g_autofree char *key = g_strconcat(safe_module, "\n", safe_symbol, NULL);
	struct duration_row *row = g_hash_table_lookup(durations->index, key);

	if (row)
		return row;
	row = g_new0(struct duration_row, 1);
	row->name = text_escape(recording_name(reading->recording, stem));
	row->symbol = g_steal_pointer(&safe_symbol);
	row->module = g_steal_pointer(&safe_module);
	g_ptr_array_add(durations->rows, row);
	g_hash_table_insert(durations->index, g_steal_pointer(&key), row);
	return row;
}

static void keep_if_slow(struct duration_row *row, const struct recording *recording,
			 const struct sample_row *sample)
{
	unsigned at = row->slow_count;

	for (; at && row->slowest[at - 1].sample.period < sample->period; at--)
		if (at < DURATION_SLOWEST)
			row->slowest[at] = row->slowest[at - 1];
	if (at < DURATION_SLOWEST)
		row->slowest[at] = (struct slow_call){ recording, *sample };
	row->slow_count = MIN(row->slow_count + 1, DURATION_SLOWEST);
}

static void add_to_histogram(struct duration_row *row, uint64_t ns)
{
	unsigned zeros = (unsigned)__builtin_clzll(ns), octave = 63 - zeros;
	struct duration_step *step;

	row->octaves[octave] = row->octaves[octave] ?: g_new0(struct duration_step, STEPS);
	step = &row->octaves[octave][(ns << zeros >> (63 - STEP_BITS)) % STEPS];
	*step = (struct duration_step){ step->calls + 1, MAX(step->max_ns, ns) };
	row->octave_calls[octave]++;
	row->most_octave_calls = MAX(row->most_octave_calls, row->octave_calls[octave]);
}

static void add_call(void *context, const struct sample_row *sample)
{
	const struct reading *reading = context;
	struct duration_row *row = reading->rows[sample->stack] ?: find_row(reading, sample);
	uint64_t ns = MAX(sample->period, 1), permille;

	reading->rows[sample->stack] = row;
	permille = MIN(duration_field(reading->recording, sample, FIELD_OFF_CPU), 1000);
	row->min_ns = MIN(row->min_ns ?: ns, ns);
	if (sample->flags & SAMPLE_UNFINISHED) {
		row->unfinished++;
		row->least_unfinished_ns = MIN(row->least_unfinished_ns ?: ns, ns);
	} else {
		row->calls++;
	}
	row->max_ns = MAX(row->max_ns, ns);
	row->total_ns += ns;
	row->off_cpu_ns += ns / 1000 * permille + ns % 1000 * permille / 1000;
	add_to_histogram(row, ns);
	keep_if_slow(row, reading->recording, sample);
}

static int compare_totals(const void *left, const void *right)
{
	const struct duration_row *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->total_ns, a->total_ns) ?: strcmp(a->name, b->name);
}

bool durations_add(struct durations *durations, const struct recording *recording,
		   const struct selection *selection, GError **error)
{
	g_autofree struct duration_row **rows =
		g_new0(struct duration_row *, recording->frames->len);
	struct selection own = *selection;

	own.whole_calls = true;
	if (!own.event ||
	    g_strcmp0(own.event, durations_event(recording, TRAIT_DURATIONS | TRAIT_GRAPH)) != 0)
		own.event = durations_event(recording, TRAIT_DURATIONS);
	if (!own.event)
		return fail(error, "'%s' has no durations\nRecord with --latency GLOB.",
			    recording->path);
	if (!selection_read(&own, recording, add_call,
			    &(struct reading){ durations, recording, rows }, error))
		return false;
	g_ptr_array_sort(durations->rows, compare_totals);
	return true;
}

const struct duration_row *durations_find(const struct durations *durations, const char *module,
					  const char *symbol)
{
	g_autofree char *key = g_strconcat(module, "\n", symbol, NULL);

	return g_hash_table_lookup(durations->index, key);
}

uint64_t duration_percentile(const struct duration_row *row, double percent)
{
	/* Less a little, since 99.9 has no exact binary form. */
	double rank = (double)(row->calls + row->unfinished) * percent / 100 * (1 - 1e-12);
	uint64_t seen = 0;

	for (unsigned i = 0; i < DURATION_OCTAVES; i++) {
		for (unsigned step = 0; row->octaves[i] && step < STEPS; step++) {
			seen += row->octaves[i][step].calls;
			if (seen && (double)seen >= rank)
				return row->octaves[i][step].max_ns;
		}
	}
	return 0;
}

bool duration_is_lower_bound(const struct duration_row *row, uint64_t ns)
{
	return row->unfinished && row->least_unfinished_ns <= ns;
}

bool duration_parse_percentile(const char *text, double *percent)
{
	if (g_ascii_strcasecmp(text, "max") == 0)
		text = "p100";
	return g_ascii_tolower(*text) == 'p' && number_parse(text + 1, NULL, DBL_MIN, 100, percent);
}

bool duration_parse(const char *text, double *ns)
{
	return number_parse(text, units, 0, 1e18, ns);
}

struct duration_text duration_text(double ns)
{
	struct duration_text result;
	size_t unit = 0;
	double number;

	while (units[unit].factor < 1e9 && ns >= 999.5 * units[unit].factor)
		unit++;
	number = ns / units[unit].factor;
	g_snprintf(result.text, sizeof(result.text), "%.*f %s",
		   !unit || number >= 99.95 ? 0 :
		   number >= 9.995	    ? 1 :
					      2,
		   number, units[unit].name);
	return result;
}

struct duration_text duration_bound_text(uint64_t ns, bool is_lower_bound)
{
	struct duration_text result;

	g_snprintf(result.text, sizeof(result.text), "%s%s", is_lower_bound ? "≥" : "",
		   duration_text((double)ns).text);
	return result;
}
