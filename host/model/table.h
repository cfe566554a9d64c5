/*
 * What each cache of the model is made of: a fixed number of slots, of which any can hold any key.
 *
 * In a real cache an address has one set, and a few hot addresses may meet there by bad luck. That
 * luck changes with every link, and says nothing of the code. Here a new key takes the least
 * recently used slot of a set that is drawn by chance. So misses grow with the working set about as
 * they do on average over all placements, and no result depends on the value of a key.
 */
#pragma once

#include <stdbool.h>

#include <glib.h>

#include "base/hash.h"

/* What all parts of one modelled machine are made from. None of them is freed by itself. */
struct pool {
	uint64_t seed;		/* decides which keys the tables evict */
	GPtrArray *allocations; /* for the pool's owner to g_free() */
};

/* Zeroed memory. */
void *pool_alloc(struct pool *pool, size_t size);

struct table {
	uint32_t *buckets; /* by a key's hash, the first slot of a chain */
	struct table_slot {
		uint64_t key;
		uint32_t next;
		uint32_t used; /* by @clock */
	} * slots;	       /* from 1 */
	uint32_t clock;
	uint32_t hash_shift;
	uint32_t size, ways;
	uint32_t filled; /* slots that have ever been in use */
	uint32_t vacant; /* the first of a chain of those that were dropped */
	uint64_t random;
};

/* @size and @ways are powers of two. */
void table_init(struct table *table, uint32_t size, uint32_t ways, struct pool *pool);

/* @key is not there. Returns its slot. */
uint32_t table_add(struct table *table, uint64_t key);

/* Returns whether @key was there. */
bool table_drop(struct table *table, uint64_t key);

/* Neighbouring keys have neighbouring buckets, which suits the host's own caches. */
static inline uint32_t *table_bucket(const struct table *table, uint64_t key)
{
	return &table->buckets[((key >> 4) * HASH_MULTIPLIER >> table->hash_shift) ^ key % 16];
}

/* Returns the slot of @key, or 0. */
static inline uint32_t table_peek(const struct table *table, uint64_t key)
{
	uint32_t slot = *table_bucket(table, key);

	while (__builtin_expect(table->slots[slot].key != key, false) && slot)
		slot = table->slots[slot].next;
	return slot;
}

/* The same, and @key then counts as used. */
static inline uint32_t table_find(struct table *table, uint64_t key)
{
	uint32_t slot = table_peek(table, key);

	table->slots[slot].used = ++table->clock;
	return slot;
}

/* Adds @key unless it is there. Returns whether it was. */
static inline bool table_touch(struct table *table, uint64_t key)
{
	if (table_find(table, key))
		return true;
	table_add(table, key);
	return false;
}
