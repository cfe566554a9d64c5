#include "host/target/tcg_trigger.h"

#include <poll.h>

#include "host/probe/probes.h"
#include "host/target/steering.h"
#include "x86/insn.h"

struct server {
	struct tcg_triggers *triggers;
	unsigned vcpu;
	GThread *thread;
	enum target_mode mode;
};

struct tcg_triggers {
	struct steering steering;
	struct tcg_shared *shared;
	bool started;
	unsigned vcpu_count;
	struct server servers[];
};

bool tcg_triggers_can_work(const struct tcg_shared *shared, int end_fd)
{
	const struct tcg_hold *first = &shared->holds[0];

	while (tcg_turn_of(first->turn) != TCG_TURN_HOST) {
		if (poll(&(struct pollfd){ end_fd, POLLIN, 0 }, 1, 1) > 0)
			return false;
	}
	return tcg_state_is_reset(first->state);
}

static void serve_site(const struct server *server, const struct tcg_hold *hold)
{
	const struct steering *steering = &server->triggers->steering;
	struct regs regs;

	if (steering->probes && tcg_state_registers(hold->state, hold->gva, &regs) && !regs.user &&
	    gva_is_kernel(regs.gpr[GPR_SP]))
		probes_hit(steering->probes, server->vcpu, &regs);
	else
		sampler_count_loss(steering->sampler, server->vcpu, LOSS_PROBE, 1);
}

static enum ticker_order serve_kick(struct server *server, const struct tcg_hold *hold)
{
	const struct steering *steering = &server->triggers->steering;
	struct stop stop = { .vcpu = server->vcpu,
			     .halted = hold->reason == TCG_HOLD_HALTED,
			     .in_probe = hold->reason == TCG_HOLD_AFTER_SITE };
	bool paged = tcg_state_registers(hold->state, hold->gva, &stop.regs);
	struct paging paging;

	/* The firmware runs the other CPUs for a moment, long before Linux starts them. */
	stop.started = !stop.vcpu || paged;
	if (paged && hold->reason == TCG_HOLD_AFTER_BLOCK) {
		paging_enter(&paging, &steering->sampler->ram, &stop.regs);
		insn_rewind(&paging, hold->last_gva, hold->last_size, &stop.regs);
	}
	return steering_serve(steering, &server->mode, &stop, hold->tick);
}

static void *serve(void *argument)
{
	struct server *server = argument;
	struct tcg_hold *hold = &server->triggers->shared->holds[server->vcpu];

	while (tcg_turn_await(&hold->turn, TCG_TURN_GUEST) == TCG_TURN_HOST) {
		if (hold->reason == TCG_HOLD_AT_SITE)
			serve_site(server, hold);
		else
			hold->order = serve_kick(server, hold);
		tcg_turn_pass(&hold->turn, TCG_TURN_GUEST);
	}
	return NULL;
}

static void watch(void *context, uint64_t gva)
{
	struct tcg_shared *shared = context;
	_Atomic uint64_t *slot = tcg_site_find(shared, gva);

	if (atomic_exchange(slot, gva) != gva)
		shared->stale_code = true;
}

static void switch_on(void *shared, bool on)
{
	((struct tcg_shared *)shared)->probing = on;
}

struct tcg_triggers *tcg_triggers_new(const struct target_config *config, struct tcg_shared *shared)
{
	unsigned count = config->machine->cpus;
	struct tcg_triggers *triggers =
		g_malloc0(sizeof(*triggers) + count * sizeof(struct server));

	steering_init(&triggers->steering, config, shared->holds[0].tid);
	triggers->shared = shared;
	triggers->vcpu_count = count;
	if (config->probes)
		probes_set_backend(config->probes, &(struct site_backend){ .watch = watch,
									   .switch_on = switch_on,
									   .context = shared });
	return triggers;
}

void tcg_triggers_start(struct tcg_triggers *triggers)
{
	triggers->started = true;
	for (unsigned i = 0; i < triggers->vcpu_count; i++) {
		struct server *server = &triggers->servers[i];

		*server = (struct server){ .triggers = triggers, .vcpu = i };
		server->thread = g_thread_new("sampler", serve, server);
	}
}

/* A vCPU that has not run yet has no thread on record, and stops at its first block anyway. */
static bool kick_all(void *context)
{
	const struct tcg_triggers *triggers = context;
	const struct tcg_shared *shared = triggers->shared;
	bool running = false;

	for (unsigned i = 0; triggers->started && i < triggers->vcpu_count; i++)
		running |= tgkill(shared->pid, shared->holds[i].tid, TCG_KICK_SIGNAL) == 0;
	return running;
}

void tcg_triggers_set_mode(struct tcg_triggers *triggers, enum target_mode mode)
{
	steering_set_mode(&triggers->steering, mode, kick_all, triggers);
}

void tcg_triggers_let_go(struct tcg_shared *shared, unsigned vcpus)
{
	for (unsigned i = 0; i < vcpus; i++)
		tcg_turn_pass(&shared->holds[i].turn, TCG_TURN_END);
}

void tcg_triggers_free(struct tcg_triggers *triggers)
{
	if (!triggers)
		return;
	tcg_triggers_let_go(triggers->shared, triggers->vcpu_count);
	for (unsigned i = 0; triggers->started && i < triggers->vcpu_count; i++) {
		g_thread_join(triggers->servers[i].thread);
		if (triggers->steering.probes)
			probes_add_cost(triggers->steering.probes, i,
					triggers->shared->holds[i].waited_at_sites_ns);
	}
	g_free(triggers);
}
