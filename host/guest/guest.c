#include "host/guest/guest.h"

void guest_init(struct guest *guest, const struct guest_ops *ops)
{
	*guest = (struct guest){
		.ops = ops,
		.accel = "kvm",
		.cpu = "host",
		.sample_cost.vmscape = rate_read_vmscape(RATE_VULNERABILITIES),
	};
	for (unsigned line = 0; line < LINE_COUNT; line++)
		guest->lines[line] = -1;
}

void guest_set_emulated(struct guest *guest)
{
	guest->accel = "tcg";
	guest->cpu = NULL;
	guest->sample_cost.exit = SAMPLE_EXIT_NONE;
	guest->sample_traits = TRAIT_BLOCK_ENDS;
	guest->missing[NEED_COUNTERS] = guest->missing[NEED_EXIT_COUNTS] =
		EVENT_NO_EMULATED_COUNTERS;
}

void guest_set_backend(struct guest *guest, const struct target_ops *backend)
{
	guest->backend = backend;
	for (unsigned need = 0; need < NEED_COUNT; need++)
		guest->missing[need] = guest->missing[need] ?: backend->missing[need];
}

bool guest_check(const struct guest *guest, GError **error)
{
	return !guest->ops->check || guest->ops->check(guest, error);
}

/* An attached guest may get another kernel at any time, so that one's texts are copied. */
void guest_describe(const struct guest *guest, const struct kernel *kernel, uint64_t memory_size,
		    struct run_facts *facts)
{
	bool named_by_agent = !kernel->symtab->functions->len && kernel->banner;

	facts->vcpus = guest->vcpus;
	facts->memory = memory_size;
	facts->kernel = (struct kernel_facts){
		.release = facts_copy_text(facts, kernel->release),
		.build_id = facts_copy_text(facts, kernel->build_id),
		.cpu = guest->cpu,
		.image = facts_copy_text(facts, kernel->path),
		.symbols = named_by_agent ? "agent" : facts_copy_text(facts, kernel->symbol_source),
		.unwinder = kernel_unwinder_name(kernel),
	};
}
