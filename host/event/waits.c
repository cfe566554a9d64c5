#include "host/event/waits.h"

#define MAX_WAITS (1U << 16) /* under way at once */

static GHashTable *table_of(const struct probe_event *event)
{
	return ((struct waits *)event->state)->table;
}

static unsigned doubts_of(const struct probe_event *event)
{
	return ((struct waits *)event->state)->doubts + event->traces->hotplugs;
}

static void free_wait(void *wait)
{
	g_free(((struct wait *)wait)->sample);
	g_free(wait);
}

void waits_open(struct probe_event *event)
{
	((struct waits *)event->state)->table = g_hash_table_new_full(NULL, NULL, NULL, free_wait);
}

void waits_close(struct probe_event *event)
{
	g_hash_table_unref(table_of(event));
}

/* The ends of those that were under way may not have been seen. */
void waits_start(struct probe_event *event)
{
	LOCKED(&event->lock);

	g_hash_table_remove_all(table_of(event));
}

static void cut_wait(void *key, void *wait, void *context)
{
	const struct probe_event *event = context;

	if (((struct wait *)wait)->confirmed && !wait_may_have_ended(event, wait))
		wait_emit(event, sampler_spare_vcpu(event->sampler), wait);
}

void waits_cut(struct probe_event *event)
{
	LOCKED(&event->lock);

	g_hash_table_foreach(table_of(event), cut_wait, event);
}

static void reset_wait(void *key, void *wait, void *sampler)
{
	((struct wait *)wait)->start = sampler_now(sampler);
}

void waits_reset(struct probe_event *event)
{
	LOCKED(&event->lock);

	g_hash_table_foreach(table_of(event), reset_wait, event->sampler);
}

struct wait *waits_begin(struct probe_event *event, struct sampler_vcpu *vcpu, uint64_t key,
			 struct sample *sample)
{
	struct wait *wait;

	if (g_hash_table_size(table_of(event)) >= MAX_WAITS) {
		sampler_count_loss(vcpu, LOSS_PROBE, 1);
		return NULL;
	}
	sample->row.vcpu = (uint16_t)vcpu->index;
	wait = g_new(struct wait, 1);
	*wait = (struct wait){ sample_pack(sample), sampler_now(event->sampler), false,
			       doubts_of(event) };
	g_hash_table_insert(table_of(event), GSIZE_TO_POINTER(key), wait);
	return wait;
}

struct wait *waits_find(const struct probe_event *event, uint64_t key)
{
	return g_hash_table_lookup(table_of(event), GSIZE_TO_POINTER(key));
}

void waits_drop(struct probe_event *event, uint64_t key)
{
	g_hash_table_remove(table_of(event), GSIZE_TO_POINTER(key));
}

bool wait_may_have_ended(const struct probe_event *event, const struct wait *wait)
{
	return wait->doubts != doubts_of(event);
}

void wait_emit(const struct probe_event *event, struct sampler_vcpu *vcpu, struct wait *wait)
{
	struct sample sample;

	sample_unpack(&sample, wait->sample);
	sample.time = sampler_now(event->sampler);
	sample_emit(&sample, vcpu, NULL, 1U << event->number,
		    guest_time_between(wait->start, sample.time));
	wait->start = sample.time;
}
