#include "host/profile/row_table.h"

#include <xxhash.h>

/* The index holds a struct bytes for each key. The row follows it, in the same allocation. */
static guint hash_key(const void *pointer)
{
	const struct bytes *key = pointer;

	return (guint)XXH3_64bits(key->data, key->size);
}

static gboolean keys_equal(const void *left, const void *right)
{
	const struct bytes *a = left, *b = right;

	return memcmp(a->data, b->data, a->size) == 0;
}

struct row_table *row_table_new(size_t key_size, size_t row_size)
{
	struct row_table table = { g_ptr_array_new(),
				   g_hash_table_new_full(hash_key, keys_equal, g_free, NULL),
				   key_size, row_size };

	return g_memdup2(&table, sizeof(table));
}

void row_table_free(struct row_table *table)
{
	g_ptr_array_unref(table->rows);
	g_hash_table_unref(table->index);
	g_free(table);
}

void *row_table_get(struct row_table *table, const void *key)
{
	struct bytes *entry =
		g_hash_table_lookup(table->index, &(struct bytes){ key, table->key_size });

	if (!entry) {
		entry = g_malloc0(sizeof(*entry) + table->row_size);
		*entry = (struct bytes){ memcpy(entry + 1, key, table->key_size), table->key_size };
		g_hash_table_add(table->index, entry);
		g_ptr_array_add(table->rows, entry + 1);
	}
	return entry + 1;
}
