#include "host/probe/hit.h"

/* What lies between a tracepoint and the probe. */
static const char *const plumbing[] = { "perf_tp_event", "perf_trace_",	 "do_perf_trace_",
					"perf_syscall_", "__traceiter_", NULL };

/* A stack that has just been walked has its modules in the vCPU's view. */
static const struct code *code_of(const struct hit *hit, const struct frame *frame)
{
	const struct code *code = hit->sampler->codemap.core;

	for (unsigned i = 0; !code || code->region.object != frame->object; i++) {
		if (i == CODEMAP_VIEW_SLOTS)
			return NULL;
		code = hit->vcpu->view.kernel_slots[i];
	}
	return code;
}

static bool is_plumbing(const struct hit *hit, const struct frame *frame)
{
	const struct code *code = code_of(hit, frame);
	uint64_t address = frame->address - !!(frame->flags & FRAME_RETURN);
	const struct function *function = code ? symtab_function_at(code->symtab, address) : NULL;

	for (const char *const *prefix = plumbing; function && *prefix; prefix++)
		if (g_str_has_prefix(symtab_function_name(code->symtab, function), *prefix))
			return true;
	return false;
}

static unsigned describe(const struct hit *hit, struct sample_record *record)
{
	struct unwind_stack *stack = &hit->vcpu->stack;
	unsigned most = sampler_describe(hit->sampler, hit->index, hit->regs, false, record);
	unsigned skipped = 0, depth = stack->depth;
	const struct code *code;
	struct frame leaf;

	while (skipped + 1 < depth && is_plumbing(hit, &stack->frames[skipped]))
		skipped++;
	leaf = stack->frames[skipped];
	if (skipped && (code = code_of(hit, &leaf)))
		sampler_keep_code(hit->sampler, hit->index, leaf.address - 1 + code->region.bias);
	memmove(stack->frames, stack->frames + skipped, (depth - skipped) * sizeof(leaf));
	return MIN(most, depth - skipped);
}

void hit_take(const struct hit *hit, struct trigger trigger)
{
	struct sample_record record;
	unsigned depth = describe(hit, &record);

	sampler_push(hit->sampler, hit->index, &record, depth, trigger);
}

struct value hit_field(const struct hit *hit, const char *name)
{
	struct value value;

	return value_find(values_bytes(&hit->vcpu->fields), name, &value) ?
		       value :
		       (struct value){ .text = "" };
}

struct held_hit *hit_hold(const struct hit *hit, const struct values *fields)
{
	struct sample_record record;
	struct held_hit *held;
	unsigned depth;

	if (hit->filter && !filter_passes(hit->filter, values_bytes(fields)))
		return NULL;
	depth = describe(hit, &record);
	record.sample.time_ns = sampler_now_ns(hit->sampler);
	record.sample.vcpu = (uint16_t)hit->index;
	record.fields_size = (uint16_t)fields->size;
	held = g_malloc(sizeof(*held) + depth * sizeof(struct frame) + fields->size);
	*held = (struct held_hit){ .record = record, .depth = depth };
	memcpy(mempcpy(held->frames, hit->vcpu->stack.frames, depth * sizeof(struct frame)),
	       fields->data, fields->size);
	return held;
}

void hit_release(struct sampler *sampler, unsigned index, struct held_hit *held, unsigned event)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	uint64_t since_ns = held->record.sample.time_ns, now_ns = sampler_now_ns(sampler);

	memcpy(vcpu->stack.frames, held->frames, held->depth * sizeof(struct frame));
	memcpy(vcpu->fields.data, held->frames + held->depth, held->record.fields_size);
	vcpu->fields.size = held->record.fields_size;
	held->record.sample.time_ns = now_ns;
	sampler_push(sampler, index, &held->record, held->depth,
		     (struct trigger){ 1U << event, now_ns - MIN(now_ns, since_ns) });
}
