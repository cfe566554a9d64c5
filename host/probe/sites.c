#include "host/probe/sites.h"

#include "host/probe/instructions.h"

static void free_site(void *pointer)
{
	struct site *site = pointer;

	code_unref(site->code);
	g_free(site->signature);
	g_free(site->own);
	g_free(site);
}

struct sites *sites_new(struct rules *rules, const struct sampler_config *config)
{
	struct sites *sites = g_new0(struct sites, 1);

	sites->rules = rules;
	sites->times_calls = rules_events_with(rules, TRAIT_RETURNS);
	sites->has_graph = rules_events_with(rules, TRAIT_GRAPH);
	sites->has_ftrace = sites->has_graph && symtab_find(rules->kernel->symtab, "__fentry__");
	sites->signatures = signatures_new(rules->kernel, &rules->search);
	sites->filter = config->filter;
	sites->all = g_ptr_array_new_with_free_func(free_site);
	sites->scanned = g_hash_table_new_full(NULL, NULL, (GDestroyNotify)code_unref, NULL);
	sites->gates = g_new0(bool, config->vcpus);
	return sites;
}

void sites_free(struct sites *sites)
{
	signatures_free(sites->signatures);
	g_ptr_array_unref(sites->all);
	g_hash_table_unref(sites->scanned);
	g_free(sites->gates);
	g_free(sites);
}

guint sites_room(const struct sites *sites)
{
	return SITE_SLOTS / 2 - MIN(sites->all->len, SITE_SLOTS / 2);
}

static size_t slot_of(const struct sites *sites, enum site_kind kind, uint64_t gva)
{
	size_t slot = site_slot(gva);

	for (const struct site *site;
	     (site = sites->table[slot]) &&
	     (site->gva != gva || (site->kind == SITE_INSTRUCTION) != (kind == SITE_INSTRUCTION));)
		slot = (slot + 1) % SITE_SLOTS;
	return slot;
}

static void publish(struct sites *sites, struct site *site)
{
	sites->table[slot_of(sites, site->kind, site->gva)] = site;
}

struct site *sites_find(const struct sites *sites, uint64_t gva)
{
	return sites->table[slot_of(sites, SITE_ENTRY, gva)];
}

struct site *sites_find_instruction(const struct sites *sites, uint64_t gva)
{
	return sites->table[slot_of(sites, SITE_INSTRUCTION, gva)];
}

static unsigned duties_of(const struct sites *sites, const struct code *code, const char *name)
{
	if (code->kind != CODE_KERNEL)
		return 0;
	if (strcmp(name, "do_init_module") == 0)
		return SITE_SEES_MODULES;
	if (sites->times_calls &&
	    rule_matches(&(struct rule){ .glob = (char *)"finish_task_switch" }, code->name, name))
		return SITE_SEES_SWITCHES;
	return sites->ops->guards && g_strv_contains(sites->ops->guards, name) ? SITE_GUARDS : 0;
}

static bool is_in_graph(const struct sites *sites, const struct code *code,
			const struct symbol *symbol, struct guest_memory *memory)
{
	const char *name = symtab_name(code->symtab, symbol);

	return sites->has_graph && symbol_is_text(symbol) && !strstr(name, ".cold") &&
	       !strstr(name, "_thunk") &&
	       (!sites->has_ftrace ||
		instructions_are_traceable(memory, symbol->address + code->region.bias));
}

static bool is_meant(const struct rule *rule, const struct code *code, const struct symbol *symbol)
{
	return (!rule->link_address || rule->link_address == symbol->address) &&
	       rule_matches(rule, code->name, symtab_name(code->symtab, symbol));
}

static void note_match(struct rule *rule, const struct site *site)
{
	rule->matched = true;
	rule->placed |= site && !site->unsupported && (site->events >> rule->event & 1);
	rule->unsupported = site && !rule->unsupported ? site->unsupported : rule->unsupported;
}

struct match {
	uint32_t events, awaiting_events;
};

/* The events of a function's entry, whose rules it marks. @site is NULL until it is made. */
static struct match match_rules(struct sites *sites, const struct code *code,
				const struct symbol *symbol, const struct site *site)
{
	struct match match = { 0 };

	for (guint i = 0; symbol_is_text(symbol) && i < sites->rules->rules->len; i++) {
		struct rule *rule = rules_at(sites->rules, i);

		if (rule->offset || !is_meant(rule, code, symbol))
			continue;
		match.events |= 1U << rule->event;
		match.awaiting_events |= (uint32_t)rule->awaits_returns << rule->event;
		note_match(rule, site);
	}
	return match;
}

const char *site_locate_anywhere(void *context, struct site *site, struct guest_memory *memory)
{
	const struct unwind_region *region = &site->code->region;
	const struct orc_rule *rule =
		region->orc ? orc_table_find(region->orc, site->gva - region->orc_bias) : NULL;

	if (!rule || site->kind == SITE_INSTRUCTION ||
	    (rule->type == ORC_CALL && rule->sp_reg == ORC_REG_SP && rule->sp_offset == 8))
		return NULL;
	return "it is a label, not the entry of a function";
}

static struct site *add_site(struct sites *sites, enum site_kind kind, struct code *code,
			     const struct function *function, uint64_t gva)
{
	struct site *site = g_new0(struct site, 1);

	site->kind = kind;
	site->code = code_ref(code);
	site->function = function;
	site->gva = gva;
	g_ptr_array_add(sites->all, site);
	return site;
}

struct site *sites_share(struct sites *sites, enum site_kind kind, struct code *code,
			 const struct function *function, uint64_t gva)
{
	struct site *site = sites->table[slot_of(sites, kind, gva)];

	if (!site || site->code != code || site->kind != kind)
		publish(sites, site = add_site(sites, kind, code, function, gva));
	return site;
}

static void add_instruction(struct sites *sites, struct rule *rule, struct code *code,
			    const struct function *function, struct guest_memory *memory)
{
	const char *unsupported = instructions_check_offset(memory, code, function, rule->offset);
	struct site *site = (unsupported ? add_site : sites_share)(
		sites, SITE_INSTRUCTION, code, function,
		function->address + code->region.bias + rule->offset);

	site->events |= 1U << rule->event;
	site->unsupported = unsupported ?: sites->ops->locate(sites->context, site, memory);
	note_match(rule, site);
}

static void scan_instructions(struct sites *sites, struct rule *rule, struct code *code,
			      struct guest_memory *memory)
{
	for (guint i = 0; i < code->symtab->symbols->len && sites_room(sites); i++) {
		const struct symbol *symbol = symtab_symbol(code->symtab, i);
		const struct function *function =
			symbol_is_text(symbol) && is_meant(rule, code, symbol) ?
				symtab_function_at(code->symtab, symbol->address) :
				NULL;

		if (function && function->address == symbol->address)
			add_instruction(sites, rule, code, function, memory);
	}
}

struct site *sites_refuse(struct sites *sites, const struct site *site, uint32_t events,
			  const char *unsupported)
{
	struct site *refused = add_site(sites, SITE_RETURN, site->code, site->function, site->gva);

	refused->events = events;
	refused->unsupported = unsupported;
	return refused;
}

/* If they cannot be seen, the entry stays probed for its other events and duties. */
static void add_returns(struct sites *sites, struct site *site, const struct symbol *symbol,
			struct sampler_vcpu *vcpu)
{
	uint32_t events = site->events & site->awaiting_events;
	const char *unsupported;

	if (!events || site->unsupported || !sites->ops->see_returns ||
	    !(unsupported = sites->ops->see_returns(sites->context, site->gva, vcpu)))
		return;
	site->events &= ~events;
	match_rules(sites, site->code, symbol, sites_refuse(sites, site, events, unsupported));
}

static void add_signature(struct sites *sites, struct site *site, struct guest_memory *memory)
{
	struct signature *signature = site->signature =
		signatures_find(sites->signatures, site->code, site_name(site), memory);

	for (unsigned i = 0; i <= signature->count; i++) {
		struct argument *argument =
			i < signature->count ? &signature->arguments[i] : &signature->result;

		argument->string =
			filter_string_use(sites->filter, argument->name, argument->string);
	}
}

/* Symbols are in order, so all the names of one function come together. */
static void scan(struct sites *sites, struct code *code, struct sampler_vcpu *vcpu)
{
	const struct symtab *symtab = code->symtab;
	struct guest_memory *memory = &vcpu->memory;
	guint first = sites->all->len;
	struct site *site = NULL;

	g_hash_table_add(sites->scanned, code_ref(code));
	for (guint i = 0; i < symtab->symbols->len && sites_room(sites); i++) {
		const struct symbol *symbol = symtab_symbol(symtab, i);
		const char *name = symtab_name(symtab, symbol);
		struct match match = match_rules(sites, code, symbol, NULL);
		unsigned duties = duties_of(sites, code, name) |
				  (is_in_graph(sites, code, symbol, memory) ? SITE_IN_GRAPH : 0);
		const struct function *function =
			match.events || duties ? symtab_function_at(symtab, symbol->address) : NULL;

		if (!function || function->address != symbol->address)
			continue;
		if (!site || site->function != function) {
			site = add_site(sites, SITE_ENTRY, code, function,
					function->address + code->region.bias);
			site->unsupported = sites->ops->locate(sites->context, site, memory);
		}
		site->events |= match.events;
		site->awaiting_events |= match.awaiting_events;
		site->duties |= duties;
		if ((match.events & sites->rules->typed_events) && !site->signature)
			add_signature(sites, site, memory);
		add_returns(sites, site, symbol, vcpu);
		match_rules(sites, code, symbol, site);
	}
	for (; first < sites->all->len; first++) {
		site = sites->all->pdata[first];
		if (!site->unsupported)
			publish(sites, site);
	}
	for (guint i = 0; i < sites->rules->rules->len; i++) {
		struct rule *rule = rules_at(sites->rules, i);

		if (!rule->module_symbols && rule->module &&
		    g_pattern_match_simple(rule->module, code->name))
			rule->module_symbols = symtab;
		if (rule->offset)
			scan_instructions(sites, rule, code, memory);
	}
}

static void scan_new_code(struct sites *sites, struct sampler_vcpu *vcpu)
{
	g_autoptr(GArray) addresses = code_list_modules(&vcpu->memory);
	uint64_t kernel_gva = vcpu->memory.kernel->stext + vcpu->memory.slide;

	g_array_prepend_val(addresses, kernel_gva);
	for (guint i = 0; i < addresses->len; i++) {
		const struct unwind_region *region;
		struct code *code = (struct code *)codemap_find(
			&vcpu->view, g_array_index(addresses, uint64_t, i), &region);

		if (code && !g_hash_table_contains(sites->scanned, code))
			scan(sites, code, vcpu);
	}
}

void sites_place(struct sites *sites, struct site *site, struct guest_memory *memory)
{
	if (site->unsupported || !code_is_loaded(site->code, memory))
		return;
	sites->ops->place(sites->context, site, memory);
	/* Another module may have had the address meanwhile. */
	if (site->placed)
		publish(sites, site);
}

void sites_switch(struct sites *sites, struct sampler_vcpu *vcpu, bool on)
{
	LOCKED(&sites->lock);
	const struct site_ops *ops = sites->ops;

	if (on)
		scan_new_code(sites, vcpu);
	if (ops->begin)
		ops->begin(sites->context);
	for (guint i = 0; i < sites->all->len; i++) {
		if (on)
			sites_place(sites, sites->all->pdata[i], &vcpu->memory);
		else if (ops->remove)
			ops->remove(sites->context, sites->all->pdata[i], &vcpu->memory);
	}
	ops->end(sites->context, on);
}

void sites_open_gate(struct sites *sites, struct sampler_vcpu *vcpu, bool open)
{
	if (sites->gates[vcpu->index] != open) {
		LOCKED(&sites->lock);

		sites->gates[vcpu->index] = open;
		sites->ops->open_gate(sites->context, vcpu, open);
	}
}

void sites_await(const struct sites *sites, uint64_t gva, uint64_t sp_gva, int change)
{
	if (sites->ops->await)
		sites->ops->await(sites->context, gva, sp_gva, change);
}
