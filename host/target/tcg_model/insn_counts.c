#include "host/target/tcg_model/insn_counts.h"

#include <glib.h>

/* The host's state for one struct tcg_insn_counter. */
struct counted {
	uint64_t taken;
	uint32_t next; /* the function's next counter that has some left */
};

struct insn_counts {
	const volatile struct tcg_shared *shared;
	GArray *counted;
	GHashTable *firsts; /* by function */
};

struct insn_counts *insn_counts_new(const struct tcg_shared *shared)
{
	struct insn_counts *counts = g_new(struct insn_counts, 1);

	*counts = (struct insn_counts){ shared, g_array_new(false, true, sizeof(struct counted)),
					g_hash_table_new(NULL, NULL) };
	return counts;
}

void insn_counts_free(struct insn_counts *counts)
{
	g_array_unref(counts->counted);
	g_hash_table_unref(counts->firsts);
	g_free(counts);
}

static uint32_t first_of(const struct insn_counts *counts, uint32_t function)
{
	return GPOINTER_TO_UINT(g_hash_table_lookup(counts->firsts, GUINT_TO_POINTER(function)));
}

static void set_first(struct insn_counts *counts, uint32_t function, uint32_t counter)
{
	g_hash_table_insert(counts->firsts, GUINT_TO_POINTER(function), GUINT_TO_POINTER(counter));
}

void insn_counts_read(struct insn_counts *counts)
{
	g_array_set_size(counts->counted,
			 CLAMP(counts->shared->insn_counter_count, 1, TCG_MAX_INSN_COUNTERS));
	g_hash_table_remove_all(counts->firsts);
	for (uint32_t i = counts->counted->len - 1; i; i--) {
		struct counted *counted = &g_array_index(counts->counted, struct counted, i);
		uint32_t function = counts->shared->insn_counters[i].function;

		if (counts->shared->insn_counters[i].count == counted->taken)
			continue;
		counted->next = first_of(counts, function);
		set_first(counts, function, i);
	}
}

uint64_t insn_counts_take(struct insn_counts *counts, uint32_t function, uint64_t most,
			  uint64_t *address)
{
	uint32_t first = first_of(counts, function);
	struct counted *counted = &g_array_index(counts->counted, struct counted, first);
	uint64_t left = counts->shared->insn_counters[first].count - counted->taken;

	if (!first || !left)
		return most;
	if (left <= most)
		set_first(counts, function, counted->next);
	*address = counts->shared->insn_counters[first].address;
	counted->taken += MIN(left, most);
	return MIN(left, most);
}
