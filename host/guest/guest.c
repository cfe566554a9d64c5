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

json_object *guest_describe(const struct guest *guest, const struct kernel *kernel,
			    uint64_t memory_size, json_object *info)
{
	json_object *object;

	info_set_number(info, "vcpus", guest->vcpus);
	info_set_number(info, "memory", memory_size);
	object = info_add_object(info, "kernel");
	info_set_string(object, "release", kernel->release);
	info_set_string(object, "build_id", kernel->build_id);
	info_set_string(object, "cpu", guest->cpu);
	info_set_string(object, "image", kernel->path);
	info_set_string(object, "symbols",
			kernel->symtab->functions->len || !kernel->banner ? kernel->symbol_source :
									    "agent");
	info_set_string(object, "unwinder", kernel_unwinder_name(kernel));
	return object;
}
