/* The durations of the functions of --latency. */
#include "host/event/classes.h"

#define MAX_ARGUMENT_TEXT 48

/* Arguments differ from call to call, so only the slowest of each series of calls keep theirs. */
#define CALLS_PER_SERIES 65536

/* The event's state has one for each site. */
struct slowest {
	uint64_t calls;
	uint64_t ns[DURATION_SLOWEST]; /* in no order */
};

static void open_event(struct probe_event *event)
{
	event->state = g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

static void close_event(struct probe_event *event)
{
	g_hash_table_unref(g_steal_pointer(&event->state));
}

/* Each phase has its own slowest calls. */
static void forget_slowest(struct probe_event *event)
{
	LOCKED(&event->lock);

	g_hash_table_remove_all(event->state);
}

static void shorten_texts(struct values *fields)
{
	struct values whole = *fields;
	struct cursor cursor = { .bytes = values_bytes(&whole) };
	char text[MAX_ARGUMENT_TEXT + 1];

	fields->size = 0;
	for (struct value value; value_next(&cursor, &value);) {
		g_strlcpy(text, value.text, sizeof(text));
		value.text = text;
		values_add(fields, value);
	}
}

/*
 * Here the filter chooses which calls are timed. It cannot wait for sample_emit(), because most
 * samples have no arguments, and a call that it drops must not be taken out of its caller's time.
 */
static bool begin_call(struct probe_event *event, struct sampler_vcpu *vcpu,
		       const struct site *site, struct values *kept)
{
	const struct filter *filter = sampler_config(event->sampler)->filter;
	size_t named_size;
	bool passed;

	signature_read(site->signature, &vcpu->memory, vcpu->regs, kept);
	named_size = kept->size;
	signature_read_registers(vcpu->regs, kept);
	passed = !filter || filter_passes(filter, values_bytes(kept));
	kept->size = named_size;
	if (kept->size > TIMED_CALL_MAX_KEPT)
		shorten_texts(kept);
	if (!kept->size || kept->size > TIMED_CALL_MAX_KEPT) {
		kept->size = 0;
		signature_read_registers(vcpu->regs, kept);
	}
	return passed;
}

static bool is_among_slowest(struct probe_event *event, const struct timed_call *call)
{
	LOCKED(&event->lock);
	struct slowest *slowest = g_hash_table_lookup(event->state, call->site);
	uint64_t *least;

	if (!slowest)
		g_hash_table_insert(event->state, (void *)call->site,
				    slowest = g_new0(struct slowest, 1));
	if (++slowest->calls == CALLS_PER_SERIES)
		*slowest = (struct slowest){ 0 };
	least = slowest->ns;
	for (size_t i = 1; i < DURATION_SLOWEST; i++)
		least = slowest->ns[i] < *least ? &slowest->ns[i] : least;
	if (call->ns <= *least)
		return false;
	*least = call->ns;
	return true;
}

static uint64_t end_call(struct probe_event *event, const struct timed_call *call,
			 struct values *fields)
{
	uint64_t off_cpu_permille = (1000 * call->off_cpu_ns + call->ns / 2) / call->ns;

	if (is_among_slowest(event, call))
		memcpy(fields->data, call->kept.data, fields->size = call->kept.size);
	if (call->off_cpu_ns)
		values_add(fields,
			   (struct value){ FIELD_OFF_CPU, VALUE_UNSIGNED, off_cpu_permille, NULL });
	return call->ns;
}

const struct event_class latency_class = {
	EVENT_LATENCY, "durations of the functions of --latency", "ns", .every_hit = true,
	PROBED(TRAIT_RETURNS | TRAIT_DURATIONS, .needs_tasks = true, .needs_signatures = true,
	       .open = open_event, .close = close_event, .start = forget_slowest,
	       .cut = forget_slowest, .reset = forget_slowest, .begin_call = begin_call,
	       .end_call = end_call, .list_fields = probe_list_arguments)
};
