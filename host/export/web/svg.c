/* A flame graph without script, in plain attributes so that any image viewer draws it. */
#include "base/text.h"
#include "host/export/web/cells.h"
#include "host/export/web/heading.h"
#include "host/profile/estimate.h"

#define WIDTH 1200
#define MARGIN 10
#define ROW 17
#define CHARACTER_WIDTH 6.7 /* of a monospace font of 11 pixels */
#define MIN_FRAME_WIDTH 0.2
#define IRQS_OFF (FUNCTION_WAITING + 1)

static const struct {
	const char *name, *fill;
} colours[] = {
	[FUNCTION_OTHER] = { "other", "#cfc8bd" },   [FUNCTION_KERNEL] = { "kernel", "#f6bd72" },
	[FUNCTION_MODULE] = { "module", "#8fd3b0" }, [FUNCTION_USER] = { "user", "#94c3f2" },
	[FUNCTION_WAITING] = { "idle", "#e3e6ea" },  [IRQS_OFF] = { "interrupts off", "#dd9ae0" },
};

struct picture {
	GString *frames; /* with the root's row at y = 0, and the others above it */
	const struct calltree *tree;
	uint64_t *irqs_off; /* by node: the part of its total weight */
	uint64_t whole;
	int rows;
	bool estimated;
};

static void sum_cells(struct picture *picture, const struct cells *cells)
{
	struct calltree *tree = &cells->names->tree;

	for (guint i = 0; i < cells->list->len; i++) {
		const struct cell *cell = cells_at(cells, i);

		tally_add(&calltree_node(tree, cell->stack / 2)->self, cell->tally);
		if (cell->stack % 2)
			picture->irqs_off[cell->stack / 2] += cell->tally.weight;
	}
	for (uint32_t index = tree->nodes->len - 1; index; index--)
		picture->irqs_off[calltree_node(tree, index)->parent] += picture->irqs_off[index];
	calltree_finish(tree);
	picture->whole = calltree_node(tree, 0)->total.weight;
}

/* printf's own would have a comma in some locales. */
struct decimal {
	char text[G_ASCII_DTOSTR_BUF_SIZE];
};

static struct decimal decimal(double value)
{
	struct decimal result;

	g_ascii_formatd(result.text, sizeof(result.text), "%.2f", value);
	return result;
}

static void append_label(GString *out, const char *name, double x, int y, double width)
{
	long room = (long)((width - 6) / CHARACTER_WIDTH);
	bool cut = g_utf8_strlen(name, -1) > room;
	g_autofree char *label = NULL;

	if (room < 3)
		return;
	label = cut ? g_utf8_substring(name, 0, room - 1) : g_strdup(name);
	markup_append(out, "<text x=\"%s\" y=\"%d\">%s%s</text>", decimal(x + 3).text, y + 12,
		      label, cut ? "…" : "");
}

/* Returns its width. */
static double append_frame(struct picture *picture, uint32_t index, double x, int row)
{
	const struct call_node *node = calltree_node(picture->tree, index);
	const char *name = index ? node->function->name : "all";
	double percent = text_percent(node->total.weight, picture->whole);
	double irqs_off = text_percent(picture->irqs_off[index], node->total.weight);
	double width = percent / 100 * (WIDTH - 2 * MARGIN);
	unsigned colour = index ? node->function->kind : FUNCTION_OTHER;

	if (width < MIN_FRAME_WIDTH)
		return width;
	picture->rows = MAX(picture->rows, row + 1);
	markup_append(picture->frames,
		      "<g><title>%s (%s%s%%, %s sample%s, %s%% with interrupts off)</title>"
		      "<rect x=\"%s\" y=\"%d\" width=\"%s\" height=\"%d\" fill=\"%s\" "
		      "stroke=\"#fff\" stroke-width=\"0.5\"/>",
		      name, index && picture->estimated ? "~" : "", decimal(percent).text,
		      text_count(node->total.samples).text, text_plural(node->total.samples),
		      decimal(irqs_off).text, decimal(x).text, -row * ROW, decimal(width).text, ROW,
		      colours[index && irqs_off > 50 ? IRQS_OFF : colour].fill);
	append_label(picture->frames, name, x, -row * ROW, width);
	g_string_append(picture->frames, "</g>\n");
	for (uint32_t child = node->first_child; child;
	     child = calltree_node(picture->tree, child)->next_sibling)
		x += append_frame(picture, child, x, row + 1);
	return width;
}

/* Returns the y below the text. */
static int append_heading(GString *out, const struct export_job *job)
{
	const long room = (long)((WIDTH - 2 * MARGIN) / CHARACTER_WIDTH);
	g_autoptr(GPtrArray) lines = heading_lines(job->header);
	int y = MARGIN, x = MARGIN;

	for (guint i = 0; i < job->profile->warnings->len; i++)
		g_ptr_array_extend_and_steal(lines,
					     heading_lines(job->profile->warnings->pdata[i]));
	g_ptr_array_extend_and_steal(lines, heading_lines(job->notes));
	for (guint i = 0; i < lines->len; i++) {
		const char *rest = lines->pdata[i];

		for (long left = g_utf8_strlen(rest, -1); left > 0; left -= room, y += ROW) {
			g_autofree char *part = g_utf8_substring(rest, 0, MIN(left, room));

			markup_append(out, "<text x=\"%d\" y=\"%d\" font-weight=\"%s\">%s</text>\n",
				      MARGIN, y + 12, i ? "normal" : "bold", part);
			rest += strlen(part);
		}
	}
	for (size_t i = 1; i <= G_N_ELEMENTS(colours); i++) {
		size_t colour = i % G_N_ELEMENTS(colours);

		markup_append(out,
			      "<rect x=\"%d\" y=\"%d\" width=\"10\" height=\"10\" fill=\"%s\"/>"
			      "<text x=\"%d\" y=\"%d\">%s</text>\n",
			      x, y + 7, colours[colour].fill, x + 14, y + 16, colours[colour].name);
		x += 30 + (int)(CHARACTER_WIDTH * (double)strlen(colours[colour].name));
	}
	return y + ROW + MARGIN;
}

bool export_svg(const struct export_job *job, GError **error)
{
	OWNED(cells) cells = cells_of_samples(job, error);
	g_autoptr(GString) heading = g_string_new(NULL);
	g_autoptr(GString) frames = g_string_new(NULL);
	g_autofree uint64_t *irqs_off = NULL;
	struct picture picture;
	int bottom;

	if (!cells)
		return false;
	irqs_off = g_new0(uint64_t, cells->names->tree.nodes->len);
	picture = (struct picture){ frames, &cells->names->tree, irqs_off,
				    .estimated = estimate_is(job->profile, ESTIMATE_STACKS) };
	sum_cells(&picture, cells);
	append_frame(&picture, 0, MARGIN, 0);
	bottom = append_heading(heading, job) + picture.rows * ROW;
	g_string_append_printf(
		job->out,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
		"viewBox=\"0 0 %d %d\" font-family=\"monospace\" font-size=\"11\" "
		"fill=\"#1b1f24\">\n"
		"<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
		"%s<g transform=\"translate(0 %d)\">\n%s</g>\n</svg>\n",
		WIDTH, bottom + MARGIN, WIDTH, bottom + MARGIN, heading->str, bottom - ROW,
		frames->str);
	return true;
}
