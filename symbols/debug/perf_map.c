#include "symbols/debug/perf_map.h"

#include "x86/regs.h"

#define MAX_NUMBERS_SIZE 64

/* The part of a line's code that no later line has taken. */
struct piece {
	uint64_t start, end;
	struct bytes name;
};

static bool take_number(char **text, uint64_t *number)
{
	if (!g_ascii_isxdigit(**text))
		return false;
	*number = g_ascii_strtoull(*text, text, 16);
	if (**text != ' ' && **text != '\t')
		return false;
	*text += strspn(*text, " \t");
	return true;
}

/* A page of the file that the guest did not have in memory is zeros. */
static bool parse_line(struct bytes line, struct piece *piece)
{
	char numbers[MAX_NUMBERS_SIZE + 1] = { 0 }, *rest = numbers;
	uint64_t size;

	memcpy(numbers, line.data, MIN(line.size, MAX_NUMBERS_SIZE));
	if (memchr(line.data, 0, line.size) || !take_number(&rest, &piece->start) ||
	    !take_number(&rest, &size) || size > UINT32_MAX || gva_is_kernel(piece->start))
		return false;
	piece->end = piece->start + MAX(size, 1);
	piece->name.data = line.data + (rest - numbers);
	piece->name.size = MIN(line.size - (size_t)(rest - numbers), SYMTAB_MAX_NAME);
	return piece->name.size && piece->start < piece->end;
}

static int compare_ends(const void *left, const void *right, void *unused)
{
	const struct piece *a = left, *b = right;

	return (a->end > b->end) - (a->end < b->end);
}

static void insert(GTree *pieces, struct piece piece)
{
	if (piece.start < piece.end)
		g_tree_insert(pieces, g_memdup2(&piece, sizeof(piece)), NULL);
}

static void lay_over(GTree *pieces, struct piece new)
{
	for (GTreeNode *node;
	     (node = g_tree_upper_bound(pieces, &(struct piece){ .end = new.start }));) {
		const struct piece old = *(const struct piece *)g_tree_node_key(node);

		if (old.start >= new.end)
			break;
		g_tree_remove(pieces, &old);
		insert(pieces, (struct piece){ old.start, new.start, old.name });
		insert(pieces, (struct piece){ new.end, old.end, old.name });
	}
	insert(pieces, new);
}

/*
 * Each piece gets a copy of its name, and short lines can cut one with a long name into many
 * pieces. So the names are limited to @room bytes in all.
 */
static struct symtab *symtab_of(GTree *pieces, size_t room)
{
	struct symtab *symtab = symtab_new();

	symtab_add_text(symtab, 0, UINT64_MAX);
	for (GTreeNode *node = g_tree_node_first(pieces); node && symtab->names->len < room;
	     node = g_tree_node_next(node)) {
		const struct piece *piece = g_tree_node_key(node);
		g_autofree char *name = g_strndup((const char *)piece->name.data, piece->name.size);

		symtab_add(symtab, piece->start, piece->end - piece->start, 'T', name);
	}
	symtab_finish(symtab);
	return symtab;
}

struct symtab *perf_map_parse(struct bytes text)
{
	g_autoptr(GTree) pieces = g_tree_new_full(compare_ends, NULL, g_free, NULL);

	for (size_t at = 0; at < text.size && (guint)g_tree_nnodes(pieces) < SYMTAB_MAX_SYMBOLS;) {
		const uint8_t *start = text.data + at, *end = memchr(start, '\n', text.size - at);
		struct bytes line = { start, end ? (size_t)(end - start) : text.size - at };
		struct piece piece;

		if (parse_line(line, &piece))
			lay_over(pieces, piece);
		at += line.size + 1;
	}
	return symtab_of(pieces, 4 * text.size);
}
