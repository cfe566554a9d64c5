#include "host/target/tcg/server.h"

#include <poll.h>

#include "host/guest/dispatch.h"
#include "host/probe/probes.h"
#include "host/target/tcg/attribution.h"
#include "host/target/tcg/calls.h"
#include "host/target/tcg/command.h"
#include "x86/insn.h"
#include "x86/rewind.h"

struct seat {
	struct tcg_server *server;
	unsigned vcpu;
	GThread *thread;
	enum target_mode mode;
	bool in_call;
};

struct tcg_server {
	struct dispatch dispatch;
	struct tcg_shared *shared;
	struct attribution *attribution; /* NULL unless the guest's clock follows what it runs */
	GMutex lock;			 /* with a ledger: guards it, and the sampler */
	struct qemu_calls *calls;	 /* or NULL */
	bool paces_sleep, settles;
	unsigned vcpu_count;
	unsigned started; /* seats */
	struct seat seats[];
};

static void serve_site(const struct dispatch *dispatch, unsigned vcpu, const struct tcg_stop *stop)
{
	const struct guest_clock *clock = sampler_config(dispatch->sampler)->clock;
	/* A simulated clock stands still while the vCPU is stopped. */
	const struct hit_time time = { guest_clock_at(clock, stop->site_ns),
				       clock->simulated_ns ? 0 : stop->waited_at_sites_ns };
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

/* The session may kick this vCPU before it answers, and so must find the lock free. */
static void serve_call(struct seat *seat, const struct regs *regs)
{
	struct tcg_server *server = seat->server;
	enum message_type type = qemu_calls_read(server->calls, regs);

	if (!type)
		return;
	/* Nobody wants to sit through the wait before a command; see guest-agent/settle.c. */
	if ((type == MESSAGE_HELLO && server->settles) || type == MESSAGE_START)
		server->shared->paces_sleep = server->paces_sleep && type == MESSAGE_START;
	seat->in_call = true;
	g_mutex_unlock(&server->lock);
	qemu_calls_answer(server->calls);
	g_mutex_lock(&server->lock);
	seat->in_call = false;
}

/* With a ledger there is no timer, and a kick is for whatever the host is waiting for. */
static enum timer_order look(struct seat *seat, const struct regs *regs, bool paged, bool halted)
{
	const struct dispatch *dispatch = &seat->server->dispatch;
	const struct vcpu_stop seen = { seat->vcpu, *regs, .started = !seat->vcpu || paged,
					.halted = halted };

	seat->mode = dispatch->mode;
	return dispatch_serve(dispatch, &seat->mode, &seen, (struct tick){ .weight_ns = 1 });
}

static void serve_kick(struct seat *seat, struct tcg_stop *stop)
{
	const struct dispatch *dispatch = &seat->server->dispatch;
	bool halted = stop->reason == TCG_STOP_HALTED,
	     paged = halted ? stop->halt_paged : stop->paged;
	struct vcpu_stop seen = { seat->vcpu, halted ? stop->halt_regs : stop->regs,
				  .halted = halted };
	struct paging paging;

	/* The firmware runs the other CPUs for a moment, long before Linux starts them. */
	seen.started = !seen.vcpu || paged;
	seen.in_probe = stop->reason == TCG_STOP_AFTER_SITE;
	seen.another_waits = stop->another_waits;
	if (paged && stop->reason == TCG_STOP_AFTER_BLOCK) {
		paging_enter(&paging, sampler_ram(dispatch->sampler), &seen.regs);
		rewind_interrupt(&paging, &seen.regs);
		seen.halted = insn_ends_idle(&paging, &seen.regs);
		rewind_insn(&paging, stop->last_gva, stop->last_size, &seen.regs);
	}
	stop->order = dispatch_serve(dispatch, &seat->mode, &seen, stop->tick);
}

static void serve_with_ledger(struct seat *seat, struct tcg_stop *stop)
{
	struct tcg_server *server = seat->server;
	LOCKED(&server->lock);

	if (stop->reason <= TCG_STOP_RETURN)
		serve_site(&server->dispatch, seat->vcpu, stop);
	else if (stop->reason >= TCG_STOP_REQUESTED)
		stop->order = look(seat, &stop->regs, stop->paged, false);
	else if (stop->reason != TCG_STOP_CALL)
		attribution_serve(server->attribution, seat->vcpu, stop);
	else if (stop->paged)
		serve_call(seat, &stop->regs);
}

static void *serve(void *argument)
{
	struct seat *seat = argument;
	struct tcg_stop *stop = &seat->server->shared->stops[seat->vcpu];
	enum tcg_turn turn;

	while ((turn = tcg_turn_await(&stop->turn, TCG_TURN_GUEST)) != TCG_TURN_END) {
		if (turn != TCG_TURN_HOST)
			continue;
		if (seat->server->attribution)
			serve_with_ledger(seat, stop);
		else if (stop->reason <= TCG_STOP_RETURN)
			serve_site(&seat->server->dispatch, seat->vcpu, stop);
		else
			serve_kick(seat, stop);
		tcg_turn_pass(&stop->turn, TCG_TURN_GUEST);
	}
	return NULL;
}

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

static void set_up_model(struct tcg_server *server, const struct target_config *config)
{
	const struct machine *machine = config->machine;
	struct tcg_shared *shared = server->shared;

	shared->shift = qemu_clock_shift(machine);
	shared->seed = machine->layout;
	shared->counts_each_instruction = machine->clock == CLOCK_OF_INSTRUCTIONS;
	shared->paces_sleep = server->paces_sleep =
		machine->clock == CLOCK_OF_MODEL && machine->repeatable;
	server->settles = machine->quick_start;
	server->attribution = attribution_new(config, shared);
	sampler_config(config->sampler)->clock->simulated_ns = &shared->clock_ns;
	sampler_config(config->sampler)->clock->busy_ns = shared->busy_ns;
	if (machine->disks->len || machine->shares->len)
		qemu_note_unrepeatable(config, "disks and shares answer at the host's pace",
				       "Bring files in with --copy.");
	else if (machine->network_fd >= 0)
		qemu_note_unrepeatable(config, "a network answers at the host's pace",
				       "Leave --net out.");
	else if (!machine->repeatable)
		qemu_note_unrepeatable(config, "a terminal works at the host's pace",
				       "Leave --shell out.");
}

struct tcg_server *tcg_server_new(const struct target_config *config, const struct ram *ram,
				  struct tcg_shared *shared)
{
	unsigned count = config->machine->cpus;
	struct tcg_server *server = g_malloc0(sizeof(*server) + count * sizeof(struct seat));

	server->shared = shared;
	server->vcpu_count = count;
	shared->period_ns = config->events->timer_period_ns;
	shared->vcpu_count = count;
	shared->uses[TCG_TIMER] = config->machine->clock == CLOCK_OF_HOST;
	shared->uses[TCG_MODEL] = !shared->uses[TCG_TIMER];
	shared->uses[TCG_SITES] = config->probes;
	shared->uses[TCG_RETURNS] = config->probes && probes_see_returns(config->probes);
	shared->uses[TCG_CALLS] = config->machine->repeatable;
	if (shared->uses[TCG_MODEL])
		set_up_model(server, config);
	if (shared->uses[TCG_CALLS])
		server->calls = qemu_calls_start(config, ram, &shared->late_inputs);
	if (config->probes)
		sites_set_ops(probes_sites(config->probes), &plugin_sites, shared);
	return server;
}

bool tcg_server_connect(struct tcg_server *server, const struct target_config *config, int end_fd)
{
	struct tcg_stop *first = &server->shared->stops[0];

	while (tcg_turn_await(&first->turn, TCG_TURN_GUEST) != TCG_TURN_HOST)
		if (poll(&(struct pollfd){ end_fd, POLLIN, 0 }, 1, 0) > 0)
			return false;
	dispatch_init(&server->dispatch, config, config->vcpus->tids[0]);
	return true;
}

void tcg_server_start(struct tcg_server *server)
{
	for (; server->started < server->vcpu_count; server->started++) {
		struct seat *seat = &server->seats[server->started];

		*seat = (struct seat){ .server = server, .vcpu = server->started };
		seat->thread = g_thread_new("sampler", serve, seat);
	}
}

/* A vCPU that has not run yet has no thread on record, and stops at its first block anyway. */
static bool kick_all(void *context)
{
	const struct tcg_server *server = context;
	const struct tcg_shared *shared = server->shared;
	bool running = false;

	for (unsigned i = 0; i < server->started; i++)
		running |= tgkill(shared->pid, shared->stops[i].tid, TCG_KICK_SIGNAL) == 0;
	return running;
}

/* One that is halted or in a call runs no block, and is looked at where it stands. */
static bool ask_all(void *context)
{
	struct tcg_server *server = context;
	LOCKED(&server->lock);

	for (struct seat *seat = server->seats; seat < server->seats + server->started; seat++) {
		struct tcg_stop *stop = &server->shared->stops[seat->vcpu];

		stop->wanted = true;
		if (seat->in_call)
			look(seat, &stop->regs, true, false);
		else if (stop->halted)
			look(seat, &stop->halt_regs, stop->halt_paged, true);
	}
	return server->started && kill(server->shared->pid, 0) == 0;
}

/* The edge is exact if the guest asked for it, as it is then held in its call. */
static void switch_model(struct tcg_server *server, bool on)
{
	struct tcg_shared *shared = server->shared;
	LOCKED(&server->lock);

	if (on == shared->sampling)
		return;
	attribution_flush(server->attribution);
	if (on && !atomic_exchange(&shared->wants_model, true))
		shared->stale_code = true;
	shared->sampling = on;
}

void tcg_server_set_mode(struct tcg_server *server, enum target_mode mode)
{
	if (server->attribution)
		switch_model(server, mode == TARGET_SAMPLE);
	dispatch_set_mode(&server->dispatch, mode, server->attribution ? ask_all : kick_all,
			  server);
}

void tcg_server_flush(struct tcg_server *server)
{
	LOCKED(&server->lock);

	if (server->attribution && server->shared->sampling)
		attribution_flush(server->attribution);
}

void tcg_server_free(struct tcg_server *server)
{
	if (!server)
		return;
	for (unsigned i = 0; i < server->vcpu_count; i++)
		tcg_turn_pass(&server->shared->stops[i].turn, TCG_TURN_END);
	if (server->calls)
		qemu_calls_stop(server->calls);
	for (unsigned i = 0; i < server->started; i++) {
		g_thread_join(server->seats[i].thread);
		if (server->dispatch.probes)
			probes_add_cost(server->dispatch.probes, i,
					server->shared->stops[i].waited_at_sites_ns);
	}
	g_clear_pointer(&server->calls, qemu_calls_free);
	g_clear_pointer(&server->attribution, attribution_free);
	g_free(server);
}
