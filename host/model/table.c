#include "host/model/table.h"

#include <glib.h>

#include "host/model/random.h"

/* So few keys share a bucket that the host's own branch predictor is mostly right. */
#define BUCKETS_PER_SLOT 8

void table_init(struct table *table, uint32_t size, uint32_t ways, uint64_t seed)
{
	size_t buckets = (size_t)size * BUCKETS_PER_SLOT;

	*table = (struct table){
		.buckets = g_new0(uint32_t, buckets),
		.slots = g_new0(struct table_slot, size + 1),
		.hash_shift = (uint32_t)__builtin_clzll(buckets - 1),
		.size = size,
		.ways = ways,
		.random = seed,
	};
}

void table_clear(struct table *table)
{
	g_free(table->buckets);
	g_free(table->slots);
}

/* Returns the slot that @key had, or 0. */
static uint32_t unlink_key(struct table *table, uint64_t key)
{
	uint32_t *link = table_bucket(table, key), slot;

	while ((slot = *link) && table->slots[slot].key != key)
		link = &table->slots[slot].next;
	*link = table->slots[slot].next;
	return slot;
}

static uint32_t evict(struct table *table)
{
	uint64_t oldest = 0;
	uint32_t first =
		1 + ((uint32_t)(random_next(&table->random) >> 16) & (table->size - table->ways));

	for (uint32_t slot = first; slot < first + table->ways; slot++)
		oldest = MAX(oldest,
			     (uint64_t)(table->clock - table->slots[slot].used) << 32 | slot);
	return unlink_key(table, table->slots[(uint32_t)oldest].key);
}

uint32_t table_add(struct table *table, uint64_t key)
{
	uint32_t *bucket = table_bucket(table, key), slot = table->vacant;

	if (slot)
		table->vacant = table->slots[slot].next;
	else
		slot = table->filled < table->size ? ++table->filled : evict(table);
	table->slots[slot] = (struct table_slot){ key, *bucket, ++table->clock };
	return *bucket = slot;
}

void table_drop(struct table *table, uint64_t key)
{
	uint32_t slot = unlink_key(table, key);

	if (!slot)
		return;
	table->slots[slot].next = table->vacant;
	table->vacant = slot;
}
