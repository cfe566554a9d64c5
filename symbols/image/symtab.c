#include "symbols/image/symtab.h"

#include "base/encode.h"
#include "base/sorted.h"

#define MAX_VARIABLES_AT_ADDRESS 256

struct symtab *symtab_new(void)
{
	struct symtab *symtab = g_new(struct symtab, 1);

	symtab->symbols = g_array_new(false, false, sizeof(struct symbol));
	symtab->functions = g_array_new(false, false, sizeof(struct function));
	symtab->text = g_array_new(false, false, sizeof(struct address_range));
	symtab->names = g_byte_array_new();
	return symtab;
}

void symtab_free(struct symtab *symtab)
{
	if (!symtab)
		return;
	g_array_unref(symtab->symbols);
	g_array_unref(symtab->functions);
	g_array_unref(symtab->text);
	g_byte_array_unref(symtab->names);
	g_free(symtab);
}

bool symtab_add(struct symtab *symtab, uint64_t address, uint64_t size, char type, const char *name)
{
	size_t length = strnlen(name, SYMTAB_MAX_NAME);
	struct symbol symbol = {
		.address = address,
		.size = (uint32_t)MIN(size, UINT32_MAX),
		.name = symtab->names->len,
		.type = type,
	};

	if (symtab->symbols->len == SYMTAB_MAX_SYMBOLS || symbol.name > SYMTAB_MAX_NAME_BYTES)
		return false;
	g_array_append_val(symtab->symbols, symbol);
	g_byte_array_set_size(symtab->names, (guint)(symbol.name + length + 1));
	memcpy(symtab->names->data + symbol.name, name, length);
	symtab->names->data[symbol.name + length] = '\0';
	return true;
}

void symtab_add_text(struct symtab *symtab, uint64_t start, uint64_t end)
{
	struct address_range range = { start, end };

	if (start < end && symtab->text->len < SYMTAB_MAX_RANGES)
		g_array_append_val(symtab->text, range);
}

static bool is_padding(const char *name)
{
	return name[0] == '_' &&
	       (strncmp(name, "__pfx_", 6) == 0 || strncmp(name, "__cfi_", 6) == 0);
}

static bool is_section_bound(const char *name)
{
	static const char *const suffixes[] = { "text", "_start", "_end", "_begin", "_array" };

	if (name[0] != '_')
		return false;
	for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++)
		if (g_str_has_suffix(name, suffixes[i]))
			return true;
	return false;
}

/* Lower is better. The rule is stated in docs/reports.md. */
static size_t name_rank(const struct symtab *symtab, const struct symbol *symbol)
{
	const char *name = symtab_name(symtab, symbol);
	size_t rank = is_section_bound(name);

	rank = rank * 2 +
	       !(g_str_has_prefix(name, "__x64_sys_") || g_str_has_prefix(name, "__vdso_"));
	rank = rank * 2 + !g_ascii_isupper(symbol->type);
	rank = rank * (SYMTAB_MAX_NAME + 1) + strspn(name, "_");
	return rank * (SYMTAB_MAX_NAME + 1) + strlen(name);
}

static bool is_better_name(const struct symtab *symtab, const struct symbol *a,
			   const struct symbol *b)
{
	size_t rank_a = name_rank(symtab, a), rank_b = name_rank(symtab, b);

	if (rank_a != rank_b)
		return rank_a < rank_b;
	return strcmp(symtab_name(symtab, a), symtab_name(symtab, b)) < 0;
}

static const struct address_range *text_range(const struct symtab *symtab, uint64_t address)
{
	for (guint i = 0; i < symtab->text->len; i++) {
		const struct address_range *range =
			&g_array_index(symtab->text, struct address_range, i);

		if (address >= range->start && address < range->end)
			return range;
	}
	return NULL;
}

static void add_function(struct symtab *symtab, uint32_t index, uint64_t low, uint64_t limit)
{
	const struct symbol *symbol = symtab_symbol(symtab, index);
	struct function function = { low, symbol->address, limit, index };
	GArray *functions = symtab->functions;

	if (symbol->size && symbol->size < limit - symbol->address)
		function.end = symbol->address + symbol->size;
	if (functions->len) {
		struct function *last =
			&g_array_index(functions, struct function, functions->len - 1);

		if (last->address == symbol->address) {
			if (is_better_name(symtab, symbol, symtab_symbol(symtab, last->symbol)))
				last->symbol = index;
			last->end = MAX(last->end, function.end);
			return;
		}
		if (low <= last->address)
			function.low = symbol->address;
		last->end = MIN(last->end, function.low);
	}
	g_array_append_val(functions, function);
}

static int compare_symbols(const void *left, const void *right)
{
	const struct symbol *a = left, *b = right;

	return COMPARE(a->address, b->address);
}

void symtab_finish(struct symtab *symtab)
{
	const uint64_t max_padding = 64;
	uint64_t padding = 0;

	for (guint i = 1; i < symtab->symbols->len; i++) {
		if (compare_symbols(symtab_symbol(symtab, i - 1), symtab_symbol(symtab, i)) > 0) {
			g_array_sort(symtab->symbols, compare_symbols);
			break;
		}
	}
	g_array_set_size(symtab->functions, 0);
	for (guint i = 0; i < symtab->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(symtab, i);
		const struct address_range *range;

		if (!symbol_is_text(symbol) || !(range = text_range(symtab, symbol->address)))
			continue;
		if (is_padding(symtab_name(symtab, symbol))) {
			padding = symbol->address;
			continue;
		}
		add_function(symtab, i,
			     padding && symbol->address - padding <= max_padding ? padding :
										   symbol->address,
			     range->end);
	}
}

const struct function *symtab_function_at(const struct symtab *symtab, uint64_t address)
{
	size_t low = 0, high = symtab->functions->len;

	while (low < high) {
		size_t middle = low + (high - low) / 2;
		const struct function *function = symtab_function(symtab, middle);

		if (address < function->low)
			high = middle;
		else if (address >= function->end)
			low = middle + 1;
		else
			return function;
	}
	return NULL;
}

static bool symbol_starts_by(const GArray *symbols, size_t index, uint64_t address)
{
	return g_array_index(symbols, struct symbol, index).address <= address;
}

/* The linker's labels, such as __bss_start, __stop_mcount_loc and __end_init_task. */
static bool is_label(const char *name)
{
	return is_section_bound(name) || g_str_has_prefix(name, "__start_") ||
	       g_str_has_prefix(name, "__stop_") || g_str_has_prefix(name, "__end_");
}

/*
 * Lower is better. kallsyms has no sizes, so the names must tell which of the variables at one
 * address take no room. Without lockdep those are the keys of lock classes, above all the __key
 * that each spin_lock_init() declares.
 */
static unsigned data_rank(const struct symtab *symtab, const struct symbol *symbol)
{
	const char *name = symtab_name(symtab, symbol);

	if (symbol_is_text(symbol) || is_label(name) || g_str_has_prefix(name, "__key.") ||
	    g_str_has_suffix(name, ".__key"))
		return UINT_MAX;
	if (symbol->size)
		return 0;
	return 1 + (g_str_has_suffix(name, "_key") || g_str_has_suffix(name, "_end"));
}

const struct symbol *symtab_data_at(const struct symtab *symtab, uint64_t address)
{
	size_t count = sorted_count(symtab->symbols, address, symbol_starts_by);
	const struct symbol *best = NULL;
	unsigned best_rank = UINT_MAX;

	for (size_t i = count; i-- > count - MIN(count, MAX_VARIABLES_AT_ADDRESS);) {
		const struct symbol *symbol = symtab_symbol(symtab, i);
		unsigned rank = data_rank(symtab, symbol);

		if (symbol->address != symtab_symbol(symtab, count - 1)->address)
			break;
		if (rank < best_rank) {
			best = symbol;
			best_rank = rank;
		}
	}
	return best && (best->size ? address - best->address < best->size :
				     count < symtab->symbols->len) ?
		       best :
		       NULL;
}

struct symbol_span symtab_names_of(const struct symtab *symtab, const struct function *function)
{
	struct symbol_span span = { function->symbol, function->symbol + 1 };
	uint32_t low = span.first - MIN(span.first, SYMTAB_MAX_ALIASES);
	uint32_t high = MIN(span.end + SYMTAB_MAX_ALIASES, symtab->symbols->len);

	while (span.first > low &&
	       symtab_symbol(symtab, span.first - 1)->address == function->address)
		span.first--;
	while (span.end < high && symtab_symbol(symtab, span.end)->address == function->address)
		span.end++;
	return span;
}

const struct symbol *symtab_find(const struct symtab *symtab, const char *name)
{
	const struct symbol *renamed = NULL;
	size_t length = strlen(name);

	for (guint i = 0; i < symtab->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(symtab, i);
		const char *candidate = symtab_name(symtab, symbol);

		if (candidate[0] != name[0] || strncmp(candidate, name, length) != 0)
			continue;
		if (!candidate[length])
			return symbol;
		if (!renamed && g_str_has_prefix(candidate + length, ".llvm."))
			renamed = symbol;
	}
	return renamed;
}

uint64_t symtab_address(const struct symtab *symtab, const char *name)
{
	const struct symbol *symbol = symtab_find(symtab, name);

	return symbol ? symbol->address : 0;
}

void symtab_encode(const struct symtab *symtab, bool text_only, GByteArray *out)
{
	g_autoptr(GByteArray) numbers = g_byte_array_new();
	g_autoptr(GByteArray) names = g_byte_array_new();
	uint64_t previous = 0;

	encode_varint(out, symtab->text->len);
	for (guint i = 0; i < symtab->text->len; i++) {
		encode_varint(out, g_array_index(symtab->text, struct address_range, i).start);
		encode_varint(out, g_array_index(symtab->text, struct address_range, i).end);
	}
	for (guint i = 0; i < symtab->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(symtab, i);

		if (text_only && !symbol_is_text(symbol))
			continue;
		encode_varint(numbers, symbol->address - previous);
		encode_varint(numbers, symbol->size);
		encode_varint(numbers, (uint8_t)symbol->type);
		encode_string(names, symtab_name(symtab, symbol));
		previous = symbol->address;
	}
	encode_blob(out, bytes_of_array(numbers));
	encode_blob(out, bytes_of_array(names));
}

/* In bulk, as a kernel has a hundred thousand and more. Each takes at least three bytes. */
static bool decode_symbols(struct symtab *symtab, struct cursor *numbers, struct cursor *names)
{
	size_t room = MIN(numbers->bytes.size / 3, SYMTAB_MAX_SYMBOLS), count = 0;
	uint64_t address = 0;

	if (names->bytes.size > SYMTAB_MAX_NAME_BYTES)
		return false;
	encode_bytes(symtab->names, names->bytes.data, names->bytes.size);
	g_array_set_size(symtab->symbols, (guint)room);
	for (; cursor_left(numbers) && count < room && !names->failed; count++) {
		struct symbol *symbol = &g_array_index(symtab->symbols, struct symbol, count);

		symbol->address = address += cursor_varint(numbers);
		symbol->size = (uint32_t)cursor_varint(numbers);
		symbol->type = (char)cursor_varint(numbers);
		symbol->name = (uint32_t)names->position;
		cursor_string(names);
		names->failed |= names->position - symbol->name > SYMTAB_MAX_NAME + 1;
	}
	g_array_set_size(symtab->symbols, (guint)count);
	return !cursor_left(numbers) && !numbers->failed && !names->failed;
}

struct symtab *symtab_decode(struct cursor *cursor)
{
	OWNED(symtab) symtab = symtab_new();
	struct cursor numbers = { 0 }, names = { 0 };

	for (uint64_t left = cursor_varint(cursor); left && !cursor->failed; left--) {
		uint64_t start = cursor_varint(cursor);

		symtab_add_text(symtab, start, cursor_varint(cursor));
	}
	numbers.bytes = decode_blob(cursor);
	names.bytes = decode_blob(cursor);
	cursor->failed |= !decode_symbols(symtab, &numbers, &names);
	if (cursor->failed)
		return NULL;
	symtab_finish(symtab);
	return g_steal_pointer(&symtab);
}
