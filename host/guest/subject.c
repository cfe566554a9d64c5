#include "host/guest/subject.h"

void subject_init(struct subject *subject, const struct subject_ops *ops)
{
	*subject = (struct subject){
		.ops = ops,
		.accel = "kvm",
		.cpu = "host",
		.sample_cost.vmscape = rate_read_vmscape(RATE_VULNERABILITIES),
	};
	for (unsigned line = 0; line < LINE_COUNT; line++)
		subject->lines[line] = -1;
}

void subject_set_emulated(struct subject *subject)
{
	subject->accel = "tcg";
	subject->cpu = NULL;
	subject->sample_cost.exit = SAMPLE_EXIT_NONE;
	subject->sample_traits = TRAIT_BLOCK_ENDS;
	subject->lacks[NEED_COUNTERS] = EVENT_NO_EMULATED_COUNTERS;
}

void subject_set_backend(struct subject *subject, const struct target_ops *backend)
{
	subject->backend = backend;
	for (unsigned need = 0; need < NEED_COUNT; need++)
		subject->lacks[need] = subject->lacks[need] ?: backend->lacks[need];
}

bool subject_check(const struct subject *subject, GError **error)
{
	return !subject->ops->check || subject->ops->check(subject, error);
}

json_object *subject_describe(const struct subject *subject, const struct kernel *kernel,
			      uint64_t memory_size, json_object *info)
{
	json_object *object;

	info_set_number(info, "vcpus", subject->vcpus);
	info_set_number(info, "memory", memory_size);
	object = info_add_object(info, "kernel");
	info_set_string(object, "release", kernel->release);
	info_set_string(object, "build_id", kernel->build_id);
	info_set_string(object, "cpu", subject->cpu);
	info_set_string(object, "image", kernel->path);
	info_set_string(object, "symbols",
			kernel->symtab->functions->len || !kernel->banner ? kernel->symbol_source :
									    "agent");
	info_set_string(object, "unwinder", kernel_unwinder_name(kernel));
	return object;
}
