#include "host/target/tcg_timer/tcg_timer.h"

#include "host/qemu/monitor.h"
#include "host/qemu/plugin_server.h"
#include "x86/insn.h"
#include "x86/rewind.h"

struct tcg_timer {
	struct plugin_server server;
	enum target_mode modes[TCG_MAX_VCPUS]; /* as of each vCPU's last stop */
};

static void serve_tick(struct tcg_timer *timer, unsigned vcpu, struct tcg_stop *stop)
{
	const struct dispatch *dispatch = &timer->server.dispatch;
	bool halted = stop->reason == TCG_STOP_HALTED,
	     paged = halted ? stop->halt_paged : stop->paged;
	struct vcpu_stop seen = { vcpu, halted ? stop->halt_regs : stop->regs, .halted = halted };
	struct paging paging;

	/* The firmware runs the other CPUs for a moment, long before Linux starts them. */
	seen.started = !vcpu || paged;
	seen.in_probe = stop->reason == TCG_STOP_AFTER_SITE;
	seen.another_waits = stop->another_waits;
	if (paged && stop->reason == TCG_STOP_AFTER_BLOCK) {
		paging_enter(&paging, sampler_ram(dispatch->sampler), &seen.regs);
		rewind_interrupt(&paging, &seen.regs);
		seen.halted = insn_ends_idle(&paging, &seen.regs);
		rewind_insn(&paging, stop->last_gva, stop->last_size, &seen.regs);
	}
	stop->order = dispatch_serve(dispatch, &timer->modes[vcpu], &seen, stop->tick);
}

static void serve(struct plugin_server *server, unsigned vcpu, struct tcg_stop *stop)
{
	if (stop->reason == TCG_STOP_AT_SITE || stop->reason == TCG_STOP_RETURN)
		plugin_server_serve_site(server, vcpu, stop->waited_at_sites_ns);
	else
		serve_tick((struct tcg_timer *)server, vcpu, stop);
}

static struct target *create(const struct target_config *config, GError **error)
{
	struct tcg_timer *timer = g_new0(struct tcg_timer, 1);
	struct plugin_server *server = &timer->server;

	if (!plugin_server_init(server, &target_tcg_timer, config, error))
		return emulator_abandon(&server->emulator);
	server->shared->mode = TCG_MODE_TIMER;
	server->shared->period_ns = config->events->timer_period_ns;
	return plugin_server_launch(server, config, serve, error);
}

/* A vCPU that has not run yet has no thread on record, and stops at its first block anyway. */
static bool kick_all(void *context)
{
	const struct plugin_server *server = context;
	const struct tcg_shared *shared = server->shared;
	bool running = false;

	for (unsigned i = 0; i < server->thread_count; i++)
		running |= tgkill(shared->pid, shared->stops[i].tid, TCG_KICK_SIGNAL) == 0;
	return running;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	struct plugin_server *server = (struct plugin_server *)target;

	emulator_set_mode(target, mode);
	dispatch_set_mode(&server->dispatch, mode, kick_all, server);
}

static enum target_end stop(struct target *target, GError **error)
{
	struct plugin_server *server = (struct plugin_server *)target;
	enum target_end end = plugin_server_end(server, error);

	plugin_server_join(server);
	return end;
}

const struct target_ops target_tcg_timer = {
	.create = create,
	.set_mode = set_mode,
	.start = plugin_server_start,
	.check = monitor_check,
	.stop = stop,
	.destroy = plugin_server_destroy,
	.is_halted = monitor_finds_halted,
};
