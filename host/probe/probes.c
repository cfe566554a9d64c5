#include "host/probe/probes.h"

#include "base/error.h"
#include "base/text.h"
#include "host/probe/copies.h"
#include "host/probe/traces.h"

#define MAX_NAMES_IN_NOTE 8
#define MAX_NAMES_IN_INFO 60000

struct probe_vcpu {
	_Alignas(64) uint64_t hits;
	uint64_t cost_ns;
};

struct probes {
	struct rules *rules;
	const struct sampler_config *config;
	struct sites *sites;
	struct traces *traces;
	struct timing *timing; /* or NULL */
	bool sees_returns;
	struct probe_vcpu *vcpus;

	atomic_bool wanted;
	GMutex lock; /* held while the two below change */
	atomic_bool placed;
	bool ever_placed;
};

/* Calls the operation @op of each event in the set @bits that has it. */
#define CALL_EVENTS(probes, bits, op, ...)                                                   \
	for (uint32_t rest = (bits) & (probes)->rules->all_events; rest; rest &= rest - 1) { \
		struct probe_event *event = &(probes)->rules->events[__builtin_ctz(rest)];   \
                                                                                             \
		if (event->ops->op)                                                          \
			event->ops->op(event, ##__VA_ARGS__);                                \
	}
#define CALL_ALL(probes, ...) CALL_EVENTS(probes, UINT32_MAX, __VA_ARGS__)

struct probes *probes_new(struct rules *rules, struct sampler *sampler)
{
	struct probes *probes = g_new0(struct probes, 1);

	probes->rules = rules;
	probes->config = sampler_config(sampler);
	probes->sites = sites_new(rules, probes->config);
	probes->traces = traces_new(rules, probes->config->filter);
	probes->timing = timing_new(rules, sampler, probes->sites);
	probes->vcpus = g_aligned_alloc0(probes->config->vcpus, sizeof(struct probe_vcpu),
					 _Alignof(struct probe_vcpu));
	/* The other returns are those of spinlocks, for which a single vCPU never waits. */
	probes->sees_returns =
		probes->timing || (rules_awaiting_events(rules) && probes->config->vcpus > 1);
	for (uint32_t rest = rules->all_events; rest; rest &= rest - 1) {
		struct probe_event *event = &rules->events[__builtin_ctz(rest)];

		event->sampler = sampler;
		event->sites = probes->sites;
		event->traces = probes->traces;
		event->state = g_malloc0(event->ops->state_size +
					 probes->config->vcpus * event->ops->state_size_per_vcpu);
	}
	CALL_ALL(probes, open);
	return probes;
}

void probes_free(struct probes *probes)
{
	if (!probes)
		return;
	CALL_ALL(probes, close);
	for (unsigned i = 0; i < probes->rules->event_count; i++)
		g_free(probes->rules->events[i].state);
	g_aligned_free(probes->vcpus);
	traces_free(probes->traces);
	timing_free(probes->timing);
	sites_free(probes->sites);
	g_free(probes);
}

struct sites *probes_sites(const struct probes *probes)
{
	return probes->sites;
}

static bool check_filter(const struct probes *probes, GError **error)
{
	g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	if (!probes->config->filter)
		return true;
	for (unsigned i = 0; i < probes->rules->event_count; i++) {
		const struct probe_ops *ops = probes->rules->events[i].ops;

		for (const char *const *name = ops ? ops->fields : NULL; name && *name; name++)
			g_hash_table_add(names, g_strdup(*name));
	}
	CALL_ALL(probes, list_fields, names);
	return filter_check(probes->config->filter, names, error);
}

/* The names of arguments are known only at the end, since a module may yet bring more. */
bool probes_add_format(struct probes *probes, struct bytes message, GError **error)
{
	if (message.size)
		return traces_add_format(probes->traces, message, error);
	return probes->rules->typed_events || check_filter(probes, error);
}

void probes_cut(struct probes *probes)
{
	if (probes->wanted && probes->placed)
		CALL_ALL(probes, cut);
}

void probes_want(struct probes *probes, bool wanted)
{
	if (!wanted)
		probes_cut(probes);
	if (wanted && !probes->wanted)
		CALL_ALL(probes, start);
	if (probes->timing)
		timing_switch(probes->timing, wanted);
	probes->wanted = wanted;
}

void probes_reset(struct probes *probes)
{
	CALL_ALL(probes, reset);
}

bool probes_are_settled(const struct probes *probes)
{
	return probes->wanted == probes->placed;
}

void probes_settle(struct probes *probes, struct sampler_vcpu *vcpu)
{
	LOCKED(&probes->lock);
	const struct site_ops *ops = probes->sites->ops;
	bool wanted = probes->wanted;

	if (!vcpu->has_kernel || wanted == probes->placed ||
	    (ops->is_ready && !ops->is_ready(probes->sites->context, &vcpu->memory)))
		return;
	sites_switch(probes->sites, vcpu, wanted);
	if (wanted)
		CALL_ALL(probes, placed, vcpu);
	probes->ever_placed = true;
	probes->placed = wanted;
}

bool probes_see_returns(const struct probes *probes)
{
	return probes->sees_returns;
}

void probes_return(struct probes *probes, struct sampler_vcpu *vcpu, struct hit_time time)
{
	probes->vcpus[vcpu->index].hits++;
	if (!vcpu->has_kernel)
		return;
	CALL_ALL(probes, returned, vcpu, probes->wanted);
	if (probes->timing)
		sites_open_gate(probes->sites, vcpu, timing_return(probes->timing, vcpu, time));
}

void probes_add_cost(struct probes *probes, unsigned vcpu, uint64_t ns)
{
	probes->vcpus[vcpu].cost_ns += ns;
}

static void do_duties(struct probes *probes, struct sampler_vcpu *vcpu, const struct site *site)
{
	LOCKED(&probes->lock);

	if ((site->duties & SITE_SEES_MODULES) && probes->placed)
		sites_switch(probes->sites, vcpu, true);
	if (site->duties & SITE_GUARDS) {
		g_mutex_lock(&probes->sites->lock);
		probes->sites->ops->guard(probes->sites->context, vcpu);
		g_mutex_unlock(&probes->sites->lock);
	}
}

void probes_hit(struct probes *probes, struct sampler_vcpu *vcpu, const struct site *site,
		struct hit_time time)
{
	probes->vcpus[vcpu->index].hits++;
	if (!vcpu->has_kernel)
		return sampler_count_loss(vcpu, LOSS_PROBE, site->events != 0);
	if (!code_is_loaded(site->code, &vcpu->memory))
		return;
	if (probes->timing && site->kind == SITE_ENTRY)
		sites_open_gate(probes->sites, vcpu,
				timing_enter(probes->timing, vcpu, site, time));
	CALL_EVENTS(probes, probes->wanted ? site->events : 0, hit, vcpu, site);
	if (site->duties & (SITE_SEES_MODULES | SITE_GUARDS))
		do_duties(probes, vcpu, site);
}

/* One note for each reason. Equal reasons are the same string. */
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
						       site_name(site));
		}
		if (count > MAX_NAMES_IN_NOTE)
			g_string_append_printf(names, " and %s more",
					       text_count(count - MAX_NAMES_IN_NOTE).text);
		text_add(notes, "not probed, or not to the end: %s\nFor each, %s.", names->str,
			 first->unsupported);
	}
}

static void describe_sites(const struct probes *probes, struct run_facts *facts)
{
	const GPtrArray *all = probes->sites->all;
	struct probe_facts *probed = &facts->probes;
	uint32_t calls = rules_events_with(probes->rules, TRAIT_CALLS);

	probed->counted = facts_new_list(facts, sizeof(struct counted_function));
	probed->skipped = facts_new_list(facts, sizeof(struct skipped_function));
	for (guint i = 0; i < all->len; i++) {
		const struct site *site = all->pdata[i];
		struct skipped_function skipped = { site_name(site), site->unsupported };
		struct counted_function counted = { site->code->region.object,
						    site->function->address };

		probed->functions += site->events && !site->unsupported;
		if (i >= MAX_NAMES_IN_INFO)
			continue;
		if (site->events && site->unsupported)
			g_array_append_val(probed->skipped, skipped);
		else if (site->events & calls)
			g_array_append_val(probed->counted, counted);
	}
}

bool probes_describe(const struct probes *probes, struct run_facts *facts, GPtrArray *notes,
		     GError **error)
{
	const struct filter *filter = probes->config->filter;

	facts->has_probes = true;
	for (unsigned i = 0; i < probes->config->vcpus; i++) {
		facts->probes.hits += probes->vcpus[i].hits;
		facts->probes.cost_ns += probes->vcpus[i].cost_ns;
	}
	if (probes->timing)
		timing_finish(probes->timing);
	describe_sites(probes, facts);
	note_unsupported_reasons(probes->sites->all, notes);
	traces_add_notes(probes->traces, notes);
	copies_describe(probes->sites->all, probes->rules, facts, notes);
	if (filter && filter_unread_string(filter))
		text_add(notes,
			 "in some hits the string at '%s' was not in the guest's memory, and so "
			 "matched no text\nA process has a page of its files only once it has "
			 "touched it.",
			 filter_unread_string(filter));
	if (!sites_room(probes->sites))
		text_add(notes,
			 "there was room to probe only the first %s functions\nNarrow the glob: a "
			 "module counts anew at each load.",
			 text_count(probes->sites->all->len).text);
	CALL_ALL(probes, describe, notes);
	if (!probes->ever_placed)
		return fail(error, "the run ended before the probes could be placed");
	for (guint i = 0; i < probes->rules->rules->len; i++) {
		const struct rule *rule = rules_at(probes->rules, i);

		if (rule->is_optional)
			continue;
		if (!rule->matched)
			return rule_fail_unmatched(rule, probes->config->kernel, error);
		if (!rule->placed)
			return fail(error, "'%s' cannot be probed safely%s%s", rule->given,
				    rule->unsupported ? ": " : "", rule->unsupported ?: "");
	}
	return check_filter(probes, error);
}
