#include "host/target/qemu_probe.h"

struct server {
	struct qemu_probes *qemu;
	unsigned vcpu;
	GThread *thread;
};

struct qemu_probes {
	struct probes *probes;
	struct sampler *sampler;
	struct tcg_shared *shared;
	struct server servers[];
};

static bool registers_of(const struct tcg_hit *hit, struct regs *regs)
{
	return tcg_state_registers(hit->state, hit->gva, regs) && !regs->user &&
	       gva_is_kernel(regs->gpr[GPR_SP]);
}

static void *serve(void *argument)
{
	const struct server *server = argument;
	struct qemu_probes *qemu = server->qemu;
	struct tcg_hit *hit = &qemu->shared->hits[server->vcpu];
	struct regs regs;

	while (tcg_turn_await(&hit->turn, TCG_TURN_GUEST) == TCG_TURN_HOST) {
		if (registers_of(hit, &regs))
			probes_hit(qemu->probes, server->vcpu, &regs);
		else
			sampler_count_loss(qemu->sampler, server->vcpu, LOSS_PROBE, 1);
		if (tcg_turn_pass(&hit->turn, TCG_TURN_GUEST) == TCG_TURN_END)
			break;
	}
	return NULL;
}

static void watch(void *context, uint64_t gva)
{
	struct tcg_shared *shared = ((struct qemu_probes *)context)->shared;
	_Atomic uint64_t *slot = tcg_site_find(shared, gva);

	if (atomic_exchange(slot, gva) != gva)
		shared->stale_code = true;
}

static void switch_on(void *context, bool on)
{
	((struct qemu_probes *)context)->shared->probing = on;
}

struct qemu_probes *qemu_probes_start(struct probes *probes, struct sampler *sampler,
				      struct tcg_shared *shared)
{
	struct qemu_probes *qemu =
		g_malloc0(sizeof(*qemu) + sampler->vcpu_count * sizeof(struct server));

	*qemu = (struct qemu_probes){ probes, sampler, shared };
	probes_set_backend(
		probes,
		&(struct site_backend){ .watch = watch, .switch_on = switch_on, .context = qemu });
	for (unsigned i = 0; i < sampler->vcpu_count; i++) {
		qemu->servers[i] = (struct server){ qemu, i, NULL };
		qemu->servers[i].thread = g_thread_new("probe", serve, &qemu->servers[i]);
	}
	return qemu;
}

void qemu_probes_stop(struct qemu_probes *qemu)
{
	for (unsigned i = 0; qemu && i < qemu->sampler->vcpu_count; i++) {
		tcg_turn_pass(&qemu->shared->hits[i].turn, TCG_TURN_END);
		g_thread_join(qemu->servers[i].thread);
		probes_add_cost(qemu->probes, i, qemu->shared->hits[i].waited_ns);
	}
	g_free(qemu);
}
