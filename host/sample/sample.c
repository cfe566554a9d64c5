/* Emitting a sample, and keeping one for later. */
#include "host/sample/sampler_private.h"

/*
 * The low bits of a sample's time would be a third of the file. A difference that is a multiple of
 * this has two constant bytes in their place. Exact events keep them, as they make a trace.
 */
#define TIME_STEP_NS 8192

static struct packed_sample header_of(const struct sample *sample)
{
	return (struct packed_sample){ RECORD_SAMPLE,
				       (uint16_t)sample->stack.depth,
				       (uint16_t)sample->fields.size,
				       sample->has_task,
				       sample->task,
				       sample->row };
}

struct packed_sample *sample_pack(const struct sample *sample)
{
	size_t stack_size = sample->stack.depth * sizeof(struct frame);
	struct packed_sample *packed = g_malloc(sizeof(*packed) + stack_size + sample->fields.size);

	*packed = header_of(sample);
	memcpy(mempcpy(packed->frames, sample->stack.frames, stack_size), sample->fields.data,
	       sample->fields.size);
	return packed;
}

void sample_unpack(struct sample *sample, const struct packed_sample *packed)
{
	sample->row = packed->row;
	sample->time = (struct guest_time){ 0 };
	sample->has_task = packed->has_task;
	sample->task = packed->task;
	sample->stack.depth = packed->depth;
	memcpy(sample->stack.frames, packed->frames, packed->depth * sizeof(struct frame));
	sample->fields.size = packed->fields_size;
	memcpy(sample->fields.data, packed->frames + packed->depth, packed->fields_size);
}

void sample_add_leaves(struct sample *sample, unsigned count)
{
	struct unwind_stack *stack = &sample->stack;
	unsigned kept = MIN(stack->depth, UNWIND_MAX_FRAMES - count);

	memmove(stack->frames + count, stack->frames, kept * sizeof(struct frame));
	stack->depth = kept + count;
}

/* Those of @events for which the sample passes the filter, and is then an Nth hit. */
static uint32_t select_events(struct sampler *sampler, const struct sample *sample, uint32_t events)
{
	const struct sampler_config *config = &sampler->config;

	if (config->filter && (events & config->events.filtered) &&
	    !filter_passes(config->filter, values_bytes(&sample->fields)))
		events &= ~config->events.filtered;
	for (uint32_t rest = events & config->events.exact; rest; rest &= rest - 1) {
		unsigned event = (unsigned)__builtin_ctz(rest);
		uint64_t period = config->events.periods[event];

		if (period > 1 && ++sampler->hits[event] % period)
			events &= ~(1U << event);
	}
	return events;
}

static void push(struct sampler_vcpu *vcpu, const struct sample *sample, unsigned event,
		 uint64_t weight)
{
	const struct event_rules *rules = &vcpu->sampler->config.events;
	struct packed_sample header = header_of(sample);

	header.row.event = (uint8_t)event;
	header.row.period = weight * (rules->periods[event] ?: 1);
	if (rules->leaves_only >> event & 1) {
		header.depth = MIN(header.depth, 1);
		header.row.stop = header.row.user_stop = UNWIND_NONE;
	}
	while (!ring_push(
		&vcpu_state(vcpu)->ring,
		(const struct bytes[RING_PARTS]){ { (const uint8_t *)&header, sizeof(header) },
						  { (const uint8_t *)sample->stack.frames,
						    header.depth * sizeof(struct frame) },
						  values_bytes(&sample->fields) })) {
		if (!(rules->exact >> event & 1))
			return sampler_count_loss(vcpu, LOSS_RING_FULL, 1);
		g_usleep(FULL_RING_WAIT_US);
	}
}

void sample_emit(struct sample *sample, struct sampler_vcpu *vcpu, const struct capture *what,
		 uint32_t events, uint64_t weight)
{
	struct sampler *sampler = vcpu->sampler;
	const struct event_rules *rules = &sampler->config.events;
	struct sample_row *row = &sample->row;

	if (!(events = select_events(sampler, sample, events)))
		return;
	if (what)
		sample_capture(sample, vcpu, what);
	if (row->state != SAMPLE_USER)
		events &= ~rules->user_only;
	if (row->state != SAMPLE_KERNEL)
		events &= ~rules->kernel_only;
	row->time_ns = sample->time.ns ?: sampler_now(sampler).ns;
	if (!rules->exact)
		row->time_ns = align_up(row->time_ns, TIME_STEP_NS);
	if (vcpu->index < sampler->config.vcpus)
		row->vcpu = (uint16_t)vcpu->index;
	row->generation = atomic_load_explicit(&sampler->codemap.generation, memory_order_relaxed);
	for (; events; events &= events - 1)
		push(vcpu, sample, (unsigned)__builtin_ctz(events), weight);
}
