#include "host/export/classic/ticks.h"

#include <inttypes.h>

#include "base/sorted.h"
#include "base/text.h"
#include "x86/disasm.h"

/* A function and its hits, which are next to each other. */
struct row {
	const struct code *code;
	const struct function *function;
	const struct hit *hits;
	guint count;
	uint64_t ticks;
};

struct table {
	GString *out;
	const struct hits *hits;
	const struct ticks_options *options;
	GArray *rows;
	uint64_t total;
	uint64_t unknown;
};

static const char *raw_name(const struct row *row)
{
	return symtab_function_name(row->code->symtab, row->function);
}

static double load_of(const struct row *row)
{
	return (double)row->ticks / (double)MAX(row->function->end - row->function->address, 1);
}

static void add_rows(struct table *table)
{
	const struct hits *hits = table->hits;
	const struct symtab *symtab = hits->kernel->symtab;
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	struct row *last = NULL;

	for (guint i = 0; i < hits->hits->len; i++) {
		const struct hit *hit = hits_at(hits, i);

		if (!hits_in_text(hits, hit) &&
		    !(table->options->module_offset && hit->place.function)) {
			table->unknown += hit->ticks;
			last = NULL;
			continue;
		}
		if (!last || last->function != hit->place.function) {
			g_array_append_vals(
				table->rows,
				&(struct row){ hit->place.code, hit->place.function, hit, 0, 0 },
				1);
			last = &g_array_index(table->rows, struct row, table->rows->len - 1);
			g_hash_table_add(seen, (void *)last->function);
		}
		last->count++;
		last->ticks += hit->ticks;
		table->total += hit->ticks;
	}
	for (guint i = 0; table->options->all && i < symtab->functions->len; i++) {
		const struct function *function = symtab_function(symtab, i);

		if (function->address >= hits->text.start && function->address < hits->text.end &&
		    !g_hash_table_contains(seen, function))
			g_array_append_vals(
				table->rows,
				&(struct row){ .code = hits->kernel, .function = function }, 1);
	}
}

static int compare_rows(const void *left, const void *right, void *context)
{
	enum ticks_order order = ((const struct table *)context)->options->order;
	const struct row *a = left, *b = right;

	if (order == TICKS_BY_TICKS && a->ticks != b->ticks)
		return COMPARE(b->ticks, a->ticks);
	if (order == TICKS_BY_LOAD && COMPARE(load_of(a), load_of(b)))
		return COMPARE(load_of(b), load_of(a));
	if (order == TICKS_BY_NAME)
		return strcmp(raw_name(a), raw_name(b));
	if (a->code != b->code)
		return (int)a->code->kind - (int)b->code->kind ?:
								 strcmp(a->code->name, b->code->name);
	return COMPARE(a->function->address, b->function->address);
}

/* Hits in the padding before the function count as its first byte's. */
static uint64_t ticks_between(const struct row *row, guint *next, uint64_t end)
{
	uint64_t ticks = 0;

	for (; *next < row->count && row->hits[*next].place.address < end; ++*next)
		ticks += row->hits[*next].ticks;
	return ticks;
}

static void append_bins(const struct table *table, const struct row *row, const char *name)
{
	const struct ticks_options *options = table->options;
	uint64_t start = row->function->address,
		 end = MIN(row->function->end, start + CODE_MAX_SIZE);
	guint next = 0;

	for (uint64_t address = align_down(start, options->step); address < end;
	     address += options->step) {
		uint64_t ticks = ticks_between(row, &next, address + options->step);

		if (options->bins && (ticks || options->all))
			g_string_append_printf(table->out, "\t%" PRIx64 "\t%" PRIu64 "\n", address,
					       ticks);
		else if (!options->bins)
			g_string_append_printf(table->out,
					       "\t%#" PRIx64 "\t%s+%#" PRIx64 "\t%" PRIu64 "\n",
					       address, name, address - MIN(address, start), ticks);
	}
}

/* A block begins at each target of a jump, and after each jump and return. */
static bool append_blocks(const struct table *table, const struct row *row, const char *name,
			  GError **error)
{
	const uint64_t start = row->function->address;
	struct bytes code =
		table->options->read_code(table->options->context, row->code, row->function);
	g_autoptr(GArray) insns = disasm(code, start, false, error);
	g_autofree bool *begins = g_new0(bool, code.size + 1);
	guint next = 0;

	if (!insns)
		return false;
	if (!code.size)
		g_string_append(table->out, "\tits code is not known\n");
	for (guint i = 0; i < insns->len; i++) {
		const struct disasm_insn *insn = &g_array_index(insns, struct disasm_insn, i);

		if (insn->is_jump || g_str_has_prefix(insn->text, "ret"))
			begins[insn->address + insn->size - start] = true;
		if (insn->is_jump && insn->target - start < code.size)
			begins[insn->target - start] = true;
	}
	for (size_t from = 0, to = 1; to <= code.size; to++) {
		uint64_t ticks;

		if (to < code.size && !begins[to])
			continue;
		ticks = ticks_between(row, &next, to < code.size ? start + to : UINT64_MAX);
		if (ticks || table->options->all)
			g_string_append_printf(table->out, "\t%s+0x%zx..0x%zx\t%" PRIu64 "\n", name,
					       from, to, ticks);
		from = to;
	}
	return true;
}

static void append_addresses(const struct table *table, const struct row *row, const char *name)
{
	for (guint i = 0; i < row->count; i++) {
		uint64_t address = row->hits[i].place.address;

		g_string_append_printf(table->out, "%016" PRIx64 " %6" PRIu64 " %s+0x%" PRIx64 "\n",
				       address, row->hits[i].ticks, name,
				       address - MIN(address, row->function->address));
	}
}

static void append_line(const struct table *table, uint64_t address, const char *name,
			uint64_t ticks, double load)
{
	if (table->options->verbose)
		g_string_append_printf(table->out, "%016" PRIx64 " %-40s %6" PRIu64 " %8.4f\n",
				       address, name, ticks, load);
	else
		g_string_append_printf(table->out, "%6" PRIu64 " %-40s %8.4f\n", ticks, name, load);
}

static bool append_row(const struct table *table, const struct row *row, GError **error)
{
	const struct ticks_options *options = table->options;
	uint64_t base = row->code->kind == CODE_KERNEL ? table->hits->text.start : 0;
	g_autofree char *placed =
		options->module_offset ?
			g_strdup_printf("%s+0x%" PRIx64 ":%s", row->code->name,
					row->function->address - base, raw_name(row)) :
			NULL;
	g_autofree char *name = text_escape(placed ?: raw_name(row));

	if (options->plot) {
		g_string_append_printf(table->out, "0x%" PRIx64 "\t%" PRIu64 "\t%.4f\t%.4f\t%s\n",
				       row->function->address, row->ticks,
				       text_percent(row->ticks, table->total), load_of(row), name);
	} else if (options->raw) {
		append_addresses(table, row, name);
	} else if (options->bins) {
		g_string_append_printf(table->out, "%s:\n", name);
		append_bins(table, row, name);
		g_string_append_printf(table->out, "  total\t\t\t\t%" PRIu64 "\n", row->ticks);
	} else {
		append_line(table, row->function->address, name, row->ticks, load_of(row));
		if (options->counters)
			append_bins(table, row, name);
	}
	return !options->blocks || !row->ticks || append_blocks(table, row, name, error);
}

bool ticks_report(GString *out, const struct hits *hits, const struct ticks_options *options,
		  GError **error)
{
	g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct row));
	struct table table = { .out = out, .hits = hits, .options = options, .rows = rows };

	add_rows(&table);
	g_array_sort_with_data(rows, compare_rows, &table);
	if (options->plot)
		g_string_append(out, "# address\tticks\tpercent\tload\tfunction\n");
	for (guint i = 0; i < rows->len; i++) {
		const struct row *row = &g_array_index(rows, struct row, i);

		if (text_percent(row->ticks, table.total) >= options->min_percent &&
		    !append_row(&table, row, error))
			return false;
	}
	if (options->plot) {
		g_string_append_printf(out, "# %" PRIu64 " in all, and %" PRIu64 " unknown\n",
				       table.total, table.unknown);
		return true;
	}
	g_string_append_printf(out, "%6" PRIu64 " *unknown*\n", table.unknown);
	append_line(&table, 0, "total", table.total,
		    (double)table.total / (double)MAX(hits->text.end - hits->text.start, 1));
	return true;
}
