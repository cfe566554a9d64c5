/* The tables here are laid out as scripts/kallsyms.c has written them in each release. */
#include "tests/unit/fake_kallsyms.h"

#include "base/encode.h"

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
} versions[KALLSYMS_VERSIONS] = {
	{ ABSOLUTE, 8, false, false, 8 },	 /* 4.14 without KALLSYMS_BASE_RELATIVE */
	{ BASE_AND_PERCPU, 8, false, false, 8 }, /* 4.14 */
	{ BASE_AND_PERCPU, 4, false, false, 8 }, /* 4.20 */
	{ BASE, 4, false, false, 8 },		 /* the same on one CPU */
	{ BASE_AND_PERCPU, 4, true, false, 8 },	 /* 6.2 */
	{ BASE_AND_PERCPU, 4, true, true, 8 },	 /* 6.4 */
	{ BASE, 4, true, true, 8 },		 /* 6.15 */
	{ PLACE, 4, true, true, 4 },		 /* 7.0 */
};

char *fake_kallsyms_name(unsigned index)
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
		return KALLSYMS_STEXT + 32 * (index - PERCPU);
	return version->addressing == BASE_AND_PERCPU ? 64 * index : KALLSYMS_STEXT;
}

static void align(GByteArray *out, size_t alignment)
{
	while (out->len % alignment)
		encode_uint(out, 0, 1);
}

static void write_addresses(GByteArray *out, const struct version *version)
{
	for (unsigned i = 0; i < KALLSYMS_COUNT; i++) {
		uint64_t address = address_of(version, i);
		const uint64_t stored[] = { address, address - KALLSYMS_STEXT,
					    i < PERCPU ? address : KALLSYMS_STEXT - 1 - address,
					    address - (KALLSYMS_DATA + out->len) };

		encode_uint(out, stored[version->addressing],
			    version->addressing == ABSOLUTE ? 8 : 4);
	}
	align(out, version->alignment);
	if (version->addressing == BASE || version->addressing == BASE_AND_PERCPU)
		encode_uint(out, KALLSYMS_STEXT, 8);
}

/* Token 1 is "fn_"; every other is one character. */
static void write_names(GByteArray *out, const struct version *version)
{
	g_autoptr(GByteArray) markers = g_byte_array_new();
	size_t start = out->len;

	for (unsigned i = 0; i < KALLSYMS_COUNT; i++) {
		g_autofree char *name = fake_kallsyms_name(i);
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
	for (uint32_t i = 0; version->sequence && i < KALLSYMS_COUNT; i++)
		encode_uint(out, __builtin_bswap32(i * 31 % KALLSYMS_COUNT) >> 8, 3);
	align(out, version->alignment);
}

uint64_t fake_kallsyms_address(unsigned layout, unsigned index)
{
	return address_of(&versions[layout], index);
}

GByteArray *fake_kallsyms_make(unsigned layout)
{
	const struct version *version = &versions[layout];
	static const char decoy[] = "0\0001\0002\0003\0004\0005\0006\0007\0008\0009";
	GByteArray *out = g_byte_array_new();

	encode_bytes(out, decoy, sizeof(decoy));
	align(out, version->alignment);
	if (!version->addresses_last)
		write_addresses(out, version);
	encode_uint(out, KALLSYMS_COUNT, 4);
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
