#include "host/profile/row_table.h"
#include "tests/unit/unit.h"

struct row {
	uint32_t first, second;
	uint64_t sum;
};

TEST(rows_are_told_apart_by_their_whole_key_and_keep_their_order)
{
	OWNED(row_table) table = ROW_TABLE_NEW(struct row, sum);

	for (uint32_t i = 0; i < 3000; i++) {
		struct row *row = row_table_get(table, &(struct row){ 7, i % 1000, UINT64_MAX });

		row->sum += i;
	}
	assert_int_equal(table->rows->len, 1000);
	for (uint32_t i = 0; i < 1000; i++) {
		const struct row *row = table->rows->pdata[i];

		assert_int_equal(row->first, 7);
		assert_int_equal(row->second, i);
		assert_int_equal(row->sum, 3 * i + 3000);
	}
}

RUN_TESTS(T(rows_are_told_apart_by_their_whole_key_and_keep_their_order))
