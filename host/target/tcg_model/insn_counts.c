#include "host/target/tcg_model/insn_counts.h"

/* The host's state for one struct tcg_insn_counter. */
struct counted {
	uint64_t taken;
	uint32_t next; /* the function's next counter that has some left */
};

void insn_counts_init(struct insn_counts *counts, const struct tcg_shared *shared)
{
	counts->shared = shared;
	counts->counted = g_array_new(false, true, sizeof(struct counted));
	counts->firsts = g_hash_table_new(NULL, NULL);
}

void insn_counts_clear(struct insn_counts *counts)
{
	g_array_unref(counts->counted);
	g_hash_table_unref(counts->firsts);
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
