#include "host/qemu/plugin_server.h"

#include "host/probe/probes.h"
#include "host/qemu/command.h"
#include "host/qemu/plugin_sites.h"
#include "host/qemu/trial.h"

bool plugin_server_init(struct plugin_server *server, const struct target_ops *ops,
			const struct target_config *config, GError **error)
{
	struct emulator *qemu = &server->emulator;

	if (!emulator_init(qemu, ops, config, error) ||
	    !ram_create(&server->shared_memory,
			align_up(sizeof(struct tcg_shared), GUEST_PAGE_SIZE), true, error))
		return false;
	server->shared = (struct tcg_shared *)server->shared_memory.host;
	server->shared->vcpu_count = config->machine->cpus;
	qemu_command_add_plugin(&qemu->child, server->shared_memory.fd, qemu->ram.fd,
				qemu_trial(NULL)->plugin_version);
	if (config->probes)
		plugin_sites_init(config->probes, server->shared);
	return true;
}

static bool await_first_stop(struct plugin_server *server)
{
	while (tcg_turn_await(&server->shared->stops[0].turn, TCG_TURN_GUEST) != TCG_TURN_HOST)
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
	struct vcpu_thread *thread = argument;
	struct plugin_server *server = thread->server;
	unsigned vcpu = (unsigned)(thread - server->threads);
	struct tcg_stop *stop = &server->shared->stops[vcpu];
	enum tcg_turn turn;

	while ((turn = tcg_turn_await(&stop->turn, TCG_TURN_GUEST)) != TCG_TURN_END) {
		if (turn != TCG_TURN_HOST)
			continue;
		server->serve(server, vcpu, stop);
		tcg_turn_pass(&stop->turn, TCG_TURN_GUEST);
	}
	return NULL;
}

void plugin_server_start(struct target *target)
{
	struct plugin_server *server = (struct plugin_server *)target;

	for (; server->thread_count < server->emulator.machine->cpus; server->thread_count++) {
		struct vcpu_thread *thread = &server->threads[server->thread_count];

		thread->server = server;
		thread->thread = g_thread_new("sampler", serve_stops, thread);
	}
}

enum target_end plugin_server_end(struct plugin_server *server, GError **error)
{
	bool had_ended = emulator_has_ended(&server->emulator);

	/* QEMU cannot exit while the plugin keeps a vCPU stopped. */
	for (unsigned i = 0; server->shared && i < server->emulator.machine->cpus; i++)
		tcg_turn_pass(&server->shared->stops[i].turn, TCG_TURN_END);
	return emulator_end(&server->emulator, had_ended, error);
}

void plugin_server_join(struct plugin_server *server)
{
	for (unsigned i = 0; i < server->thread_count; i++) {
		g_thread_join(server->threads[i].thread);
		if (server->dispatch.probes)
			probes_add_cost(server->dispatch.probes, i,
					server->shared->stops[i].waited_at_sites_ns);
	}
	server->thread_count = 0;
}

void plugin_server_destroy(struct target *target)
{
	target->ops->stop(target, NULL);
	ram_destroy(&((struct plugin_server *)target)->shared_memory);
	emulator_destroy(target);
}
