#include "host/target/tcg/count.h"

#include <inttypes.h>

/* Our side of a counter. */
struct counted {
	uint64_t reported;
	struct sample_place place;
	bool located;
	bool sampled;
};

struct qemu_count {
	struct sampler *sampler;
	struct ledger *ledger;
	GPtrArray *notes;
	struct tcg_shared *shared;
	uint64_t reported_overflow;
	GArray *counted;
	GArray *wanted_code; /* addresses in the kernel, for the next hold */
};

static struct counted *all_counted(struct qemu_count *count)
{
	g_array_set_size(count->counted, MAX(count->shared->used, count->counted->len));
	return (struct counted *)count->counted->data;
}

/* What has run without a hold is the kernel's own. */
static void report_counter(struct qemu_count *count, struct counted *own, uint64_t gva,
			   uint64_t instructions)
{
	const struct code *core = count->sampler->codemap.core;

	if (!own->located && core) {
		const struct function *function =
			symtab_function_at(core->symtab, gva - core->region.bias);

		own->place.frame =
			(struct frame){ gva - core->region.bias, core->region.object, 0 };
		own->place.function = function ? *function : (struct function){ 0 };
		own->located = true;
	}
	if (!own->sampled && core && code_covers(core, gva))
		g_array_append_val(count->wanted_code, gva);
	own->sampled = true;
	ledger_give(count->ledger, &own->place, instructions);
}

/* The vCPU may be running: what it adds meanwhile is in the next report. */
void qemu_count_report(struct qemu_count *count)
{
	const volatile struct tcg_shared *shared = count->shared;
	struct counted *all = all_counted(count);
	uint64_t overflow = shared->overflow, now = 0;

	for (guint i = 0; i < count->counted->len; i++) {
		uint64_t value = shared->counters[i].count;

		now = value == TCG_COUNT_AS_BEFORE ? now : value;
		if (shared->sampling && now != all[i].reported)
			report_counter(count, &all[i], shared->counters[i].gva,
				       now - all[i].reported);
		all[i].reported = now;
	}
	if (shared->sampling && overflow != count->reported_overflow)
		ledger_give(count->ledger, &(struct sample_place){ .state = SAMPLE_KERNEL },
			    overflow - count->reported_overflow);
	count->reported_overflow = overflow;
}

/* Code past _etext may have been freed since it ran. */
void qemu_count_keep_code(struct qemu_count *count, const struct regs *regs)
{
	const struct code *core = count->sampler->codemap.core;
	const struct symbol *end;

	if (!count->wanted_code->len || !sampler_enter(count->sampler, 0, regs))
		return;
	end = symtab_find(core->symtab, "_etext");
	for (guint i = 0; end && i < count->wanted_code->len; i++) {
		uint64_t gva = g_array_index(count->wanted_code, uint64_t, i);

		if (gva - core->region.bias < end->address)
			sampler_keep_code(count->sampler, 0, gva);
	}
	g_array_set_size(count->wanted_code, 0);
}

void qemu_count_locate(struct qemu_count *count, const struct regs *regs)
{
	struct tcg_shared *shared = count->shared;
	struct sample_place place = sampler_locate(count->sampler, 0, regs);
	const struct code *core = count->sampler->codemap.core;
	struct counted *all = all_counted(count);

	for (uint32_t i = shared->held_first - 1; i < shared->held_first + shared->held_count;
	     i++) {
		all[i].located = true;
		all[i].place = place;
		all[i].place.frame.address += shared->counters[i].gva - regs->ip;
	}
	if (!core)
		return;
	if (place.frame.object && place.frame.object != core->region.object)
		sampler_keep_code(count->sampler, 0, regs->ip);
	shared->kernel_start_gva = core->region.start_gva;
	shared->kernel_end_gva = core->region.end_gva;
	qemu_count_keep_code(count, regs);
}

struct qemu_count *qemu_count_new(const struct target_config *config, struct tcg_shared *shared,
				  struct ledger *ledger)
{
	struct qemu_count *count = g_new0(struct qemu_count, 1);

	count->sampler = config->sampler;
	count->ledger = ledger;
	count->notes = config->notes;
	count->shared = shared;
	count->counted = g_array_new(false, true, sizeof(struct counted));
	count->wanted_code = g_array_new(false, false, sizeof(uint64_t));
	return count;
}

void qemu_count_free(struct qemu_count *count)
{
	if (!count)
		return;
	if (count->reported_overflow)
		g_ptr_array_add(
			count->notes,
			g_strdup_printf("the guest ran more distinct code than there are "
					"counters, so up to %" PRIu64
					" instructions have no name\nProfile a shorter run.",
					count->reported_overflow));
	g_array_unref(count->counted);
	g_array_unref(count->wanted_code);
	g_free(count);
}
