/* The initcalls of a profile: what do_one_initcall() was calling when each sample was taken. */
#include "base/sorted.h"
#include "base/text.h"
#include "host/profile/estimate.h"
#include "host/report/report.h"

#define DISPATCHER "do_one_initcall"

/* What else runs right above the dispatcher: interrupts, thunks, and its own bookkeeping. */
static bool is_overhead(const struct profile_function *function)
{
	static const char *const patterns[] = {
		"asm_*",
		"*_interrupt",
		"__x86_*_thunk*",
		"__SCT__*",
		"its_return_thunk",
		"srso_*",
		"trace_initcall_*",
		"__traceiter_*",
		"initcall_blacklisted",
		"add_device_randomness",
		"_printk",
		"printk",
		"[halted]",
		NULL,
	};

	return text_matches_any(patterns, function->name);
}

static bool is_initcall(const struct calltree *tree, const struct call_node *node)
{
	const struct call_node *caller = calltree_node(tree, node->parent);

	while (caller->function && caller->function->inlined)
		caller = calltree_node(tree, caller->parent);
	return !node->function->inlined && caller->function &&
	       profile_function_is(caller->function, DISPATCHER) && !is_overhead(node->function);
}

static int compare_initcalls(const void *left, const void *right)
{
	const struct initcall *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->total.weight, a->total.weight) ?:
		       strcmp(a->function->name, b->function->name);
}

struct row_table *boot_initcalls(const struct profile *profile)
{
	const struct calltree *tree = &profile->tree;
	struct row_table *initcalls = ROW_TABLE_NEW(struct initcall, total);
	/* By node: the innermost initcall on its path. */
	g_autofree struct initcall **owners = g_new0(struct initcall *, tree->nodes->len);

	for (uint32_t index = 1; index < tree->nodes->len; index++) {
		const struct call_node *node = calltree_node(tree, index);

		owners[index] = owners[node->parent];
		if (node->total.samples && is_initcall(tree, node))
			owners[index] = row_table_get(initcalls, &node->function);
		if (owners[index])
			tally_add(&owners[index]->total, node->self);
	}
	g_ptr_array_sort(initcalls->rows, compare_initcalls);
	return initcalls;
}

const char *boot_unsupported_reason(const struct profile *profile)
{
	OWNED(row_table) initcalls = boot_initcalls(profile);

	for (guint i = 0; i < initcalls->rows->len; i++)
		if (!strcmp(((struct initcall *)initcalls->rows->pdata[i])->function->module,
			    "vmlinux"))
			return NULL;
	if (profile->facts->lacks_symbols)
		return "cannot tell the initcalls: the recording has no symbols\n"
		       "Record with --vmlinux or --map.";
	if (profile->passed_over.samples)
		return "none of the selected samples is in an initcall of the boot\n"
		       "Leave out the filters, and check that the recording was made with --boot.";
	return "no sample is in an initcall of the boot: the recording does not cover it\n"
	       "Record with --kernel and either --boot or no COMMAND; for a quick boot, raise "
	       "--freq.";
}

void boot_table(GString *out, const struct profile *profile, unsigned limit)
{
	double per_ms = profile_weight_per_second(profile) / 1000;
	OWNED(row_table) initcalls = boot_initcalls(profile);
	const GPtrArray *rows = initcalls->rows;
	const char *unit = per_ms > 0 ? "ms" : "events";
	char mark = estimate_mark(profile, ESTIMATE_STACKS);
	struct tally all = { 0 };

	if (!rows->len)
		return;
	g_string_append_printf(out, "\n %ctotal %*c%s   samples  initcall\n", mark,
			       15 - (int)strlen(unit), mark, unit);
	for (guint i = 0; i < rows->len; i++) {
		const struct initcall *row = rows->pdata[i];

		tally_add(&all, row->total);
		if (limit && i >= limit)
			continue;
		g_string_append_printf(out, "%6.1f%% ",
				       text_percent(row->total.weight, profile->all.weight));
		if (per_ms > 0)
			g_string_append_printf(out, "%15.1f", (double)row->total.weight / per_ms);
		else
			g_string_append_printf(out, "%15s", text_count(row->total.weight).text);
		g_string_append_printf(out, "%10s  ", text_count(row->total.samples).text);
		report_function(out, row->function);
	}
	g_string_append_printf(out, "\n%s sampled initcall%s %s%.1f%% of the profile.\n",
			       text_count(rows->len).text, rows->len == 1 ? " is" : "s are",
			       estimate_is(profile, ESTIMATE_STACKS) ? "~" : "",
			       text_percent(all.weight, profile->all.weight));
	g_string_append(out, "Time asleep, and work handed to other threads, is not counted.\n");
}
