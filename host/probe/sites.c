#include "host/probe/sites.h"

#include "host/probe/patch.h"
#include "host/target/tcg_holds.h"

#define TAKEN_OVER "the guest's own tracing took its entry"

struct sites {
	struct rules *rules;
	const struct event_plan *plan;
	struct signatures *signatures;
	struct site_backend backend;
	uint64_t system_state; /* link addresses, or 0 */
	uint64_t ftrace_pages;

	GMutex lock; /* guards all below, and the rules; @table can be read without it */
	GPtrArray *all;
	GHashTable *scanned; /* of struct code */
	bool guarded;	     /* ftrace cannot come upon a patch */
	_Atomic(struct site *) table[TCG_SITE_SLOTS];
};

static void free_site(void *pointer)
{
	struct site *site = pointer;

	code_unref(site->code);
	g_free(site->signature);
	g_free(site);
}

struct sites *sites_new(struct rules *rules, const struct event_plan *plan,
			const struct kernel *kernel)
{
	struct sites *sites = g_new0(struct sites, 1);

	sites->rules = rules;
	sites->plan = plan;
	if (event_plan_probes(plan, PROBE_FUNCTION) || event_plan_probes(plan, PROBE_TRACEPOINT) ||
	    event_plan_probes(plan, PROBE_FAULTS))
		sites->signatures = signatures_open(bytes_of(kernel->btf));
	sites->system_state = symtab_address(kernel->symtab, "system_state");
	sites->ftrace_pages = symtab_address(kernel->symtab, "ftrace_pages_start");
	sites->all = g_ptr_array_new_with_free_func(free_site);
	sites->scanned = g_hash_table_new_full(NULL, NULL, (GDestroyNotify)code_unref, NULL);
	sites->guarded = true;
	return sites;
}

void sites_free(struct sites *sites)
{
	if (!sites)
		return;
	signatures_free(sites->signatures);
	g_ptr_array_unref(sites->all);
	g_hash_table_unref(sites->scanned);
	g_free(sites);
}

void sites_set_backend(struct sites *sites, const struct site_backend *backend)
{
	sites->backend = *backend;
}

const GPtrArray *sites_all(const struct sites *sites)
{
	return sites->all;
}

bool sites_are_full(const struct sites *sites)
{
	return sites->all->len == TCG_SITE_SLOTS / 2;
}

static size_t slot_of(const struct sites *sites, uint64_t gva)
{
	size_t slot = tcg_site_slot(gva);

	for (const struct site *site; (site = sites->table[slot]) && site->gva != gva;)
		slot = (slot + 1) % TCG_SITE_SLOTS;
	return slot;
}

const struct site *sites_find(const struct sites *sites, uint64_t gva)
{
	return sites->table[slot_of(sites, gva)];
}

bool sites_can_place(const struct sites *sites, struct sampler_vcpu *vcpu)
{
	return !sites->backend.ram || !sites->system_state ||
	       paging_u32(&vcpu->guest.paging, sites->system_state + vcpu->guest.slide);
}

static unsigned duties_of(const struct sites *sites, const struct code *code, const char *name)
{
	if (code->kind != CODE_KERNEL)
		return 0;
	if (strcmp(name, "do_init_module") == 0)
		return SITE_SEES_MODULES;
	return sites->backend.ram && (strcmp(name, "copy_from_kernel_nofault") == 0 ||
				      strcmp(name, "probe_kernel_read") == 0) ?
		       SITE_SEES_READS :
		       0;
}

static uint32_t events_of(struct sites *sites, const struct code *code, const char *name,
			  bool placed)
{
	uint32_t events = 0;

	for (guint i = 0; i < sites->rules->rules->len; i++) {
		struct rule *rule = rules_at(sites->rules, i);

		if (!rule_matches(rule, code->name, name))
			continue;
		events |= 1U << rule->event;
		rule->matched = true;
		rule->placed |= placed;
	}
	return events;
}

static bool is_entry(const struct code *code, uint64_t gva)
{
	const struct orc_rule *rule =
		code->region.orc ? orc_table_find(code->region.orc, gva - code->region.orc_bias) :
				   NULL;

	return !rule ||
	       (rule->type == ORC_CALL && rule->sp_reg == ORC_REG_SP && rule->sp_offset == 8);
}

static struct site *new_site(struct sites *sites, struct code *code,
			     const struct function *function, GHashTable *patchable)
{
	struct site *site = g_new0(struct site, 1);
	uint64_t gva = function->address + code->region.bias;

	site->code = code_ref(code);
	site->function = function;
	site->gva = patchable ? patch_site_of(patchable, gva) : gva;
	if (!site->gva)
		site->obstacle = sites->ftrace_pages ?
					 "it has no ftrace site, as it is notrace or noinstr; "
					 "--accel tcg needs none" :
					 "on KVM a probe needs CONFIG_DYNAMIC_FTRACE and data "
					 "symbols; --accel tcg needs neither";
	else if (!patchable && !is_entry(code, gva))
		site->obstacle = "it is a label, not the entry of a function";
	if (code->kind == CODE_KERNEL)
		site->signature = signatures_find(sites->signatures,
						  symtab_function_name(code->symtab, function));
	g_ptr_array_add(sites->all, site);
	return site;
}

/* Symbols are in order, so all the names of one function come together. */
static void scan(struct sites *sites, struct code *code, GHashTable *patchable)
{
	const struct symtab *symtab = code->symtab;
	guint first = sites->all->len;
	struct site *site = NULL;

	g_hash_table_add(sites->scanned, code_ref(code));
	rules_note_code(sites->rules, code->name, symtab);
	for (guint i = 0; i < symtab->symbols->len && !sites_are_full(sites); i++) {
		const struct symbol *symbol = symtab_symbol(symtab, i);
		const char *name = symtab_name(symtab, symbol);
		uint32_t events = symbol_is_text(symbol) ? events_of(sites, code, name, false) : 0;
		unsigned duties = duties_of(sites, code, name);
		const struct function *function =
			events || duties ? symtab_function_at(symtab, symbol->address) : NULL;

		if (!function || function->address != symbol->address)
			continue;
		if (!site || site->function != function)
			site = new_site(sites, code, function, patchable);
		site->events |= events;
		site->duties |= duties;
		events_of(sites, code, name, !site->obstacle);
	}
	for (; first < sites->all->len; first++) {
		site = sites->all->pdata[first];
		if (!site->obstacle)
			sites->table[slot_of(sites, site->gva)] = site;
	}
}

static void scan_new_code(struct sites *sites, struct sampler_vcpu *vcpu)
{
	g_autoptr(GArray) addresses = code_list_modules(&vcpu->guest);
	uint64_t kernel_gva = vcpu->guest.kernel->stext + vcpu->guest.slide;
	g_autoptr(GHashTable) patchable = NULL;

	g_array_prepend_val(addresses, kernel_gva);
	for (guint i = 0; i < addresses->len; i++) {
		const struct unwind_region *region;
		struct code *code = (struct code *)codemap_find(
			&vcpu->view, g_array_index(addresses, uint64_t, i), &region);

		if (!code || g_hash_table_contains(sites->scanned, code))
			continue;
		if (sites->backend.ram && !patchable)
			patchable = patch_list_sites(
				&vcpu->guest,
				sites->ftrace_pages ? sites->ftrace_pages + vcpu->guest.slide : 0);
		scan(sites, code, patchable);
	}
}

/* A module that comes back to its old address looks loaded throughout, so only the bytes tell. */
static void patch_site(struct sites *sites, struct site *site, struct guest *guest)
{
	enum patch_state state = patch_state(guest, site->gva);
	const uint8_t *nop;

	if (state == PATCH_OURS)
		return;
	site->placed = false;
	if (state == PATCH_NO_TEXT)
		return;
	nop = sites->guarded ? patch_apply(guest, sites->backend.ram, site->gva) : NULL;
	site->placed = nop;
	if (nop)
		site->nop = nop;
	else if (!sites->guarded || state == PATCH_CALL)
		site->obstacle = TAKEN_OVER;
	/* Otherwise it is text that is being freed. */
	else if (!site->nop)
		site->obstacle = "its ftrace site holds no known NOP; --accel tcg needs none";
}

static void place_site(struct sites *sites, struct site *site, struct guest *guest)
{
	const struct site_backend *backend = &sites->backend;

	if (site->obstacle || !code_is_loaded(site->code, guest))
		return;
	if (backend->ram) {
		patch_site(sites, site, guest);
	} else if (!site->placed) {
		backend->watch(backend->context, site->gva);
		site->placed = true;
	}
	/* Another module may have had the address meanwhile. */
	if (site->placed)
		sites->table[slot_of(sites, site->gva)] = site;
}

static bool is_patched(const struct site *site, struct guest *guest)
{
	return site->placed && code_is_loaded(site->code, guest) &&
	       patch_state(guest, site->gva) == PATCH_OURS;
}

static void remove_site(struct sites *sites, struct site *site, struct guest *guest)
{
	if (is_patched(site, guest))
		patch_revert(guest, sites->backend.ram, site->gva, site->nop);
	site->placed = false;
}

void sites_place(struct sites *sites, struct sampler_vcpu *vcpu)
{
	const struct site_backend *backend = &sites->backend;
	LOCKED(&sites->lock);

	scan_new_code(sites, vcpu);
	if (backend->ram)
		backend->pause(backend->context);
	for (guint i = 0; i < sites->all->len; i++)
		place_site(sites, sites->all->pdata[i], &vcpu->guest);
	if (backend->ram)
		backend->resume(backend->context);
	else
		backend->switch_on(backend->context, true);
}

void sites_remove(struct sites *sites, struct sampler_vcpu *vcpu)
{
	const struct site_backend *backend = &sites->backend;
	LOCKED(&sites->lock);

	if (!backend->ram)
		return backend->switch_on(backend->context, false);
	backend->pause(backend->context);
	for (guint i = 0; i < sites->all->len; i++)
		remove_site(sites, sites->all->pdata[i], &vcpu->guest);
	backend->resume(backend->context);
}

/* ftrace would take our bytes for a fault of its own, warn, and switch itself off. */
void sites_surrender(struct sites *sites, struct sampler_vcpu *vcpu, uint64_t gva)
{
	const struct site *read = sites_find(sites, gva);
	LOCKED(&sites->lock);

	if (!read || !is_patched(read, &vcpu->guest))
		return;
	/* Without this site, the next read would go unseen. */
	if (read->duties & SITE_SEES_READS)
		sites->guarded = false;
	sites->backend.pause(sites->backend.context);
	for (guint i = 0; i < sites->all->len; i++) {
		struct site *site = sites->all->pdata[i];

		if (site->placed && (site == read || !sites->guarded)) {
			remove_site(sites, site, &vcpu->guest);
			site->obstacle = TAKEN_OVER;
		}
	}
	sites->backend.resume(sites->backend.context);
}
