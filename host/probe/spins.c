#include "host/probe/spins.h"

#include "host/probe/contention.h"
#include "host/probe/formats.h"

/* A spin ends on the vCPU that began it, and only interrupts nest in it: four, as in Linux. */
#define MAX_NESTING 4

struct spin {
	uint64_t return_gva; /* 0 if the slot is free */
	uint64_t sp_gva;     /* after the return */
	uint64_t lock_gva;
	unsigned event;
};

struct spins {
	struct sampler *sampler;
	struct traces *traces;
	const struct site_ops *ops;
	void *context;
	/* The newest first. One whose end came while sampling was stopped stays until it is last.
	 */
	struct spin vcpus[][MAX_NESTING];
};

struct spins *spins_new(struct sampler *sampler, struct traces *traces)
{
	struct spins *spins =
		g_malloc0(sizeof(*spins) + sampler->vcpu_count * sizeof(spins->vcpus[0]));

	spins->sampler = sampler;
	spins->traces = traces;
	return spins;
}

void spins_free(struct spins *spins)
{
	g_free(spins);
}

void spins_set_ops(struct spins *spins, const struct site_ops *ops, void *context)
{
	spins->ops = ops;
	spins->context = context;
}

static void await(const struct spins *spins, const struct spin *spin, int change)
{
	if (spin->return_gva && spins->ops->await)
		spins->ops->await(spins->context, spin->return_gva, spin->sp_gva, change);
}

static void hit(const struct spins *spins, unsigned index, const struct spin *spin,
		const char *tracepoint, const struct regs *regs)
{
	struct sampler_vcpu *vcpu = spins->sampler->vcpus[index];
	char name[256];

	format_name_address(vcpu, spin->lock_gva, name, sizeof(name));
	values_add(&vcpu->fields,
		   (struct value){ "lock_addr", VALUE_ADDRESS, spin->lock_gva, name });
	values_add(&vcpu->fields, (struct value){ "flags", VALUE_UNSIGNED, LCB_SPIN, NULL });
	traces_use(spins->traces, index, spin->event, tracepoint, regs);
}

void spins_enter(struct spins *spins, unsigned index, unsigned event, const struct regs *regs)
{
	struct paging *paging = &spins->sampler->vcpus[index]->memory.paging;
	struct spin *nested = spins->vcpus[index];
	uint64_t sp_gva = regs->gpr[GPR_SP];

	await(spins, &nested[MAX_NESTING - 1], -1);
	memmove(nested + 1, nested, (MAX_NESTING - 1) * sizeof(*nested));
	*nested = (struct spin){ paging_u64(paging, sp_gva), sp_gva + sizeof(uint64_t),
				 regs->gpr[GPR_DI], event };
	await(spins, nested, 1);
	hit(spins, index, nested, CONTENTION_BEGIN, regs);
}

void spins_return(struct spins *spins, unsigned index, const struct regs *regs, bool wanted)
{
	struct spin *nested = spins->vcpus[index];

	if (nested->return_gva != regs->ip || nested->sp_gva != regs->gpr[GPR_SP])
		return;
	if (wanted)
		hit(spins, index, nested, CONTENTION_END, regs);
	await(spins, nested, -1);
	memmove(nested, nested + 1, (MAX_NESTING - 1) * sizeof(*nested));
	nested[MAX_NESTING - 1] = (struct spin){ 0 };
}
