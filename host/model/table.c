#include "host/model/table.h"

#include "host/model/random.h"

/* So few keys share a bucket that the host's own branch predictor is mostly right. */
#define BUCKETS_PER_SLOT 8

void *pool_alloc(struct pool *pool, size_t size)
{
	void *memory = g_malloc0(size);

	g_ptr_array_add(pool->allocations, memory);
	return memory;
}

void table_init(struct table *table, uint32_t size, uint32_t ways, struct pool *pool)
{
	size_t buckets = (size_t)size * BUCKETS_PER_SLOT;

	*table = (struct table){
		.buckets = pool_alloc(pool, buckets * sizeof(uint32_t)),
		.slots = pool_alloc(pool, (size + 1) * sizeof(struct table_slot)),
		.hash_shift = (uint32_t)__builtin_clzll(buckets - 1),
		.size = size,
		.ways = ways,
		.random = pool->seed,
	};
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

bool table_drop(struct table *table, uint64_t key)
{
	uint32_t slot = table_peek(table, key) ? unlink_key(table, key) : 0;

	if (!slot)
		return false;
	table->slots[slot].next = table->vacant;
	table->vacant = slot;
	return true;
}
