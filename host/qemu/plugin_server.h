/*
 * An emulator that runs our plugin, and the host's side of the plugin's protocol (see
 * host/helpers/plugin/shared.h): a thread for each channel waits for its stops and serves them.
 */
#pragma once

#include "host/guest/dispatch.h"
#include "host/helpers/plugin/shared.h"
#include "host/qemu/emulator.h"

struct plugin_server;

/* Runs on the thread for @vcpu, which goes on once this returns. */
typedef void plugin_serve(struct plugin_server *server, unsigned vcpu, struct tcg_stop *stop);

/* The first member of a backend's own struct. */
struct plugin_server {
	struct emulator emulator;
	struct ram shared_memory;
	struct tcg_shared *shared;
	struct dispatch dispatch;
	plugin_serve *serve;
	unsigned thread_count;	  /* that are running */
	atomic_uint next_channel; /* each thread takes one as it starts */
	GThread *threads[TCG_MAX_VCPUS];
};

/* How many vCPUs are being served: all, or none. */
static inline unsigned plugin_server_vcpus(const struct plugin_server *server)
{
	return server->thread_count ? server->emulator.machine->cpus : 0;
}

/* As emulator_init(). The backend then tells the plugin what to do, in @shared. */
bool plugin_server_init(struct plugin_server *server, const struct target_ops *ops,
			const struct target_config *config, GError **error);

/* Leaves the first vCPU stopped before its first instruction. A failure destroys the target. */
struct target *plugin_server_launch(struct plugin_server *server,
				    const struct target_config *config, plugin_serve *serve,
				    GError **error);

/*
 * Serves TCG_STOP_AT_SITE and TCG_STOP_RETURN. @waited_ns is how much of the guest's time this vCPU
 * has spent in such stops so far, which latencies leave out.
 */
void plugin_server_serve_site(const struct plugin_server *server, unsigned vcpu,
			      uint64_t waited_ns);

/* For target_ops. The second calls the backend's stop(), which must bear being called twice. */
void plugin_server_start(struct target *target);
void plugin_server_destroy(struct target *target);

/* As emulator_stop(). A thread may still be serving a stop, until plugin_server_join(). */
enum target_end plugin_server_end(struct plugin_server *server, GError **error);
void plugin_server_join(struct plugin_server *server);
