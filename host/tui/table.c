/* The first page: functions or groups, with a column for each event or for each vCPU. */
#include "base/sorted.h"
#include "base/text.h"
#include "host/profile/estimate.h"
#include "host/tui/page.h"

#define SHARE_WIDTH 8
#define WIDE_WIDTH 10
#define ROOM_FOR_NAMES 26

struct row {
	const char *key;
	const char *name;
	const struct profile_function *function; /* NULL for a group */

	/* Of the chosen event. */
	struct tally self;
	uint64_t total;
	uint64_t irqs_off;

	uint64_t cells[];
};

struct column {
	char *title;
	int width;
	uint64_t whole;
};

struct table {
	const struct picture *picture;
	bool by_vcpu;
	unsigned count;
	struct column *columns;
	unsigned first, end; /* the columns that fit */
	GPtrArray *rows;
	GHashTable *index;
};

static struct row *find_row(struct table *table, const struct profile_function *function,
			    const struct profile_group *group)
{
	const char *key = group ? group->name : function->key;
	struct row *row = g_hash_table_lookup(table->index, key);

	if (row)
		return row;
	row = g_malloc0(sizeof(*row) + table->count * sizeof(row->cells[0]));
	row->key = key;
	row->name = group ? group->name : function->name;
	row->function = group ? NULL : function;
	g_ptr_array_add(table->rows, row);
	g_hash_table_insert(table->index, (char *)key, row);
	return row;
}

static void add_event(struct table *table, unsigned event)
{
	const GArray *sums = table->picture->events[event].sums;

	for (guint i = 0; i < sums->len; i++) {
		const struct sample_sum *sum = &g_array_index(sums, struct sample_sum, i);
		struct row *row = find_row(table, sum->function, sum->group);
		unsigned column = table->by_vcpu ? sum->sample.vcpu : event;
		uint64_t weight = sum->sample.period;

		if (column < table->count) {
			row->cells[column] += weight;
			table->columns[column].whole += weight;
		}
		if (event != table->picture->settings.event)
			continue;
		tally_add(&row->self, (struct tally){ sum->count, weight });
		row->irqs_off += sum->sample.flags & SAMPLE_IRQS_OFF ? weight : 0;
	}
}

static int compare_rows(const void *left, const void *right, void *by_total)
{
	const struct row *a = *(void *const *)left, *b = *(void *const *)right;
	int self = COMPARE(b->self.weight, a->self.weight), total = COMPARE(b->total, a->total);

	return (by_total ? total ?: self : self ?: total) ?: strcmp(a->name, b->name);
}

static void add_rows(struct table *table)
{
	const struct picture *picture = table->picture;
	const GPtrArray *functions = picture_chosen(picture)->profile->functions;

	for (unsigned event = 0; event < picture->event_count; event++)
		if (!table->by_vcpu || event == picture->settings.event)
			add_event(table, event);
	for (guint i = 0; !picture->settings.grouping && i < functions->len; i++) {
		const struct profile_function *function = functions->pdata[i];

		find_row(table, function, NULL)->total = function->total.weight;
	}
	g_ptr_array_sort_with_data(table->rows, compare_rows,
				   GINT_TO_POINTER(picture->settings.by_total));
}

static char *column_title(const struct table *table, unsigned column)
{
	const struct picture *picture = table->picture;
	unsigned event = table->by_vcpu ? picture->settings.event : column;
	unsigned figures = estimate_grouping(picture->settings.grouping) |
			   (table->by_vcpu ? ESTIMATE_CONTEXTS : 0);
	const char *mark = estimate_is(picture->events[event].profile, figures) ? "~" : "";
	g_autofree char *name = NULL;

	if (table->by_vcpu)
		return g_strdup_printf("%svCPU%u", mark, column);
	if (table->count == 1)
		return g_strconcat(mark, "self", NULL);
	name = picture_event_name(picture, column);
	return g_strconcat(column == picture->settings.event ? "*" : "", mark, name, NULL);
}

/* Names matter more than the last columns, which the user can shift into view. */
static void lay_out(struct table *table, unsigned shift, int room)
{
	for (unsigned i = 0; i < table->count; i++) {
		table->columns[i].title = column_title(table, i);
		table->columns[i].width =
			MAX(SHARE_WIDTH, (int)strlen(table->columns[i].title) + 2);
	}
	table->first = MIN(shift, table->count - 1);
	for (table->end = table->first; table->end < table->count; table->end++) {
		room -= table->columns[table->end].width;
		if (room < 0 && table->end > table->first)
			break;
	}
}

static bool has_samples_column(const struct table *table)
{
	return !table->by_vcpu && table->count == 1 &&
	       table->picture->settings.span != DIGEST_DECAYING;
}

static void append_marked(GString *out, const struct table *table, int width, const char *title,
			  unsigned figures)
{
	g_string_append_printf(out, "%*c%s", width - (int)strlen(title),
			       estimate_mark(picture_chosen(table->picture)->profile, figures),
			       title);
}

static void append_title(GString *out, const struct table *table)
{
	const struct grouping *grouping = table->picture->settings.grouping;
	unsigned figures = estimate_grouping(grouping);

	if (table->by_vcpu)
		append_marked(out, table, SHARE_WIDTH, "self", figures);
	for (unsigned i = table->first; i < table->end; i++)
		g_string_append_printf(out, "%*s", table->columns[i].width,
				       table->columns[i].title);
	if (!table->by_vcpu && !grouping)
		append_marked(out, table, SHARE_WIDTH, "total", ESTIMATE_STACKS);
	if (!table->by_vcpu)
		append_marked(out, table, WIDE_WIDTH, "irqs off", figures | ESTIMATE_CONTEXTS);
	if (has_samples_column(table))
		g_string_append_printf(out, "%*s", WIDE_WIDTH, "samples");
	g_string_append_printf(out, "  %s", grouping ? grouping->name : "function");
	if (table->end - table->first < table->count)
		g_string_append_printf(out, " (< > for %u more)",
				       table->count - (table->end - table->first));
}

static void add_line(struct page *page, const struct table *table, const struct row *row)
{
	uint64_t whole = picture_chosen(table->picture)->profile->all.weight;
	g_autoptr(GString) text = g_string_new(NULL);
	struct page_line *line;

	if (table->by_vcpu)
		text_append_share(text, SHARE_WIDTH, row->self.weight, whole);
	for (unsigned i = table->first; i < table->end; i++)
		text_append_share(text, table->columns[i].width, row->cells[i],
				  table->columns[i].whole);
	if (!table->by_vcpu && row->function)
		text_append_share(text, SHARE_WIDTH, row->total, whole);
	if (!table->by_vcpu)
		text_append_share(text, WIDE_WIDTH, row->irqs_off, whole);
	if (has_samples_column(table))
		g_string_append_printf(text, "%*s", WIDE_WIDTH, text_count(row->self.samples).text);
	g_string_append(text, "  ");
	if (row->function) {
		line = page_add_function(page, text, row->function);
	} else {
		line = page_add(page, g_string_append(text, row->name)->str);
		line->name = g_strdup(row->name);
	}
	line->key = g_strdup(row->key);
	line->percent = text_percent(row->self.weight, whole);
}

void table_page(struct page *page, const struct page_request *request)
{
	const struct picture *picture = request->picture;
	bool by_vcpu = picture->settings.vcpu_columns;
	unsigned count = by_vcpu ? picture->vcpu_count : picture->event_count;
	g_autofree struct column *columns = g_new0(struct column, count);
	g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GHashTable) index = g_hash_table_new(g_str_hash, g_str_equal);
	struct table table = { picture, by_vcpu, count, columns, 0, 0, rows, index };

	lay_out(&table, request->shift,
		(int)request->width - ROOM_FOR_NAMES - SHARE_WIDTH - (by_vcpu ? 0 : WIDE_WIDTH));
	if (count > 1) {
		page->shift = table.first;
		page->skip = 0;
	}
	add_rows(&table);
	append_title(page->title, &table);
	for (guint i = 0; i < rows->len; i++) {
		const struct row *row = rows->pdata[i];

		if (page_matches(row->name, request->search) ||
		    (row->function && strcmp(row->function->module, request->search) == 0))
			add_line(page, &table, row);
	}
	if (!page->lines->len)
		page_add(page, rows->len ? "  Nothing matches the search." : "  No samples.");
	for (unsigned i = 0; i < count; i++)
		g_free(columns[i].title);
}
