/*
 * scripts/kallsyms.c has laid its tables out in two orders:
 *
 *   up to 6.3:  addresses, count, names, markers, (sequence,) tokens, token index
 *   from 6.4:   count, names, markers, tokens, token index, addresses, sequence
 *
 * Nothing points at them, so the search starts from the tokens, which have a known run of bytes,
 * and accepts each further table only if it agrees with those found before.
 */
#include "symbols/image/kallsyms.h"

#define TOKENS 256
#define NAMES_PER_MARKER 256
#define MIN_SYMBOLS (2 * NAMES_PER_MARKER)

/* Bounds the search through a hostile image to about a second. */
#define MAX_STEPS 200000000
#define MAX_TOKEN_TABLES 64

struct tables {
	struct bytes data;
	uint64_t data_address;
	const char *tokens[TOKENS];
	size_t tokens_start;
	size_t tokens_end; /* the end of the token index */
	size_t count_start;
	size_t names_start;
	uint32_t count;
	uint64_t steps;
};

/* Digits occur in names, so each is a token of its own, at its own character code. */
static const char digit_tokens[] = "0\0001\0002\0003\0004\0005\0006\0007\0008\0009";

static bool parse_tokens(struct tables *tables, size_t digits_start)
{
	struct cursor cursor = { .bytes = tables->data, .position = digits_start };
	size_t index, offset;

	for (unsigned token = '0'; token < TOKENS; token++)
		cursor_string(&cursor);
	if (cursor.failed)
		return false;
	/* After the padding, the index starts with a zero and then a small offset. */
	index = align_up(cursor.position, 4);
	if (bytes_uint(tables->data, index, 4) == 0)
		index += 4;
	offset = bytes_uint(tables->data, index + 2 * (size_t)'0', 2);
	if (offset > digits_start || !bytes_has(tables->data, index, 2 * (size_t)TOKENS))
		return false;

	tables->tokens_start = cursor.position = digits_start - offset;
	tables->tokens_end = index + 2 * (size_t)TOKENS;
	for (size_t token = 0; token < TOKENS; token++) {
		if (bytes_uint(tables->data, index + 2 * token, 2) !=
		    cursor.position - tables->tokens_start)
			return false;
		tables->tokens[token] = cursor_string(&cursor);
	}
	return !cursor.failed;
}

/* The tokens of one name. From 6.1 a length of 128 or more takes two bytes. */
static struct bytes next_name(struct cursor *cursor)
{
	uint64_t length = cursor_uint(cursor, 1);

	if (length & 0x80)
		length = (length & 0x7f) | cursor_uint(cursor, 1) << 7;
	return cursor_bytes(cursor, length);
}

/* Whether tables->count names start at @start, with markers after them that agree. */
static bool names_start_at(struct tables *tables, size_t start)
{
	struct cursor cursor = { .bytes = bytes_slice(tables->data, 0, tables->tokens_start),
				 .position = start };
	uint64_t second_marker = 0;
	size_t markers;

	for (uint32_t i = 0; i < tables->count; i++, tables->steps++) {
		struct bytes name;

		if (i == NAMES_PER_MARKER)
			second_marker = cursor.position - start;
		name = next_name(&cursor);
		if (!name.size || !symbol_is_type(tables->tokens[name.data[0]][0]))
			return false;
	}
	/* The first marker is zero. Before 4.20 each took eight bytes. */
	markers = align_up(cursor.position, 4);
	for (size_t zeros = 4; zeros <= 12 && !bytes_uint(tables->data, markers + zeros - 4, 4);
	     zeros += 4) {
		if (bytes_uint(tables->data, markers + zeros, 4) == second_marker) {
			tables->names_start = start;
			return true;
		}
	}
	return false;
}

static bool find_names(struct tables *tables)
{
	for (size_t at = align_down(tables->tokens_start, 4);
	     at >= 4 && tables->steps < MAX_STEPS;) {
		at -= 4;
		tables->steps++;
		tables->count_start = at;
		tables->count = (uint32_t)bytes_uint(tables->data, at, 4);
		if (tables->count < MIN_SYMBOLS || tables->count > SYMTAB_MAX_SYMBOLS ||
		    2 * (size_t)tables->count > tables->tokens_start - at)
			continue;
		if (names_start_at(tables, at + (bytes_uint(tables->data, at + 4, 4) ? 4 : 8)))
			return true;
	}
	return false;
}

static struct symtab *decode_names(const struct tables *tables)
{
	struct cursor cursor = { .bytes = tables->data, .position = tables->names_start };
	OWNED(symtab) symtab = symtab_new();

	for (uint32_t i = 0; i < tables->count; i++) {
		struct bytes tokens = next_name(&cursor);
		char text[SYMTAB_MAX_NAME] = "";
		size_t length = 0;

		for (size_t token = 0; token < tokens.size; token++) {
			length += g_strlcpy(text + length, tables->tokens[tokens.data[token]],
					    sizeof(text) - length);
			if (length >= sizeof(text))
				return NULL;
		}
		if (!symtab_add(symtab, 0, 0, text[0], text + 1))
			return NULL;
	}
	return g_steal_pointer(&symtab);
}

enum encoding {
	BASE_RELATIVE,
	BASE_RELATIVE_ABSOLUTE_PERCPU,
	PLACE_RELATIVE, /* from 7.0 */
	ABSOLUTE,
	ENCODING_COUNT,
};

struct addresses {
	enum encoding encoding;
	size_t start;
	uint64_t base;
};

static uint64_t address_at(const struct tables *tables, const struct addresses *addresses,
			   size_t index)
{
	size_t place = addresses->start + 4 * index;
	int64_t offset = (int32_t)bytes_uint(tables->data, place, 4);

	switch (addresses->encoding) {
	case BASE_RELATIVE:
		return addresses->base + (uint32_t)offset;
	case BASE_RELATIVE_ABSOLUTE_PERCPU:
		return offset >= 0 ? (uint64_t)offset : addresses->base - 1 - (uint64_t)offset;
	case PLACE_RELATIVE:
		return tables->data_address + place + (uint64_t)offset;
	default:
		return bytes_uint(tables->data, addresses->start + 8 * index, 8);
	}
}

static struct addresses place_addresses(const struct tables *tables, enum encoding encoding,
					bool before_count)
{
	size_t count = tables->count;
	size_t size = encoding == ABSOLUTE ? 8 * count : align_up(4 * count, 8);
	struct addresses addresses = { encoding, tables->tokens_end, 0 };

	if (before_count)
		addresses.start = tables->count_start - size - (encoding == ABSOLUTE ? 0 : 8);
	addresses.base = bytes_uint(tables->data, align_up(addresses.start + 4 * count, 8), 8);
	return addresses;
}

static bool addresses_fit(const struct tables *tables, const struct addresses *addresses,
			  size_t stext_index, uint64_t stext_address)
{
	if (!bytes_has(tables->data, addresses->start, 4 * (size_t)tables->count) ||
	    address_at(tables, addresses, stext_index) != stext_address)
		return false;
	for (size_t i = 1; i < tables->count; i++)
		if (address_at(tables, addresses, i - 1) > address_at(tables, addresses, i))
			return false;
	return address_at(tables, addresses, tables->count - 1) > stext_address;
}

static bool decode_addresses(const struct tables *tables, struct symtab *symtab,
			     uint64_t stext_address)
{
	const struct symbol *stext = symtab_find(symtab, "_stext");

	for (unsigned attempt = 0; stext && attempt < 2 * ENCODING_COUNT; attempt++) {
		struct addresses addresses = place_addresses(tables, attempt / 2, attempt % 2);

		if (!addresses_fit(tables, &addresses, (size_t)(stext - symtab_symbol(symtab, 0)),
				   stext_address))
			continue;
		for (size_t i = 0; i < tables->count; i++)
			g_array_index(symtab->symbols, struct symbol, i).address =
				address_at(tables, &addresses, i);
		return true;
	}
	return false;
}

struct symtab *kallsyms_find(struct bytes data, uint64_t data_address, uint64_t stext_address)
{
	struct tables tables = { .data = data, .data_address = data_address };
	size_t from = 0;

	for (unsigned tries = 0; tries < MAX_TOKEN_TABLES && from < data.size; tries++) {
		const uint8_t *digits = memmem(data.data + from, data.size - from, digit_tokens,
					       sizeof(digit_tokens));
		OWNED(symtab) symtab = NULL;

		if (!digits)
			break;
		from = (size_t)(digits - data.data) + 1;
		if (!parse_tokens(&tables, from - 1) || !find_names(&tables))
			continue;
		symtab = decode_names(&tables);
		if (symtab && decode_addresses(&tables, symtab, stext_address))
			return g_steal_pointer(&symtab);
		tables.steps += MAX_STEPS / 4;
	}
	return NULL;
}
