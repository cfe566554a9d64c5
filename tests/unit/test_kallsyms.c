/* The tables here are laid out as scripts/kallsyms.c has written them in each release. */
#include "symbols/encode.h"
#include "symbols/kallsyms.h"
#include "tests/unit/unit.h"

#define STEXT 0xffffffff81000000
#define DATA 0xffffffff82000000
#define COUNT 1001
#define PERCPU 3

enum addressing {
	ABSOLUTE,
	BASE,
	BASE_AND_PERCPU,
	PLACE
};

static const struct version {
	enum addressing addressing;
	size_t marker_size;
	bool sequence;
	bool addresses_last;
	size_t alignment;
} versions[] = {
	{ ABSOLUTE, 8, false, false, 8 },	 /* 4.14 without KALLSYMS_BASE_RELATIVE */
	{ BASE_AND_PERCPU, 8, false, false, 8 }, /* 4.14 */
	{ BASE_AND_PERCPU, 4, false, false, 8 }, /* 4.20 */
	{ BASE, 4, false, false, 8 },		 /* the same on one CPU */
	{ BASE_AND_PERCPU, 4, true, false, 8 },	 /* 6.2 */
	{ BASE_AND_PERCPU, 4, true, true, 8 },	 /* 6.4 */
	{ BASE, 4, true, true, 8 },		 /* 6.15 */
	{ PLACE, 4, true, true, 4 },		 /* 7.0 */
};

static char *name_of(unsigned index)
{
	if (index == PERCPU)
		return g_strdup("T_stext");
	if (index == 900)
		return g_strdup("?in_an_empty_section");
	return index == 700 ? g_strnfill(300, 't') : g_strdup_printf("tfn_%u", index * 7919);
}

static uint64_t address_of(const struct version *version, uint64_t index)
{
	if (index >= PERCPU)
		return STEXT + 32 * (index - PERCPU);
	return version->addressing == BASE_AND_PERCPU ? 64 * index : STEXT;
}

static void align(GByteArray *out, size_t alignment)
{
	while (out->len % alignment)
		encode_uint(out, 0, 1);
}

static void write_addresses(GByteArray *out, const struct version *version)
{
	for (unsigned i = 0; i < COUNT; i++) {
		uint64_t address = address_of(version, i);
		const uint64_t stored[] = { address, address - STEXT,
					    i < PERCPU ? address : STEXT - 1 - address,
					    address - (DATA + out->len) };

		encode_uint(out, stored[version->addressing],
			    version->addressing == ABSOLUTE ? 8 : 4);
	}
	align(out, version->alignment);
	if (version->addressing == BASE || version->addressing == BASE_AND_PERCPU)
		encode_uint(out, STEXT, 8);
}

/* Token 1 is "fn_"; every other is one character. */
static void write_names(GByteArray *out, const struct version *version)
{
	g_autoptr(GByteArray) markers = g_byte_array_new();
	size_t start = out->len;

	for (unsigned i = 0; i < COUNT; i++) {
		g_autofree char *name = name_of(i);
		g_autoptr(GString) tokens = g_string_new(name);

		if (i % 256 == 0)
			encode_uint(markers, out->len - start, version->marker_size);
		g_string_replace(tokens, "fn_", "\1", 0);
		encode_blob(out, (struct bytes){ (const uint8_t *)tokens->str, tokens->len });
	}
	align(out, version->alignment);
	encode_bytes(out, markers->data, markers->len);
	align(out, version->alignment);
}

static void write_tokens(GByteArray *out, const struct version *version)
{
	uint16_t index[256];
	size_t start = out->len;

	for (unsigned token = 0; token < 256; token++) {
		index[token] = (uint16_t)(out->len - start);
		encode_string(out, token == 1		  ? "fn_" :
				   g_ascii_isgraph(token) ? (char[]){ (char)token, 0 } :
							    "__");
	}
	align(out, version->alignment);
	encode_bytes(out, index, sizeof(index));
}

static void write_sequence(GByteArray *out, const struct version *version)
{
	for (uint32_t i = 0; version->sequence && i < COUNT; i++)
		encode_uint(out, __builtin_bswap32(i * 31 % COUNT) >> 8, 3);
	align(out, version->alignment);
}

static GByteArray *make_rodata(const struct version *version)
{
	static const char decoy[] = "0\0001\0002\0003\0004\0005\0006\0007\0008\0009";
	GByteArray *out = g_byte_array_new();

	encode_bytes(out, decoy, sizeof(decoy));
	align(out, version->alignment);
	if (!version->addresses_last)
		write_addresses(out, version);
	encode_uint(out, COUNT, 4);
	align(out, version->alignment);
	write_names(out, version);
	if (!version->addresses_last)
		write_sequence(out, version);
	write_tokens(out, version);
	if (version->addresses_last) {
		write_addresses(out, version);
		write_sequence(out, version);
	}
	return out;
}

TEST(every_layout_gives_the_symbols_that_went_in)
{
	for (size_t v = 0; v < G_N_ELEMENTS(versions); v++) {
		g_autoptr(GByteArray) rodata = make_rodata(&versions[v]);
		OWNED(symtab) symtab = kallsyms_find(bytes_of_array(rodata), DATA, STEXT);

		assert_non_null(symtab);
		assert_int_equal(symtab->symbols->len, COUNT);
		for (unsigned i = 0; i < COUNT; i++) {
			const struct symbol *symbol = symtab_symbol(symtab, i);
			g_autofree char *name = name_of(i);

			assert_int_equal(symbol->address, address_of(&versions[v], i));
			assert_int_equal(symbol->type, name[0]);
			assert_string_equal(symtab_name(symtab, symbol), name + 1);
		}
	}
}

TEST(tables_that_put_stext_elsewhere_are_not_believed)
{
	g_autoptr(GByteArray) rodata = make_rodata(&versions[5]);

	assert_null(kallsyms_find(bytes_of_array(rodata), DATA, STEXT + 16));
}

TEST(damaged_tables_give_all_symbols_or_none)
{
	SEEDED(random);

	for (unsigned round = 0; round < 400; round++) {
		g_autoptr(GByteArray) rodata =
			make_rodata(&versions[round % G_N_ELEMENTS(versions)]);
		uint32_t size = round % 2 ? rodata->len : below(random, rodata->len);
		g_autofree uint8_t *exact = g_memdup2(rodata->data, size);
		OWNED(symtab) symtab = NULL;

		if (round % 2)
			exact[below(random, size)] = (uint8_t)g_rand_int(random);
		symtab = kallsyms_find((struct bytes){ exact, size }, DATA, STEXT);
		assert_true(!symtab || symtab->symbols->len == COUNT);
	}
}

RUN_TESTS(T(every_layout_gives_the_symbols_that_went_in),
	  T(tables_that_put_stext_elsewhere_are_not_believed),
	  T(damaged_tables_give_all_symbols_or_none))
