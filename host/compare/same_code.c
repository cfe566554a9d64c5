#include "host/compare/same_code.h"

#include <math.h>

#include "symbols/debug/demangle.h"
#include "x86/disasm.h"

#define SAME_WORK 0.02

struct same_code {
	const struct runs *runs;
	struct recording *first[SIDE_COUNT]; /* or NULL */
};

struct same_code *same_code_new(const struct runs *runs)
{
	struct same_code *same = g_new(struct same_code, 1);

	same->runs = runs;
	for (enum side side = 0; side < SIDE_COUNT; side++)
		same->first[side] = recording_open(runs->paths[side]->pdata[0], NULL);
	return same;
}

void same_code_free(struct same_code *same)
{
	for (enum side side = 0; side < SIDE_COUNT; side++)
		recording_free(same->first[side]);
	g_free(same);
}

/* Padding follows the sizes of the others, and a compiler may put those in another order. */
static uint64_t sum_mnemonics(const struct function_bytes *bytes)
{
	g_autoptr(GArray) insns =
		disasm((struct bytes){ bytes->data, bytes->size }, bytes->gva, false, NULL);
	uint64_t sum = 0;

	for (guint i = 0; insns && i < insns->len; i++) {
		char *text = g_array_index(insns, struct disasm_insn, i).text;

		text[strcspn(text, " ")] = '\0';
		if (!g_str_has_prefix(text, "nop") && strcmp(text, "int3") != 0)
			sum += g_str_hash(text);
	}
	return sum;
}

/* 0 unless @recording has the code. */
static uint64_t code_of(const struct recording *recording, const char *name)
{
	for (guint i = 0; recording && i < recording->functions->len; i++) {
		const struct function_bytes *bytes = recording->functions->pdata[i];
		const struct place place =
			place_in(recording->objects->pdata[bytes->object], bytes->address);

		if (place.function &&
		    strcmp(symtab_function_name(place.code->symtab, place.function), name) == 0)
			return sum_mnemonics(bytes);
	}
	return 0;
}

static double work_of(const struct runs *runs, enum side side, const char *name)
{
	double work = 0;

	for (guint i = 0; i < runs->names->functions->len; i++) {
		const struct profile_function *function = runs->names->functions->pdata[i];

		if (demangle_is_named(name, function->name))
			work += runs_mean_cost(runs, side, function->id).work;
	}
	return work;
}

bool same_code_runs(struct same_code *same, const char *function)
{
	uint64_t code = code_of(same->first[SIDE_BASE], function);
	double work = work_of(same->runs, SIDE_BASE, function);

	return code && code == code_of(same->first[SIDE_NEW], function) &&
	       fabs(work_of(same->runs, SIDE_NEW, function) - work) < SAME_WORK * work;
}
