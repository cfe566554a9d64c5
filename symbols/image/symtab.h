/* A table of symbols, and the functions that they mark out. Read-only once finished. */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

#define SYMTAB_MAX_SYMBOLS (2U << 20)
#define SYMTAB_MAX_NAME 4096
#define SYMTAB_MAX_NAME_BYTES (128U << 20)
#define SYMTAB_MAX_RANGES 64
#define SYMTAB_MAX_ALIASES 16

struct symbol {
	uint64_t address;
	uint32_t size; /* 0: it reaches to the next symbol */
	uint32_t name; /* for symtab_name() */
	char type;     /* nm's letter */
};

struct function {
	uint64_t low; /* below @address if padding comes first, which call thunks run in */
	uint64_t address;
	uint64_t end;
	uint32_t symbol; /* the one shown, of those at @address */
};

struct address_range {
	uint64_t start;
	uint64_t end;
};

struct symtab {
	GArray *symbols;   /* of struct symbol, by address */
	GArray *functions; /* of struct function, by address */
	GArray *text;	   /* of struct address_range: no function lies outside these */
	GByteArray *names;
};

struct symtab *symtab_new(void);
void symtab_free(struct symtab *symtab);
DEFINE_OWNED(symtab);

/* Returns false once the table is at one of its limits. */
bool symtab_add(struct symtab *symtab, uint64_t address, uint64_t size, char type,
		const char *name);
void symtab_add_text(struct symtab *symtab, uint64_t start, uint64_t end);
void symtab_finish(struct symtab *symtab);

static inline const struct symbol *symtab_symbol(const struct symtab *symtab, size_t index)
{
	return &g_array_index(symtab->symbols, struct symbol, index);
}

static inline const char *symtab_name(const struct symtab *symtab, const struct symbol *symbol)
{
	return (const char *)symtab->names->data + symbol->name;
}

static inline const struct function *symtab_function(const struct symtab *symtab, size_t index)
{
	return &g_array_index(symtab->functions, struct function, index);
}

static inline size_t symtab_function_index(const struct symtab *symtab,
					   const struct function *function)
{
	return (size_t)(function - symtab_function(symtab, 0));
}

static inline const char *symtab_function_name(const struct symtab *symtab,
					       const struct function *function)
{
	return symtab_name(symtab, symtab_symbol(symtab, function->symbol));
}

/* nm gives '?' to a symbol in an empty section. */
static inline bool symbol_is_type(char letter)
{
	return g_ascii_isalpha(letter) || letter == '?';
}

static inline bool symbol_is_text(const struct symbol *symbol)
{
	return (symbol->type | 0x20) == 't' || (symbol->type | 0x20) == 'w';
}

/* The function that holds @address, or NULL. Safe on the sample path. */
const struct function *symtab_function_at(const struct symtab *symtab, uint64_t address);

/* The variable that holds @address, or NULL. One without a size reaches to the next symbol. */
const struct symbol *symtab_data_at(const struct symtab *symtab, uint64_t address);

/* The indexes of the symbols at @function's address, up to SYMTAB_MAX_ALIASES on each side. */
struct symbol_span {
	uint32_t first;
	uint32_t end;
};

struct symbol_span symtab_names_of(const struct symtab *symtab, const struct function *function);

/*
 * The first symbol called @name, or else "@name.llvm.N", as Clang's LTO calls a static one that
 * other files come to use; or NULL. This scans the table.
 */
const struct symbol *symtab_find(const struct symtab *symtab, const char *name);

/* The address of symtab_find(), or 0. */
uint64_t symtab_address(const struct symtab *symtab, const char *name);

/* The form in recordings and in the cache; see docs/recording-format.md. */
void symtab_encode(const struct symtab *symtab, bool text_only, GByteArray *out);
struct symtab *symtab_decode(struct cursor *cursor);
