#include "host/target/kvm/returns.h"

const char *returns_add(void *context, uint64_t gva, struct sampler_vcpu *vcpu)
{
	g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct return_site));
	struct patcher *patcher = context;
	const char *unsupported;

	unsupported = return_sites_find(&patcher->return_sites, vcpu, gva, found);
	if (!unsupported && found->len > sites_room(patcher->sites))
		unsupported = "there is no room for its returns";
	for (guint i = 0; !unsupported && i < found->len; i++) {
		const struct return_site *next = &g_array_index(found, struct return_site, i);
		struct site *site = sites_share(patcher->sites, SITE_RETURN, next->code,
						next->function, next->gva);

		site->own = site->own ?: g_memdup2(next, sizeof(*next));
	}
	return unsupported;
}

void returns_open_gate(void *context, struct sampler_vcpu *vcpu, bool open)
{
	struct patcher *patcher = context;
	GHashTableIter disarmed;
	void *site;

	patcher->open_gates = open ? patcher->open_gates + 1 : patcher->open_gates - 1;
	if (!open || !g_hash_table_size(patcher->disarmed))
		return;
	vm_pause(patcher->vm);
	for (g_hash_table_iter_init(&disarmed, patcher->disarmed);
	     g_hash_table_iter_next(&disarmed, &site, NULL); g_hash_table_iter_remove(&disarmed))
		sites_place(patcher->sites, site, &vcpu->memory);
	vm_resume(patcher->vm);
}

/* Patches the return sites of the function at @gva. If it cannot, the note names @blamed. */
static bool place_returns(struct patcher *patcher, struct sampler_vcpu *vcpu, uint64_t gva,
			  const struct site *blamed, uint32_t events)
{
	const GPtrArray *all = patcher->sites->all;
	guint next = all->len;
	const char *unsupported = returns_add(patcher, gva, vcpu);

	if (unsupported && sites_room(patcher->sites)) {
		sites_refuse(patcher->sites, blamed, events, unsupported);
	} else if (next < all->len) {
		vm_pause(patcher->vm);
		while (next < all->len)
			sites_place(patcher->sites, all->pdata[next++], &vcpu->memory);
		vm_resume(patcher->vm);
	}
	return !unsupported;
}

static bool is_only_for_graph(const struct patcher *patcher, const struct site *site)
{
	return site->kind == SITE_RETURN ? patcher->awaiting_events == patcher->graph_events :
					   !site->events && !(site->duties & ~SITE_IN_GRAPH);
}

static void serve_graph(struct patcher *patcher, struct sampler_vcpu *vcpu, struct site *site)
{
	LOCKED(&patcher->sites->lock);

	if (patcher->on && !patcher->open_gates && is_only_for_graph(patcher, site)) {
		vm_pause(patcher->vm);
		patch_ops.remove(patcher, site, &vcpu->memory);
		vm_resume(patcher->vm);
		g_hash_table_add(patcher->disarmed, site);
	} else if (patcher->on && (site->duties & SITE_IN_GRAPH) &&
		   g_hash_table_add(patcher->searched, site) &&
		   !place_returns(patcher, vcpu, site->gva, site, patcher->graph_events)) {
		site->duties &= ~SITE_IN_GRAPH;
	}
}

/* A call that leaves by a jump ends at a return of the function that it has jumped to. */
static void follow_jump(struct patcher *patcher, struct sampler_vcpu *vcpu, const struct site *jump)
{
	LOCKED(&patcher->sites->lock);

	if (patcher->on && sites_room(patcher->sites) &&
	    g_hash_table_add(patcher->followed, GSIZE_TO_POINTER(vcpu->regs->ip)))
		place_returns(patcher, vcpu, vcpu->regs->ip, jump,
			      rules_events_with(patcher->sites->rules, TRAIT_RETURNS));
}

void returns_see_hit(struct patcher *patcher, struct sampler_vcpu *vcpu, struct site *site)
{
	bool is_return = site->kind == SITE_RETURN;

	if (!vcpu->has_kernel)
		return;
	if (patcher->graph_events && (is_return || code_is_loaded(site->code, &vcpu->memory)))
		serve_graph(patcher, vcpu, site);
	if (is_return && ((const struct return_site *)site->own)->is_jump && site->placed)
		follow_jump(patcher, vcpu, site);
}
