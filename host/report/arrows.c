#include "host/report/arrows.h"

#include "base/sorted.h"

/* What a cell has in it. The last cell of a row holds only the last two. */
enum {
	UP = 1,
	DOWN = 2,
	RIGHT = 4,
	SOURCE = 8,
	TARGET = 16
};

#define TIP ARROWS_MAX_LANES

struct jump {
	guint from;
	guint to;
};

static guint span(const struct jump *jump)
{
	return MAX(jump->from, jump->to) - MIN(jump->from, jump->to);
}

static int compare_spans(const void *a, const void *b)
{
	return COMPARE(span(a), span(b));
}

static int compare_addresses(const void *left, const void *right)
{
	const struct disasm_insn *a = left, *b = right;

	return COMPARE(a->address, b->address);
}

static GArray *find_jumps(const GArray *listing)
{
	GArray *jumps = g_array_new(false, false, sizeof(struct jump));

	for (guint row = 0; row < listing->len; row++) {
		const struct disasm_insn *insn = &g_array_index(listing, struct disasm_insn, row);
		struct jump jump = { .from = row };

		if (insn->is_jump &&
		    g_array_binary_search((GArray *)listing,
					  &(struct disasm_insn){ .address = insn->target },
					  compare_addresses, &jump.to))
			g_array_append_val(jumps, jump);
	}
	g_array_sort(jumps, compare_spans);
	return jumps;
}

static bool is_free(const struct arrows *arrows, unsigned lane, guint top, guint bottom)
{
	for (guint row = top; row <= bottom; row++)
		if (arrows->cells[row][lane])
			return false;
	return true;
}

static void place(struct arrows *arrows, const struct jump *jump)
{
	guint top = MIN(jump->from, jump->to), bottom = MAX(jump->from, jump->to);
	unsigned lane = 0;

	while (lane < ARROWS_MAX_LANES && !is_free(arrows, lane, top, bottom))
		lane++;
	arrows->cells[jump->to][TIP] |= TARGET;
	if (lane == ARROWS_MAX_LANES)
		return;
	arrows->lanes = MAX(arrows->lanes, lane + 1);
	for (guint row = top; row <= bottom; row++)
		arrows->cells[row][lane] = (row > top ? UP : 0) | (row < bottom ? DOWN : 0) |
					   (row == top || row == bottom ? RIGHT : 0);
	arrows->cells[jump->from][TIP] |= SOURCE;
}

void arrows_init(struct arrows *arrows, const GArray *listing)
{
	g_autoptr(GArray) jumps = find_jumps(listing);

	*arrows = (struct arrows){ .cells = g_malloc0_n(listing->len, sizeof(*arrows->cells)) };
	for (guint i = 0; i < jumps->len; i++)
		place(arrows, &g_array_index(jumps, struct jump, i));
}

void arrows_append(GString *out, const struct arrows *arrows, guint row, bool above)
{
	/* By UP, DOWN and RIGHT, and then the same with a line coming in from the left. */
	static const char *const glyphs[2][8] = {
		{ " ", " ", " ", "│", "─", "└", "┌", "├" },
		{ "─", "─", "─", "┼", "─", "┴", "┬", "┼" },
	};
	const uint8_t *cells = arrows->cells[row];
	bool from_left = false;

	for (unsigned lane = arrows->lanes; lane-- > 0;) {
		g_string_append(out, above ? (cells[lane] & UP ? "│" : " ") :
					     glyphs[from_left][cells[lane]]);
		from_left |= (cells[lane] & RIGHT) != 0;
	}
	g_string_append(out, above		 ? "  " :
			     cells[TIP] & TARGET ? "► " :
			     cells[TIP] & SOURCE ? "─ " :
						   "  ");
}
