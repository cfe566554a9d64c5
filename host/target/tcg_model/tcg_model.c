#include "host/target/tcg_model/tcg_model.h"

#include "host/qemu/command.h"
#include "host/qemu/monitor.h"
#include "host/qemu/plugin_server.h"
#include "host/target/tcg_model/agent_calls.h"
#include "host/target/tcg_model/attribution.h"

struct tcg_model {
	struct plugin_server server;
	struct agent_calls *calls; /* NULL unless the run is repeatable */
	bool paces_sleep;	   /* idle time that the guest skips is to pass on the host too */

	GMutex lock;			 /* guards the sampler, and what follows */
	struct attribution *attribution; /* NULL once the guest has ended */
	bool in_call[TCG_MAX_VCPUS];
};

/* The session may change the mode before it answers, so the lock is free during the wait. */
static void serve_call(struct tcg_model *model, unsigned vcpu, const struct regs *regs)
{
	enum message_type type = agent_calls_read(model->calls, regs);

	if (!type)
		return;
	/* Before its command the guest waits to settle, which need not take any host time. */
	if (type == MESSAGE_HELLO && model->server.emulator.machine->quick_start)
		model->server.shared->paces_sleep = false;
	if (type == MESSAGE_START)
		model->server.shared->paces_sleep = model->paces_sleep;
	model->in_call[vcpu] = true;
	g_mutex_unlock(&model->lock);
	agent_calls_answer(model->calls);
	g_mutex_lock(&model->lock);
	model->in_call[vcpu] = false;
}

/*
 * The model needs no timer, so this is only for what the host itself asks for: to place probes, or
 * to see the stacks of a guest that hangs. Returns TIMER_STOP once the host needs no more of that.
 */
static enum timer_order serve_request(const struct dispatch *dispatch, unsigned vcpu,
				      const struct regs *regs, bool paged, bool halted)
{
	const struct vcpu_stop seen = { vcpu, *regs, .started = !vcpu || paged, .halted = halted };
	enum target_mode mode = dispatch->mode;

	return dispatch_serve(dispatch, &mode, &seen, (struct tick){ .weight_ns = 1 });
}

static void serve(struct plugin_server *server, unsigned vcpu, struct tcg_stop *stop)
{
	struct tcg_model *model = (struct tcg_model *)server;
	LOCKED(&model->lock);

	switch (stop->reason) {
	case TCG_STOP_AT_SITE:
	case TCG_STOP_RETURN:
		/* The guest's clock stands still while a vCPU is stopped. */
		plugin_server_serve_site(server, vcpu, 0);
		break;
	case TCG_STOP_FIRST:
	case TCG_STOP_REQUESTED:
		stop->order =
			serve_request(&server->dispatch, vcpu, &stop->regs, stop->paged, false);
		break;
	case TCG_STOP_CALL:
		if (stop->paged)
			serve_call(model, vcpu, &stop->regs);
		break;
	default:
		attribution_serve(model->attribution, vcpu, stop);
	}
}

static void note_if_unrepeatable(const struct target_config *config)
{
	const struct machine *machine = config->machine;

	if (machine->disks->len || machine->shares->len)
		agent_calls_note_unrepeatable(config, "disks and shares answer at the host's pace",
					      "Bring files in with --copy.");
	else if (machine->network_fd >= 0)
		agent_calls_note_unrepeatable(config, "a network answers at the host's pace",
					      "Leave --net out.");
	else if (!machine->repeatable)
		agent_calls_note_unrepeatable(config, "a terminal works at the host's pace",
					      "Leave --shell out.");
}

static struct target *create(const struct target_config *config, GError **error)
{
	const struct machine *machine = config->machine;
	struct guest_clock *clock = sampler_config(config->sampler)->clock;
	struct tcg_model *model = g_new0(struct tcg_model, 1);
	struct plugin_server *server = &model->server;
	struct tcg_shared *shared;

	if (!plugin_server_init(server, &target_tcg_model, config, error))
		return emulator_abandon(&server->emulator);
	shared = server->shared;
	shared->mode = TCG_MODE_MODEL;
	shared->uses[TCG_CALLS] = shared->skips_idle_time = machine->repeatable;
	shared->shift = qemu_clock_shift(machine);
	shared->seed = machine->layout;
	shared->counts_each_instruction = machine->clock == CLOCK_OF_INSTRUCTIONS;
	shared->paces_sleep = model->paces_sleep =
		machine->clock == CLOCK_OF_MODEL && machine->repeatable;
	clock->simulated_ns = &shared->clock_ns;
	clock->busy_ns = shared->busy_ns;
	model->attribution = attribution_new(config, shared);
	note_if_unrepeatable(config);
	if (machine->repeatable)
		model->calls =
			agent_calls_start(config, &server->emulator.ram, &shared->late_inputs);
	return plugin_server_launch(server, config, serve, error);
}

/* A vCPU that is halted or in a call runs no block and cannot stop, so it is served from here. */
static bool request_stops(void *context)
{
	struct tcg_model *model = context;
	const struct plugin_server *server = &model->server;
	LOCKED(&model->lock);

	for (unsigned vcpu = 0; vcpu < plugin_server_vcpus(server); vcpu++) {
		struct tcg_stop *stop = &server->shared->stops[vcpu];

		stop->wanted = true;
		if (model->in_call[vcpu])
			serve_request(&server->dispatch, vcpu, &stop->regs, true, false);
		else if (stop->halted)
			serve_request(&server->dispatch, vcpu, &stop->halt_regs, stop->halt_paged,
				      true);
	}
	return server->thread_count && kill(server->shared->pid, 0) == 0;
}

/* If the guest asked for the change, it waits in its call, so the change is at an exact point. */
static void set_sampling(struct tcg_model *model, bool on)
{
	struct tcg_shared *shared = model->server.shared;
	LOCKED(&model->lock);

	if (!model->attribution || on == shared->sampling)
		return;
	attribution_flush(model->attribution);
	if (on && !atomic_exchange(&shared->wants_model, true))
		shared->stale_code = true;
	shared->sampling = on;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	struct tcg_model *model = (struct tcg_model *)target;

	set_sampling(model, mode == TARGET_SAMPLE);
	dispatch_set_mode(&model->server.dispatch, mode, request_stops, model);
}

static void flush(struct target *target)
{
	struct tcg_model *model = (struct tcg_model *)target;
	LOCKED(&model->lock);

	if (model->attribution && model->server.shared->sampling)
		attribution_flush(model->attribution);
}

static enum target_end stop(struct target *target, GError **error)
{
	struct tcg_model *model = (struct tcg_model *)target;
	enum target_end end = plugin_server_end(&model->server, error);

	if (model->calls)
		agent_calls_stop(model->calls);
	plugin_server_join(&model->server);
	g_clear_pointer(&model->calls, agent_calls_free);
	g_mutex_lock(&model->lock);
	g_clear_pointer(&model->attribution, attribution_free);
	g_mutex_unlock(&model->lock);
	return end;
}

const struct target_ops target_tcg_model = {
	.create = create,
	.set_mode = set_mode,
	.start = plugin_server_start,
	.check = monitor_check,
	.stop = stop,
	.destroy = plugin_server_destroy,
	.flush = flush,
	.is_halted = monitor_finds_halted,
};
