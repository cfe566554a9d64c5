#include "host/sample/capture.h"

struct capture {
	struct sample_record record;
	unsigned depth;
	struct frame frames[]; /* and then the fields */
};

struct capture *capture_take(struct sampler *sampler, unsigned index, const struct regs *regs,
			     uint64_t gva)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[index];
	struct sample_record record;
	unsigned depth = sampler_describe(sampler, index, regs, false, &record);
	struct capture *capture =
		g_malloc(sizeof(*capture) + depth * sizeof(struct frame) + vcpu->fields.size);

	record.sample.time_ns = sampler_now_ns(sampler);
	record.fields_size = (uint16_t)vcpu->fields.size;
	*capture = (struct capture){ record, depth };
	memcpy(mempcpy(capture->frames, vcpu->stack.frames, depth * sizeof(struct frame)),
	       vcpu->fields.data, vcpu->fields.size);
	vcpu->fields.size = 0;
	if (!depth)
		return capture;
	capture->frames[0].address += gva - regs->ip;
	/* No block may start in a function that is reached by falling through its label. */
	if (gva != regs->ip && capture->frames[0].object)
		sampler_keep_code(sampler, index, gva);
	return capture;
}

uint64_t capture_time_ns(const struct capture *capture)
{
	return capture->record.sample.time_ns;
}

struct frame capture_leaf(const struct capture *capture, const struct sample_place *place)
{
	const struct frame *leaf = capture && capture->depth ? capture->frames : NULL;
	const struct function *function = &place->function;

	return leaf && leaf->object == place->frame.object &&
			       (!function->end ||
				(leaf->address >= function->low && leaf->address < function->end)) ?
		       *leaf :
		       place->frame;
}

void capture_give(struct sampler *sampler, const struct capture *capture, enum sample_state state,
		  const struct capture_share *share)
{
	static const struct capture none = { .record.kind = RECORD_SAMPLE };
	const struct capture *from =
		capture && capture->record.sample.state == state ? capture : &none;
	const struct capture_owner *owner = &share->owner;
	struct sampler_vcpu *vcpu = sampler->vcpus[owner->vcpu];
	struct sample_record record = from->record;
	struct sample *sample = &record.sample;

	memcpy(vcpu->stack.frames, from->frames, from->depth * sizeof(struct frame));
	memcpy(vcpu->fields.data, from->frames + from->depth, record.fields_size);
	vcpu->fields.size = record.fields_size;
	vcpu->stack.frames[0] = share->leaf;
	record.has_task = owner->task;
	record.task = owner->task ? *owner->task : (struct task){ 0 };
	sample->state = (uint8_t)state;
	sample->context = (uint8_t)owner->context;
	sample->flags =
		(uint8_t)((sample->flags & ~SAMPLE_IRQS_OFF) |
			  (owner->irqs_off && state == SAMPLE_KERNEL ? SAMPLE_IRQS_OFF : 0));
	sample->time_ns = share->time_ns;
	sample->instructions = share->instructions;
	sampler_push(sampler, owner->vcpu, &record,
		     MAX(from->depth, state == SAMPLE_KERNEL || state == SAMPLE_USER),
		     share->trigger);
}
