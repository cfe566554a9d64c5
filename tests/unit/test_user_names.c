/* Names that are in no ELF symbol table: Go's own, and those of generated code. */
#include "symbols/debug/perf_map.h"
#include "symbols/debug/program_symbols.h"
#include "tests/unit/fake_go.h"
#include "tests/unit/unit.h"

static const char *name_at(const struct symtab *symtab, uint64_t address)
{
	const struct function *function = symtab_function_at(symtab, address);

	return function ? symtab_function_name(symtab, function) : "";
}

static void assert_go_is_named(const struct fake_go *go)
{
	const uint64_t second = FAKE_GO_TEXT + FAKE_GO_FUNCTION_SIZE;
	g_autoptr(GBytes) contents = fake_go_make(go);
	OWNED(elf_file) file = elf_file_open_program(contents);
	OWNED(symtab) symtab = program_symbols_read(file, NULL);

	assert_string_equal(name_at(symtab, FAKE_GO_TEXT - 1), "");
	assert_string_equal(name_at(symtab, FAKE_GO_TEXT), "main.f");
	assert_string_equal(name_at(symtab, second - 1), "main.f");
	assert_string_equal(name_at(symtab, second), "main.(*T).g");
	assert_string_equal(name_at(symtab, second + FAKE_GO_FUNCTION_SIZE), "");
}

TEST(each_layout_of_go_has_names_however_it_was_linked)
{
	static const unsigned versions[] = { 2, 16, 18, 20, 26 };

	for (size_t i = 0; i < G_N_ELEMENTS(versions); i++)
		for (unsigned kind = 0; kind < 4; kind++)
			assert_go_is_named(&(struct fake_go){ versions[i], kind & 1, kind & 2 });
}

TEST(a_perf_map_has_names_with_spaces_and_skips_what_is_no_line)
{
	static const char text[] = "1000 10 void a(int, long)\n"
				   "0x2000 0x10 b\n"
				   "3000 0 point\n"
				   "4000 10\n"
				   "4000 -1 negative\n"
				   "4000 100000000 huge\n"
				   "4000 10 lost \0\0 page\n"
				   "ffffffffffffffff 10 round\n"
				   "\n"
				   "5000\t10\tlast";
	OWNED(symtab) symtab =
		perf_map_parse((struct bytes){ (const uint8_t *)text, sizeof(text) - 1 });

	assert_string_equal(name_at(symtab, 0x100f), "void a(int, long)");
	assert_string_equal(name_at(symtab, 0x1010), "");
	assert_string_equal(name_at(symtab, 0x2000), "b");
	assert_string_equal(name_at(symtab, 0x3000), "point");
	assert_string_equal(name_at(symtab, 0x5000), "last");
	assert_int_equal(symtab->functions->len, 4);
}

TEST(each_byte_has_the_name_of_the_last_line_that_covers_it)
{
	SEEDED(random);

	for (unsigned round = 0; round < 200; round++) {
		g_autoptr(GString) text = g_string_new(NULL);
		char painted[300][4] = { 0 };
		OWNED(symtab) symtab = NULL;

		for (unsigned line = 0; line < 20; line++) {
			unsigned start = below(random, 200), size = 1 + below(random, 99);

			g_string_append_printf(text, "%x %x f%u\n", start, size, line);
			while (size--)
				g_snprintf(painted[start + size], sizeof(*painted), "f%u", line);
		}
		symtab = perf_map_parse((struct bytes){ (const uint8_t *)text->str, text->len });
		for (size_t at = 0; at < G_N_ELEMENTS(painted); at++)
			assert_string_equal(name_at(symtab, at), painted[at]);
	}
}

RUN_TESTS(T(each_layout_of_go_has_names_however_it_was_linked),
	  T(a_perf_map_has_names_with_spaces_and_skips_what_is_no_line),
	  T(each_byte_has_the_name_of_the_last_line_that_covers_it))
