#include "host/probe/probes.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "host/probe/copies.h"
#include "host/probe/faults.h"
#include "host/probe/off_cpu.h"
#include "host/probe/spins.h"
#include "host/probe/traces.h"

#define MAX_NAMES_IN_NOTE 8
#define MAX_NAMES_IN_INFO 60000

struct probe_vcpu {
	_Alignas(64) uint64_t hits;
	uint64_t cost_ns;
	struct hit_time time;
};

struct probes {
	struct rules *rules;
	const struct event_plan *plan;
	struct sampler *sampler;
	struct sites *sites;
	struct off_cpu *off_cpu;
	struct traces *traces;
	struct spins *spins;
	struct faults faults;
	struct filter *filter;
	struct timing *timing; /* or NULL */
	bool has_graph;
	struct probe_vcpu *vcpus;
	_Atomic uint64_t seen[FORMAT_MAX_EVENTS]; /* by all vCPUs, as a task moves between them */

	atomic_bool wanted;
	GMutex lock; /* held while the two below change */
	atomic_bool placed;
	bool ever_placed;
};

struct probes *probes_new(struct rules *rules, const struct event_plan *plan,
			  struct sampler *sampler, struct filter *filter)
{
	struct probes *probes = g_new0(struct probes, 1);

	probes->rules = rules;
	probes->plan = plan;
	probes->sampler = sampler;
	probes->sites = sites_new(rules, plan, sampler, filter);
	probes->off_cpu = off_cpu_new(sampler, filter);
	probes->traces = traces_new(plan, sampler, filter);
	probes->spins = spins_new(sampler, probes->traces);
	probes->filter = filter;
	probes->timing = timing_new(plan, sampler, filter);
	probes->has_graph = event_plan_with(plan, TRAIT_GRAPH);
	probes->vcpus = g_aligned_alloc0(sampler->vcpu_count, sizeof(struct probe_vcpu),
					 _Alignof(struct probe_vcpu));
	return probes;
}

void probes_free(struct probes *probes)
{
	if (!probes)
		return;
	g_aligned_free(probes->vcpus);
	off_cpu_free(probes->off_cpu);
	spins_free(probes->spins);
	traces_free(probes->traces);
	filter_free(probes->filter);
	timing_free(probes->timing);
	sites_free(probes->sites);
	rules_free(probes->rules);
	g_free(probes);
}

void probes_set_ops(struct probes *probes, const struct site_ops *ops, void *context)
{
	sites_set_ops(probes->sites, ops, context);
	spins_set_ops(probes->spins, ops, context);
	if (probes->timing)
		timing_set_ops(probes->timing, ops, context);
}

uint32_t probes_off_cpu_events(const struct event_plan *plan)
{
	uint32_t events = event_plan_with(plan, TRAIT_WAITS);

	for (unsigned i = 0; i < plan->count; i++)
		if (plan->events[i].class->tracer)
			events &= ~(1U << i);
	return events;
}

static uint32_t events_with_arguments(const struct probes *probes)
{
	uint32_t events = 0;

	for (unsigned i = 0; i < probes->plan->count; i++)
		events |= (uint32_t) !!probes->plan->events[i].class->fields << i;
	return events;
}

/* Once no site can change, if an event has arguments. */
static bool check_filter(const struct probes *probes, GError **error)
{
	g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
	uint32_t returns = event_plan_with(probes->plan, TRAIT_RETURNS) &
			   ~event_plan_with(probes->plan, TRAIT_DURATIONS);
	uint32_t events = events_with_arguments(probes) & ~returns;
	const GPtrArray *all = sites_all(probes->sites);
	struct values registers = { .size = 0 };
	struct cursor cursor;

	if (events)
		signature_read_registers(&(struct regs){ 0 }, &registers);
	cursor = (struct cursor){ .bytes = values_bytes(&registers) };
	for (struct value value; value_next(&cursor, &value);)
		g_hash_table_add(names, (char *)value.name);
	for (guint i = 0; (events | returns) && i < all->len; i++) {
		struct site *site = all->pdata[i];

		for (unsigned j = 0;
		     (site->events & events) && site->signature && j < site->signature->count; j++)
			g_hash_table_add(names, site->signature->arguments[j].name);
		if ((site->events & returns) && site->signature && site->signature->result.size)
			g_hash_table_add(names, SIGNATURE_RESULT);
	}
	if (probes_off_cpu_events(probes->plan))
		g_hash_table_add(names, ABSENCE_FIELD);
	traces_list_fields(probes->traces, names);
	return filter_check(probes->filter, names, error);
}

bool probes_add_format(struct probes *probes, struct bytes message, GError **error)
{
	if (message.size)
		return traces_add_format(probes->traces, message, error);
	return !probes->filter || events_with_arguments(probes) || check_filter(probes, error);
}

/* Where off-CPU time is seen, or 0. */
static uint64_t find_switch(struct probes *probes, uint32_t events)
{
	LOCKED(&probes->lock);
	const GPtrArray *all = sites_all(probes->sites);

	for (guint i = 0; probes->placed && i < all->len; i++) {
		const struct site *site = all->pdata[i];

		if ((site->events & events) && !site->unsupported &&
		    !off_cpu_is_wakeup(probes->off_cpu, site->function))
			return site->function->address + site->code->region.bias;
	}
	return 0;
}

void probes_cut_waits(struct probes *probes)
{
	uint32_t events = probes_off_cpu_events(probes->plan);
	uint64_t site_gva = events && probes->wanted ? find_switch(probes, events) : 0;

	if (probes->timing)
		timing_forget_slowest(probes->timing);
	if (site_gva)
		off_cpu_cut(probes->off_cpu, site_gva, events);
	if (probes->wanted)
		traces_cut(probes->traces);
}

void probes_want(struct probes *probes, bool wanted)
{
	if (!wanted)
		probes_cut_waits(probes);
	if (wanted && !probes->wanted) {
		off_cpu_restart(probes->off_cpu);
		traces_restart(probes->traces);
	}
	if (probes->timing)
		timing_switch(probes->timing, wanted);
	probes->wanted = wanted;
}

void probes_reset(struct probes *probes)
{
	off_cpu_restart(probes->off_cpu);
	traces_reset(probes->traces);
	for (unsigned i = 0; i < FORMAT_MAX_EVENTS; i++)
		probes->seen[i] = 0;
	if (probes->timing)
		timing_forget_slowest(probes->timing);
}

bool probes_are_settled(const struct probes *probes)
{
	return probes->wanted == probes->placed;
}

void probes_settle(struct probes *probes, unsigned index, const struct regs *regs)
{
	struct sampler_vcpu *vcpu = sampler_enter(probes->sampler, index, regs);
	LOCKED(&probes->lock);
	bool wanted = probes->wanted;

	if (!vcpu || wanted == probes->placed || !sites_can_place(probes->sites, vcpu))
		return;
	sites_switch(probes->sites, vcpu, wanted);
	if (wanted)
		off_cpu_begin(probes->off_cpu, &vcpu->memory, regs);
	probes->ever_placed = true;
	probes->placed = wanted;
}

struct site *probes_find(const struct probes *probes, uint64_t gva)
{
	return sites_find(probes->sites, gva);
}

struct site *probes_find_instruction(const struct probes *probes, uint64_t gva)
{
	return sites_find_instruction(probes->sites, gva);
}

bool probes_see_returns(const struct probes *probes)
{
	for (unsigned i = 0; i < probes->plan->count; i++)
		if (probes->plan->events[i].class->spin_site && probes->sampler->vcpu_count > 1)
			return true;
	return probes->timing;
}

void probes_set_time(struct probes *probes, unsigned vcpu, struct hit_time time)
{
	probes->vcpus[vcpu].time = time;
}

static void end_calls(struct probes *probes, unsigned index, const struct regs *regs)
{
	spins_return(probes->spins, index, regs, probes->wanted);
	if (probes->timing)
		sites_open_gate(
			probes->sites, probes->sampler->vcpus[index], index,
			timing_return(probes->timing, index, regs, probes->vcpus[index].time));
}

void probes_return(struct probes *probes, unsigned index, const struct regs *regs)
{
	probes->vcpus[index].hits++;
	if (sampler_enter(probes->sampler, index, regs))
		end_calls(probes, index, regs);
}

void probes_leave(struct probes *probes, unsigned index, struct site *exit, const struct regs *regs)
{
	struct sampler_vcpu *vcpu = sampler_enter(probes->sampler, index, regs);

	probes->vcpus[index].hits++;
	if (!vcpu)
		return;
	if (probes->has_graph)
		sites_tend(probes->sites, vcpu, exit);
	if (!exit->exit.is_jump)
		end_calls(probes, index, regs);
	else if (exit->placed)
		sites_follow(probes->sites, vcpu, exit, regs->ip);
}

void probes_add_cost(struct probes *probes, unsigned vcpu, uint64_t ns)
{
	probes->vcpus[vcpu].cost_ns += ns;
}

static bool is_skipped(struct probes *probes, unsigned number)
{
	uint64_t period = probes->plan->events[number].period;

	return period > 1 && ++probes->seen[number] % period;
}

/* The callers are the same all through a block. */
static void take_instruction(struct sampler *sampler, unsigned index, const struct site *site,
			     const struct regs *regs, struct trigger trigger)
{
	struct sample_record record;
	unsigned depth = sampler_describe(sampler, index, regs, false, &record);

	sampler->vcpus[index]->stack.frames[0] =
		(struct frame){ site->gva - site->code->region.bias, site->code->region.object, 0 };
	sampler_push(sampler, index, &record, MAX(depth, 1), trigger);
}

static void count_hit(struct probes *probes, unsigned index, unsigned number,
		      const struct site *site, const struct regs *regs)
{
	const struct event *event = &probes->plan->events[number];
	struct sampler_vcpu *vcpu = probes->sampler->vcpus[index];
	struct trigger trigger = { 1U << number, event->period };
	bool is_filtered = probes->filter && event->class->fields;

	if (event->class->traits & TRAIT_RETURNS)
		return;
	if (event->class->traits & TRAIT_CALLS)
		return sampler_take_call(probes->sampler, index, regs, trigger);
	if (event->class->counts_faults && !faults_is_new(&probes->faults, vcpu, site, regs))
		return;
	if (site->spin_events >> number & 1)
		return spins_enter(probes->spins, index, number, regs);
	if (event->class->tracer)
		return traces_hit(probes->traces, index, number, regs);
	if (event->class->traits & TRAIT_WAITS)
		return off_cpu_hit(probes->off_cpu, index, site->function, regs, trigger.events);
	if (!is_filtered && is_skipped(probes, number))
		return;
	if (site->kind == SITE_INSTRUCTION)
		return take_instruction(probes->sampler, index, site, regs, trigger);
	if (event->class->fields & FIELDS_ARGUMENTS)
		signature_read(site->signature, &vcpu->memory, regs, &vcpu->fields);
	if (event->class->fields & FIELDS_REGISTERS)
		signature_read_registers(regs, &vcpu->fields);
	if (!is_filtered || (filter_passes(probes->filter, values_bytes(&vcpu->fields)) &&
			     !is_skipped(probes, number)))
		sampler_take_exact(probes->sampler, index, regs, trigger);
	vcpu->fields.size = 0;
}

static void do_duties(struct probes *probes, struct sampler_vcpu *vcpu, const struct site *site,
		      const struct regs *regs)
{
	LOCKED(&probes->lock);

	if ((site->duties & SITE_SEES_MODULES) && probes->placed)
		sites_switch(probes->sites, vcpu, true);
	if (site->duties & SITE_GUARDS)
		sites_guard(probes->sites, vcpu, regs);
}

void probes_hit(struct probes *probes, unsigned index, struct site *site, const struct regs *regs)
{
	struct sampler_vcpu *vcpu = sampler_enter(probes->sampler, index, regs);

	probes->vcpus[index].hits++;
	if (!vcpu)
		return sampler_count_loss(probes->sampler, index, LOSS_PROBE, site->events != 0);
	if (!code_is_loaded(site->code, &vcpu->memory))
		return;
	if (probes->has_graph)
		sites_tend(probes->sites, vcpu, site);
	if (probes->timing && site->kind == SITE_ENTRY)
		sites_open_gate(
			probes->sites, vcpu, index,
			timing_enter(probes->timing, index, site, regs, probes->vcpus[index].time));
	for (uint32_t events = probes->wanted ? site->events : 0; events; events &= events - 1)
		count_hit(probes, index, (unsigned)__builtin_ctz(events), site, regs);
	if (site->duties & (SITE_SEES_MODULES | SITE_GUARDS))
		do_duties(probes, vcpu, site, regs);
}

static const char *name_of(const struct site *site)
{
	return symtab_function_name(site->code->symtab, site->function);
}

/* One note for each obstacle, which is one string. */
static void note_unsupported_reasons(const GPtrArray *all, GPtrArray *notes)
{
	g_autoptr(GHashTable) noted = g_hash_table_new(NULL, NULL);

	for (guint i = 0; i < all->len; i++) {
		const struct site *first = all->pdata[i];
		g_autoptr(GString) names = NULL;
		unsigned count = 0;

		if (!first->events || !first->unsupported ||
		    !g_hash_table_add(noted, (void *)first->unsupported))
			continue;
		names = g_string_new(NULL);
		for (guint j = i; j < all->len; j++) {
			const struct site *site = all->pdata[j];

			if (site->events && site->unsupported == first->unsupported &&
			    count++ < MAX_NAMES_IN_NOTE)
				g_string_append_printf(names, "%s%s", j > i ? ", " : "",
						       name_of(site));
		}
		if (count > MAX_NAMES_IN_NOTE)
			g_string_append_printf(names, " and %s more",
					       text_count(count - MAX_NAMES_IN_NOTE).text);
		g_ptr_array_add(notes,
				g_strdup_printf("not probed, or not to the end: %s\nFor each, %s.",
						names->str, first->unsupported));
	}
}

static void describe_sites(const struct probes *probes, json_object *object)
{
	const GPtrArray *all = sites_all(probes->sites);
	json_object *counted = info_add_array(object, "counted"),
		    *skipped = info_add_array(object, "skipped");
	uint32_t calls = event_plan_with(probes->plan, TRAIT_CALLS);
	uint64_t placed = 0;

	for (guint i = 0; i < all->len; i++) {
		const struct site *site = all->pdata[i];
		json_object *row = NULL;

		placed += site->events && !site->unsupported;
		if (i >= MAX_NAMES_IN_INFO)
			continue;
		if (site->events && site->unsupported) {
			row = info_append_object(skipped);
			info_set_string(row, "name", name_of(site));
			info_set_string(row, "reason", site->unsupported);
		} else if (site->events & calls) {
			row = json_object_new_array();
			json_object_array_add(row,
					      json_object_new_uint64(site->code->region.object));
			json_object_array_add(row, json_object_new_uint64(site->function->address));
			json_object_array_add(counted, row);
		}
	}
	info_set_number(object, "functions", placed);
}

bool probes_describe(const struct probes *probes, json_object *info, GPtrArray *notes,
		     GError **error)
{
	json_object *object = info_add_object(info, "probes");
	uint64_t hits = 0, cost_ns = 0;

	for (unsigned i = 0; i < probes->sampler->vcpu_count; i++) {
		hits += probes->vcpus[i].hits;
		cost_ns += probes->vcpus[i].cost_ns;
	}
	if (probes->timing) {
		/* The target is gone, and a guest that crashed was never switched off. */
		timing_set_ops(probes->timing, NULL, NULL);
		timing_switch(probes->timing, false);
	}
	info_set_number(object, "hits", hits);
	info_set_number(object, "cost_ns", cost_ns);
	describe_sites(probes, object);
	note_unsupported_reasons(sites_all(probes->sites), notes);
	traces_add_notes(probes->traces, notes);
	copies_describe(sites_all(probes->sites), probes->plan, &probes->rules->search, object,
			notes);
	if (probes->filter && filter_unread_string(probes->filter))
		g_ptr_array_add(
			notes,
			g_strdup_printf("in some hits the string at '%s' was not in the guest's "
					"memory, and so matched no text\nA process has a page of "
					"its files only once it has touched it.",
					filter_unread_string(probes->filter)));
	if (sites_are_full(probes->sites))
		g_ptr_array_add(
			notes,
			g_strdup_printf(
				"there was room to probe only the first %s functions\nNarrow the "
				"glob: a module counts anew at each load.",
				text_count(sites_all(probes->sites)->len).text));
	if (probes_off_cpu_events(probes->plan) && !sleeper_is_supported(probes->sampler->layout))
		g_ptr_array_add(
			notes,
			g_strdup("waits that had not ended are left out, as this kernel's list of "
				 "tasks is not found\nThat needs BTF and CONFIG_KALLSYMS_ALL, or "
				 "--vmlinux with debug data."));
	if (!probes->ever_placed)
		return fail(error, "the run ended before the probes could be placed");
	for (guint i = 0; i < probes->rules->rules->len; i++) {
		const struct rule *rule = rules_at(probes->rules, i);

		if (rule->is_optional)
			continue;
		if (!rule->matched)
			return rule_fail_unmatched(rule, probes->sampler->codemap.kernel, error);
		if (!rule->placed)
			return fail(error, "'%s' cannot be probed safely%s%s", rule->given,
				    rule->unsupported ? ": " : "", rule->unsupported ?: "");
	}
	return !probes->filter || check_filter(probes, error);
}
