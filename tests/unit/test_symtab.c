#include "symbols/image/symtab.h"
#include "tests/unit/unit.h"

static struct symtab *make_symtab(void)
{
	struct symtab *symtab = symtab_new();

	symtab_add_text(symtab, 0x1000, 0x2000);
	symtab_add(symtab, 0x1200, 0, 't', "__do_sys_getpid");
	symtab_add(symtab, 0x1200, 0, 'T', "__ia32_sys_getpid");
	symtab_add(symtab, 0x1200, 0, 'T', "__x64_sys_getpid");
	symtab_add(symtab, 0x11f0, 0, 't', "__pfx___do_sys_getpid");
	symtab_add(symtab, 0x1000, 0, 'T', "_stext");
	symtab_add(symtab, 0x1000, 0, 't', "startup");
	symtab_add(symtab, 0x1100, 0, 'd', "data_amid_text");
	symtab_add(symtab, 0x1300, 0x10, 'T', "sized");
	symtab_add(symtab, 0x2000, 0, 'T', "_etext");
	symtab_finish(symtab);
	return symtab;
}

static const char *name_at(const struct symtab *symtab, uint64_t address)
{
	const struct function *function = symtab_function_at(symtab, address);

	return function ? symtab_function_name(symtab, function) : "";
}

TEST(of_several_names_the_telling_one_is_shown)
{
	OWNED(symtab) symtab = make_symtab();

	assert_string_equal(name_at(symtab, 0x1000), "startup");
	assert_string_equal(name_at(symtab, 0x1200), "__x64_sys_getpid");
}

TEST(padding_belongs_to_the_next_function_and_data_splits_none)
{
	OWNED(symtab) symtab = make_symtab();

	assert_string_equal(name_at(symtab, 0x11ef), "startup");
	assert_string_equal(name_at(symtab, 0x11f0), "__x64_sys_getpid");
}

TEST(what_lies_outside_all_functions_has_no_name)
{
	OWNED(symtab) symtab = make_symtab();

	assert_string_equal(name_at(symtab, 0x130f), "sized");
	assert_string_equal(name_at(symtab, 0x1310), "");
	assert_string_equal(name_at(symtab, 0xfff), "");
	assert_string_equal(name_at(symtab, 0x2000), "");
}

TEST(the_encoded_form_names_every_address_alike_and_is_refused_when_cut)
{
	g_autoptr(GByteArray) encoded = g_byte_array_new();
	OWNED(symtab) symtab = make_symtab();
	OWNED(symtab) decoded = NULL;

	symtab_encode(symtab, true, encoded);
	decoded = symtab_decode(&(struct cursor){ .bytes = bytes_of_array(encoded) });
	for (uint64_t address = 0xff0; address < 0x2010; address++)
		assert_string_equal(name_at(decoded, address), name_at(symtab, address));
	for (size_t size = 0; size < encoded->len; size++)
		assert_null(symtab_decode(&(struct cursor){ .bytes = { encoded->data, size } }));
}

/* The names are from Debian's kernels, whose ELF symbols say which of them have a size. */
TEST(a_variable_is_not_named_after_a_symbol_of_no_size)
{
	static const char *const empty[] = { "__key.0", "__bss_start", "shadow_nodes_key",
					     "pty_open.__key", "gdt_end" };

	for (size_t i = 0; i < 2 * G_N_ELEMENTS(empty); i++) {
		OWNED(symtab) symtab = symtab_new();

		symtab_add(symtab, 0x3000, 0, 'b', i % 2 ? "tty_mutex" : empty[i / 2]);
		symtab_add(symtab, 0x3000, 0, 'b', i % 2 ? empty[i / 2] : "tty_mutex");
		symtab_add(symtab, 0x3020, 0, 'b', "__key.1");
		symtab_add(symtab, 0x3040, 0, 'B', "_end");
		symtab_finish(symtab);
		assert_string_equal(symtab_name(symtab, symtab_data_at(symtab, 0x3008)),
				    "tty_mutex");
		assert_null(symtab_data_at(symtab, 0x3020));
	}
}

TEST(a_static_symbol_is_found_by_the_name_that_it_had_before_lto)
{
	OWNED(symtab) symtab = make_symtab();

	symtab_add(symtab, 0x1400, 0, 't', "probe_all");
	symtab_add(symtab, 0x1500, 0, 't', "probe.cold");
	assert_null(symtab_find(symtab, "probe"));
	symtab_add(symtab, 0x1600, 0, 't', "probe.llvm.15302189290725770776");
	assert_int_equal(symtab_address(symtab, "probe"), 0x1600);
	symtab_add(symtab, 0x1700, 0, 't', "probe");
	assert_int_equal(symtab_address(symtab, "probe"), 0x1700);
}

RUN_TESTS(T(a_static_symbol_is_found_by_the_name_that_it_had_before_lto),
	  T(a_variable_is_not_named_after_a_symbol_of_no_size),
	  T(of_several_names_the_telling_one_is_shown),
	  T(padding_belongs_to_the_next_function_and_data_splits_none),
	  T(what_lies_outside_all_functions_has_no_name),
	  T(the_encoded_form_names_every_address_alike_and_is_refused_when_cut))
