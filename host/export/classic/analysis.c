#include "host/export/classic/analysis.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/sorted.h"
#include "base/text.h"

struct line {
	struct tprof_record key;
	struct place place;
	struct tally tally;
};

struct analysis {
	const struct analysis_options *options;
	GHashTable *lines;
	struct tally counters[1 << (32 - TPROF_COUNTER_SHIFT)];
};

static guint hash_line(const void *line)
{
	return (guint)XXH3_64bits(line, sizeof(struct tprof_record));
}

static const char *name_of(const struct line *line)
{
	return line->place.function ?
		       symtab_function_name(line->place.code->symtab, line->place.function) :
		       "";
}

/* Two modules, or two programs, can have had one address. */
static gboolean lines_equal(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct tprof_record)) == 0 &&
	       strcmp(name_of(a), name_of(b)) == 0;
}

struct analysis *analysis_new(const struct analysis_options *options)
{
	struct analysis *analysis = g_new0(struct analysis, 1);

	analysis->options = options;
	analysis->lines = g_hash_table_new_full(hash_line, lines_equal, g_free, NULL);
	return analysis;
}

void analysis_free(struct analysis *analysis)
{
	g_hash_table_unref(analysis->lines);
	g_free(analysis);
}

void analysis_add(void *context, const struct tprof_record *record, const struct place *place,
		  uint64_t weight)
{
	struct analysis *analysis = context;
	const struct analysis_options *options = analysis->options;
	struct line wanted = { .key = *record, .place = *place }, *line;

	if ((options->kernel_only && !(record->flags & TPROF_KERNEL)) ||
	    (options->pid >= 0 && record->pid != options->pid))
		return;
	wanted.key.cpu = options->merge_cpus ? 0 : record->cpu;
	wanted.key.lwp = options->merge_lwps || options->merge_processes ? 0 : record->lwp;
	wanted.key.pid = options->merge_processes ? 0 : record->pid;
	if (options->by_symbol && place->function) {
		wanted.key.pc -= place->address - place->function->address;
		wanted.place.address = place->function->address;
	}
	line = g_hash_table_lookup(analysis->lines, &wanted);
	if (!line)
		g_hash_table_add(analysis->lines, line = g_memdup2(&wanted, sizeof(wanted)));
	tally_add(&line->tally, (struct tally){ 1, weight });
	tally_add(&analysis->counters[record->flags >> TPROF_COUNTER_SHIFT],
		  (struct tally){ 1, weight });
}

static int compare_lines(const void *left, const void *right)
{
	const struct line *a = left, *b = right;

	return COMPARE(b->tally.weight, a->tally.weight) ?: memcmp(a, b, sizeof(a->key));
}

static void append_number(GString *out, int width, bool merged, uint32_t value)
{
	if (merged)
		g_string_append_printf(out, " %*s", width, "-");
	else
		g_string_append_printf(out, " %*u", width, value);
}

static void append_line(GString *out, const struct analysis_options *options,
			const struct line *line, uint64_t whole)
{
	const struct place *place = &line->place;
	const char *bucket = line->key.flags & TPROF_KERNEL ? "[unknown]" : "[user]";

	g_string_append_printf(out, "%11.6f%% %8" PRIu64, text_percent(line->tally.weight, whole),
			       line->tally.samples);
	append_number(out, 6, options->merge_processes, line->key.pid);
	append_number(out, 6, options->merge_processes || options->merge_lwps, line->key.lwp);
	append_number(out, 4, options->merge_cpus, line->key.cpu);
	text_append_escaped(out, " %u %016" PRIx64 " %s", line->key.flags & TPROF_KERNEL,
			    line->key.pc, place->function ? name_of(line) : bucket);
	if (place->function && place->address > place->function->address)
		g_string_append_printf(out, "+0x%" PRIx64,
				       place->address - place->function->address);
	g_string_append_c(out, '\n');
}

/* Samples of different counters do not add up, so each has a table. */
void analysis_report(GString *out, const struct analysis *analysis)
{
	g_autoptr(GList) lines = g_list_sort(g_hash_table_get_keys(analysis->lines), compare_lines);
	unsigned used = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(analysis->counters); i++)
		used += analysis->counters[i].samples != 0;
	if (!used)
		g_string_append(out, "Number of samples: 0\n");
	for (size_t i = 0; i < G_N_ELEMENTS(analysis->counters); i++) {
		if (!analysis->counters[i].samples)
			continue;
		if (used > 1)
			g_string_append_printf(out, "\nCounter: %zu\n", i);
		g_string_append_printf(
			out,
			"Number of samples: %" PRIu64 "\n\n"
			"percentage   nsamples pid    lwp    cpu  k address          symbol\n"
			"------------ -------- ------ ------ ---- - ---------------- ------\n",
			analysis->counters[i].samples);
		for (const GList *item = lines; item; item = item->next)
			if (((const struct line *)item->data)->key.flags >> TPROF_COUNTER_SHIFT ==
			    i)
				append_line(out, analysis->options, item->data,
					    analysis->counters[i].weight);
	}
}
