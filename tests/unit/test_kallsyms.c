#include "symbols/image/kallsyms.h"
#include "tests/unit/fake_kallsyms.h"
#include "tests/unit/unit.h"

TEST(every_layout_gives_the_symbols_that_went_in)
{
	for (unsigned v = 0; v < KALLSYMS_VERSIONS; v++) {
		g_autoptr(GByteArray) rodata = fake_kallsyms_make(v);
		OWNED(symtab) symtab =
			kallsyms_find(bytes_of_array(rodata), KALLSYMS_DATA, KALLSYMS_STEXT);

		assert_non_null(symtab);
		assert_int_equal(symtab->symbols->len, KALLSYMS_COUNT);
		for (unsigned i = 0; i < KALLSYMS_COUNT; i++) {
			const struct symbol *symbol = symtab_symbol(symtab, i);
			g_autofree char *name = fake_kallsyms_name(i);

			assert_int_equal(symbol->address, fake_kallsyms_address(v, i));
			assert_int_equal(symbol->type, name[0]);
			assert_string_equal(symtab_name(symtab, symbol), name + 1);
		}
	}
}

TEST(tables_that_put_stext_elsewhere_are_not_believed)
{
	g_autoptr(GByteArray) rodata = fake_kallsyms_make(KALLSYMS_6_4);

	assert_null(kallsyms_find(bytes_of_array(rodata), KALLSYMS_DATA, KALLSYMS_STEXT + 16));
}

TEST(damaged_tables_give_all_symbols_or_none)
{
	SEEDED(random);

	for (unsigned round = 0; round < 400; round++) {
		g_autoptr(GByteArray) rodata = fake_kallsyms_make(round % KALLSYMS_VERSIONS);
		uint32_t size = round % 2 ? rodata->len : below(random, rodata->len);
		g_autofree uint8_t *exact = g_memdup2(rodata->data, size);
		OWNED(symtab) symtab = NULL;

		if (round % 2)
			exact[below(random, size)] = (uint8_t)g_rand_int(random);
		symtab =
			kallsyms_find((struct bytes){ exact, size }, KALLSYMS_DATA, KALLSYMS_STEXT);
		assert_true(!symtab || symtab->symbols->len == KALLSYMS_COUNT);
	}
}

RUN_TESTS(T(every_layout_gives_the_symbols_that_went_in),
	  T(tables_that_put_stext_elsewhere_are_not_believed),
	  T(damaged_tables_give_all_symbols_or_none))
