#include "host/qemu/plugin_server.h"

#include "host/probe/probes.h"
#include "host/qemu/command.h"
#include "host/qemu/trial.h"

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

/* The plugin stops a vCPU at each site, so no guest code is patched. */
static const struct site_ops plugin_sites = { .locate = site_locate_anywhere,
					      .place = watch,
					      .end = switch_on,
					      .await = await,
					      .open_gate = open_gate };

void plugin_server_serve_site(const struct plugin_server *server, unsigned vcpu, uint64_t waited_ns)
{
	const struct dispatch *dispatch = &server->dispatch;
	const struct tcg_stop *stop = &server->shared->stops[vcpu];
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

bool plugin_server_init(struct plugin_server *server, const struct target_ops *ops,
			const struct target_config *config, GError **error)
{
	struct emulator *qemu = &server->emulator;

	if (!emulator_init(qemu, ops, config, error) ||
	    !ram_create(&server->shared_memory,
			align_up(sizeof(struct tcg_shared), GUEST_PAGE_SIZE), true, error))
		return false;
	server->shared = (struct tcg_shared *)server->shared_memory.host;
	server->shared->found = qemu_trial(NULL)->found;
	server->shared->vcpu_count = config->machine->cpus;
	qemu_command_add_plugin(&qemu->child, server->shared_memory.fd, qemu->ram.fd,
				qemu_trial(NULL)->plugin_version);
	if (config->probes) {
		server->shared->uses[TCG_SITES] = true;
		server->shared->uses[TCG_RETURNS] = probes_see_returns(config->probes);
		probes_sites(config->probes)->ops = &plugin_sites;
		probes_sites(config->probes)->context = server->shared;
	}
	return true;
}

static bool await_first_stop(struct plugin_server *server)
{
	while (tcg_turn_await(&server->shared->channels->turn, TCG_TURN_GUEST) != TCG_TURN_HOST)
		if (emulator_has_ended(&server->emulator))
			return false;
	return true;
}

struct target *plugin_server_launch(struct plugin_server *server,
				    const struct target_config *config, plugin_serve *serve,
				    GError **error)
{
	struct emulator *qemu = &server->emulator;

	if (!emulator_launch(qemu, config, error))
		return emulator_abandon(qemu);
	server->shared->console_fd = qemu->console_fd;
	if (!gdb_continue(qemu->gdb) || !await_first_stop(server)) {
		emulator_fail(qemu, "ended before its first instruction", error);
		return emulator_abandon(qemu);
	}
	server->serve = serve;
	dispatch_init(&server->dispatch, config, config->vcpus->tids[0]);
	return &qemu->target;
}

static void *serve_stops(void *argument)
{
	struct plugin_server *server = argument;
	struct tcg_channel *channel = &server->shared->channels[server->next_channel++];
	enum tcg_turn turn;

	while ((turn = tcg_turn_await(&channel->turn, TCG_TURN_GUEST)) != TCG_TURN_END) {
		unsigned vcpu = channel->vcpu % server->emulator.machine->cpus;

		if (turn != TCG_TURN_HOST)
			continue;
		server->serve(server, vcpu, &server->shared->stops[vcpu]);
		tcg_turn_pass(&channel->turn, TCG_TURN_GUEST);
	}
	return NULL;
}

void plugin_server_start(struct target *target)
{
	struct plugin_server *server = (struct plugin_server *)target;

	while (server->thread_count <
	       MIN(tcg_channel_count(server->shared), server->emulator.machine->cpus))
		server->threads[server->thread_count++] =
			g_thread_new("sampler", serve_stops, server);
}

enum target_end plugin_server_end(struct plugin_server *server, GError **error)
{
	bool had_ended = emulator_has_ended(&server->emulator);

	/* QEMU cannot exit while the plugin keeps a vCPU stopped. */
	for (unsigned i = 0; server->shared && i < server->emulator.machine->cpus; i++)
		tcg_turn_pass(&server->shared->channels[i].turn, TCG_TURN_END);
	return emulator_end(&server->emulator, had_ended, error);
}

void plugin_server_join(struct plugin_server *server)
{
	for (unsigned i = 0; i < server->thread_count; i++)
		g_thread_join(server->threads[i]);
	for (unsigned i = 0; server->dispatch.probes && i < plugin_server_vcpus(server); i++)
		probes_add_cost(server->dispatch.probes, i,
				server->shared->stops[i].waited_at_sites_ns);
	server->thread_count = 0;
}

void plugin_server_destroy(struct target *target)
{
	target->ops->stop(target, NULL);
	ram_destroy(&((struct plugin_server *)target)->shared_memory);
	emulator_destroy(target);
}
