#include "host/target/tcg/count.h"

#include <glib.h>

/* The host's state for one struct tcg_insn_counter. */
struct counted {
	uint64_t taken;
	uint32_t next; /* the function's next counter that has some left */
};

struct qemu_count {
	const volatile struct tcg_shared *shared;
	GArray *counted;
	GHashTable *firsts; /* by function */
};

struct qemu_count *qemu_count_new(const struct tcg_shared *shared)
{
	struct qemu_count *count = g_new(struct qemu_count, 1);

	*count = (struct qemu_count){ shared, g_array_new(false, true, sizeof(struct counted)),
				      g_hash_table_new(NULL, NULL) };
	return count;
}

void qemu_count_free(struct qemu_count *count)
{
	g_array_unref(count->counted);
	g_hash_table_unref(count->firsts);
	g_free(count);
}

static uint32_t first_of(const struct qemu_count *count, uint32_t function)
{
	return GPOINTER_TO_UINT(g_hash_table_lookup(count->firsts, GUINT_TO_POINTER(function)));
}

static void set_first(struct qemu_count *count, uint32_t function, uint32_t counter)
{
	g_hash_table_insert(count->firsts, GUINT_TO_POINTER(function), GUINT_TO_POINTER(counter));
}

void qemu_count_read(struct qemu_count *count)
{
	g_array_set_size(count->counted,
			 CLAMP(count->shared->insn_counter_count, 1, TCG_MAX_INSN_COUNTERS));
	g_hash_table_remove_all(count->firsts);
	for (uint32_t i = count->counted->len - 1; i; i--) {
		struct counted *counted = &g_array_index(count->counted, struct counted, i);
		uint32_t function = count->shared->insn_counters[i].function;

		if (count->shared->insn_counters[i].count == counted->taken)
			continue;
		counted->next = first_of(count, function);
		set_first(count, function, i);
	}
}

uint64_t qemu_count_take(struct qemu_count *count, uint32_t function, uint64_t most,
			 uint64_t *address)
{
	uint32_t first = first_of(count, function);
	struct counted *counted = &g_array_index(count->counted, struct counted, first);
	uint64_t left = count->shared->insn_counters[first].count - counted->taken;

	if (!first || !left)
		return most;
	if (left <= most)
		set_first(count, function, counted->next);
	*address = count->shared->insn_counters[first].address;
	counted->taken += MIN(left, most);
	return MIN(left, most);
}
