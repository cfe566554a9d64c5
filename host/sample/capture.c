#include "host/sample/capture.h"

struct capture {
	struct sample_record record;
	unsigned vcpu;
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
	*capture = (struct capture){ record, index, depth };
	memcpy(mempcpy(capture->frames, vcpu->stack.frames, depth * sizeof(struct frame)),
	       vcpu->fields.data, vcpu->fields.size);
	vcpu->fields.size = 0;
	if (depth)
		capture->frames[0].address += gva - regs->ip;
	return capture;
}

uint64_t capture_time_ns(const struct capture *capture)
{
	return capture->record.sample.time_ns;
}

static void give(struct sampler *sampler, const struct capture *capture, const struct frame *leaf,
		 uint64_t time_ns, struct trigger trigger)
{
	struct sampler_vcpu *vcpu = sampler->vcpus[capture->vcpu];
	struct sample_record record = capture->record;

	memcpy(vcpu->stack.frames, capture->frames, capture->depth * sizeof(struct frame));
	memcpy(vcpu->fields.data, capture->frames + capture->depth, record.fields_size);
	vcpu->fields.size = record.fields_size;
	if (leaf)
		vcpu->stack.frames[0] = *leaf;
	record.sample.time_ns = time_ns;
	sampler_push(sampler, capture->vcpu, &record, capture->depth, trigger);
}

void capture_give(struct sampler *sampler, const struct capture *capture, uint64_t time_ns,
		  struct trigger trigger)
{
	give(sampler, capture, NULL, time_ns, trigger);
}

void capture_give_at(struct sampler *sampler, const struct capture *capture,
		     const struct frame *leaf, struct trigger trigger)
{
	give(sampler, capture, leaf, 0, trigger);
}
