/* Rows that are found by their first bytes, and listed in the order in which they were added. */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

struct row_table {
	GPtrArray *rows; /* its user may sort these */
	GHashTable *index;
	size_t key_size, row_size;
};

/* The key of a @type is all that comes before its member @value. It must have no padding. */
#define ROW_TABLE_NEW(type, value) row_table_new(offsetof(type, value), sizeof(type))
struct row_table *row_table_new(size_t key_size, size_t row_size);
void row_table_free(struct row_table *table);
DEFINE_OWNED(row_table);

/* Finds or adds. A new row is all zeros after its key. Rows never move. */
void *row_table_get(struct row_table *table, const void *key);
