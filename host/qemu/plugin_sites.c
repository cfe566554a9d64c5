#include "host/qemu/plugin_sites.h"

#include "host/probe/probes.h"

static void watch(void *context, struct site *site, struct guest_memory *memory)
{
	struct tcg_shared *shared = context;
	_Atomic uint64_t *slot = tcg_site_find(shared, site->gva);
	uint8_t kind = site->kind == SITE_INSTRUCTION		      ? TCG_SITE_INSIDE :
		       !site->events && site->duties == SITE_IN_GRAPH ? TCG_SITE_GATED :
									TCG_SITE_PLAIN;
	bool changed = atomic_exchange(&shared->site_kinds[slot - shared->sites], kind) != kind;

	if (atomic_exchange(slot, site->gva) != site->gva || changed)
		shared->stale_code = true;
	site->placed = true;
}

static void switch_on(void *shared, bool on)
{
	((struct tcg_shared *)shared)->probing = on;
}

static void await(void *shared, uint64_t gva, uint64_t sp_gva, int change)
{
	*tcg_awaited(shared, gva, sp_gva) += (uint32_t)change;
}

static void open_gate(void *shared, struct sampler_vcpu *vcpu, bool open)
{
	((struct tcg_shared *)shared)->stops[vcpu->index].gate_open = open;
}

static const struct site_ops plugin_sites = { .locate = site_locate_anywhere,
					      .place = watch,
					      .end = switch_on,
					      .await = await,
					      .open_gate = open_gate };

void plugin_sites_init(struct probes *probes, struct tcg_shared *shared)
{
	shared->uses[TCG_SITES] = true;
	shared->uses[TCG_RETURNS] = probes_see_returns(probes);
	probes_sites(probes)->ops = &plugin_sites;
	probes_sites(probes)->context = shared;
}

void plugin_sites_serve(const struct dispatch *dispatch, unsigned vcpu, const struct tcg_stop *stop,
			uint64_t waited_ns)
{
	const struct guest_clock *clock = sampler_config(dispatch->sampler)->clock;
	const struct hit_time time = { guest_clock_at(clock, stop->site_ns), waited_ns };
	const struct sites *sites = probes_sites(dispatch->probes);
	const struct vcpu_stop seen = { vcpu, .regs = stop->regs };
	const struct site *site;

	if (!stop->paged || stop->regs.user || !gva_is_kernel(stop->regs.gpr[GPR_SP]))
		sampler_count_loss(sampler_vcpu(dispatch->sampler, vcpu), LOSS_PROBE,
				   stop->reason == TCG_STOP_AT_SITE);
	else if (stop->reason == TCG_STOP_RETURN)
		probes_return(dispatch->probes, sampler_enter(dispatch->sampler, &seen), time);
	else if ((site = sites_find(sites, stop->last_gva) ?:
				 sites_find_instruction(sites, stop->last_gva)))
		probes_hit(dispatch->probes, sampler_enter(dispatch->sampler, &seen), site, time);
}
