#include "host/probe/probes.h"

#include "host/probe/absence.h"
#include "host/profile/clock.h"
#include "host/profile/text.h"
#include "x86/error.h"
#include "x86/insn.h"

#define MAX_NAMES_IN_NOTE 8
#define MAX_NAMES_IN_INFO 60000

struct probe_vcpu {
	_Alignas(64) uint64_t hits;
	uint64_t cost_ns;
	GString *details;
};

struct probes {
	struct rules *rules;
	const struct event_plan *plan;
	struct sampler *sampler;
	struct sites *sites;
	struct absences *absences;
	struct probe_vcpu *vcpus;
	_Atomic uint64_t seen[FORMAT_MAX_EVENTS]; /* by all vCPUs, as a task moves between them */

	atomic_bool wanted;
	GMutex lock; /* held while the two below change */
	atomic_bool placed;
	bool ever_placed;
};

struct probes *probes_new(struct rules *rules, const struct event_plan *plan,
			  struct sampler *sampler)
{
	struct probes *probes = g_new0(struct probes, 1);

	probes->rules = rules;
	probes->plan = plan;
	probes->sampler = sampler;
	probes->sites = sites_new(rules, plan, sampler->codemap.kernel);
	probes->absences = absences_new(sampler->codemap.kernel);
	probes->vcpus = g_aligned_alloc0(sampler->vcpu_count, sizeof(struct probe_vcpu),
					 _Alignof(struct probe_vcpu));
	for (unsigned i = 0; i < sampler->vcpu_count; i++)
		probes->vcpus[i].details = g_string_sized_new(SAMPLER_MAX_DETAILS);
	return probes;
}

void probes_free(struct probes *probes)
{
	if (!probes)
		return;
	for (unsigned i = 0; i < probes->sampler->vcpu_count; i++)
		g_string_free(probes->vcpus[i].details, true);
	g_aligned_free(probes->vcpus);
	absences_free(probes->absences);
	sites_free(probes->sites);
	rules_free(probes->rules);
	g_free(probes);
}

void probes_set_backend(struct probes *probes, const struct site_backend *backend)
{
	sites_set_backend(probes->sites, backend);
}

void probes_want(struct probes *probes, bool wanted)
{
	if (wanted && !probes->wanted)
		absences_restart(probes->absences);
	probes->wanted = wanted;
}

void probes_reset(struct probes *probes)
{
	absences_restart(probes->absences);
	for (unsigned i = 0; i < FORMAT_MAX_EVENTS; i++)
		probes->seen[i] = 0;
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
	(wanted ? sites_place : sites_remove)(probes->sites, vcpu);
	probes->ever_placed = true;
	probes->placed = wanted;
}

bool probes_has_site(const struct probes *probes, uint64_t gva)
{
	return sites_find(probes->sites, gva);
}

void probes_add_cost(struct probes *probes, unsigned vcpu, uint64_t ns)
{
	probes->vcpus[vcpu].cost_ns += ns;
}

static const char *describe_hit(GString *out, enum event_probe kind, const struct site *site,
				struct guest *guest, const struct regs *regs)
{
	g_string_truncate(out, 0);
	/*
	 * An iterator's first argument is its own. A system call's one argument is all its
	 * registers.
	 */
	if (site->signature && (kind == PROBE_FUNCTION || kind == PROBE_TRACEPOINT))
		signature_describe(site->signature, kind == PROBE_TRACEPOINT, guest, regs, out);
	if (kind == PROBE_FUNCTION)
		signature_describe_registers(regs, out);
	return out->len ? out->str : NULL;
}

static void count_hit(struct probes *probes, unsigned index, unsigned number,
		      const struct site *site, const struct regs *regs)
{
	const struct event *event = &probes->plan->events[number];
	struct sampler_vcpu *vcpu = probes->sampler->vcpus[index];
	struct probe_vcpu *own = &probes->vcpus[index];
	struct trigger trigger = { 1U << number, event->period };

	if (event->probe == PROBE_CALLS)
		return sampler_take_call(probes->sampler, index, regs, trigger);
	/* Without the registers of a fault, the kernel is only asking for a page. */
	if (event->probe == PROBE_FAULTS && site->signature && site->signature->count > 3 &&
	    !regs->gpr[GPR_CX])
		return;
	if (event->probe == PROBE_OFF_CPU)
		trigger.period = absences_switch(probes->absences, vcpu, regs);
	else if (event->period > 1 && ++probes->seen[number] % event->period)
		return;
	if (trigger.period)
		sampler_take_exact(
			probes->sampler, index, regs, trigger,
			describe_hit(own->details, event->probe, site, &vcpu->guest, regs));
}

static void do_duties(struct probes *probes, struct sampler_vcpu *vcpu, const struct site *site,
		      const struct regs *regs)
{
	LOCKED(&probes->lock);

	if ((site->duties & SITE_SEES_MODULES) && probes->placed)
		sites_place(probes->sites, vcpu);
	/* A reader of /proc/kcore comes here too, but wants more than one instruction. */
	if ((site->duties & SITE_SEES_READS) && regs->gpr[GPR_DX] <= INSN_MAX_SIZE)
		sites_surrender(probes->sites, vcpu, regs->gpr[GPR_SI]);
}

void probes_hit(struct probes *probes, unsigned index, const struct regs *regs)
{
	const struct site *site = sites_find(probes->sites, regs->ip);
	struct sampler_vcpu *vcpu = site ? sampler_enter(probes->sampler, index, regs) : NULL;

	probes->vcpus[index].hits++;
	if (!site)
		return;
	if (!vcpu)
		return sampler_count_loss(probes->sampler, index, LOSS_PROBE, site->events != 0);
	if (!code_is_loaded(site->code, &vcpu->guest))
		return;
	for (uint32_t events = probes->wanted ? site->events : 0; events; events &= events - 1)
		count_hit(probes, index, (unsigned)__builtin_ctz(events), site, regs);
	if (site->duties)
		do_duties(probes, vcpu, site, regs);
}

static const char *name_of(const struct site *site)
{
	return symtab_function_name(site->code->symtab, site->function);
}

/* One note for each obstacle, which is one string. */
static void note_obstacles(const GPtrArray *all, GPtrArray *notes)
{
	g_autoptr(GHashTable) noted = g_hash_table_new(NULL, NULL);

	for (guint i = 0; i < all->len; i++) {
		const struct site *first = all->pdata[i];
		g_autoptr(GString) names = NULL;
		unsigned count = 0;

		if (!first->events || !first->obstacle ||
		    !g_hash_table_add(noted, (void *)first->obstacle))
			continue;
		names = g_string_new(NULL);
		for (guint j = i; j < all->len; j++) {
			const struct site *site = all->pdata[j];

			if (site->events && site->obstacle == first->obstacle &&
			    count++ < MAX_NAMES_IN_NOTE)
				g_string_append_printf(names, "%s%s", j > i ? ", " : "",
						       name_of(site));
		}
		if (count > MAX_NAMES_IN_NOTE)
			g_string_append_printf(names, " and %s more",
					       text_count(count - MAX_NAMES_IN_NOTE).text);
		g_ptr_array_add(notes,
				g_strdup_printf("not probed, or not to the end: %s\nFor each, %s.",
						names->str, first->obstacle));
	}
}

static void describe_sites(const struct probes *probes, json_object *object)
{
	const GPtrArray *all = sites_all(probes->sites);
	json_object *counted = info_add_array(object, "counted"),
		    *skipped = info_add_array(object, "skipped");
	uint32_t calls = event_plan_probes(probes->plan, PROBE_CALLS);
	uint64_t placed = 0;

	for (guint i = 0; i < all->len; i++) {
		const struct site *site = all->pdata[i];
		json_object *row = NULL;

		placed += site->events && !site->obstacle;
		if (i >= MAX_NAMES_IN_INFO)
			continue;
		if (site->events && site->obstacle) {
			row = info_append_object(skipped);
			info_set_string(row, "name", name_of(site));
			info_set_string(row, "reason", site->obstacle);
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
	info_set_number(object, "hits", hits);
	info_set_number(object, "cost_ns", cost_ns);
	describe_sites(probes, object);
	note_obstacles(sites_all(probes->sites), notes);
	if (sites_are_full(probes->sites))
		g_ptr_array_add(
			notes,
			g_strdup_printf(
				"there was room to probe only the first %s functions\nNarrow the "
				"glob: a module counts anew at each load.",
				text_count(sites_all(probes->sites)->len).text));
	if (!probes->ever_placed)
		return fail(error, "the run ended before the probes could be placed");
	for (guint i = 0; i < probes->rules->rules->len; i++) {
		const struct rule *rule = rules_at(probes->rules, i);

		if (!rule->matched)
			return rule_fail_unmatched(rule, probes->sampler->codemap.kernel, error);
		if (!rule->placed)
			return fail(error, "'%s' cannot be probed safely", rule->given);
	}
	return true;
}
