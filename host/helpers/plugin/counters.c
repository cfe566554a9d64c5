#include "host/helpers/plugin/counters.h"

#include "base/hash.h"
#include "host/helpers/plugin/clock.h"
#include "host/model/random.h"

#define INDEX_SLOTS (2 * TCG_MAX_COUNTERS)

/* A restart waits for the next block. Until then, each instruction may need a new counter. */
#define SPARE_COUNTERS 16384

/* A counter that can borrow a stack takes its own once it has counted a period divided by this. */
#define BORROWING_SHARE 4

/*
 * A restart writes out what has been counted, so one must come regularly in case the run is killed.
 * The host's clock would make runs differ, so the interval is measured in the work that the guest
 * has caused. It doubles from FIRST_WORK up to MOST_WORK, which takes about a second.
 */
#define FIRST_WORK 500000
#define MOST_WORK 16000000
#define STOP_WORK 100
#define LONGEST_SLEEP_NS 500000000

int64_t counters_work_left = FIRST_WORK;

static int64_t work = FIRST_WORK;
static uint64_t restarted_ns;
static struct vcpu *vcpus[TCG_MAX_VCPUS];
static uint32_t generation = 1;		    /* grows at each restart, and is never 0 */
static uint32_t index_of_keys[INDEX_SLOTS]; /* a counter's number, plus one */
static GHashTable *keys_with_stack;	    /* as from tcg_stack_key() */

/* From half the period to one and a half, so that no loop stays in step with it. */
static uint64_t draw_period(struct vcpu *vcpu, unsigned event)
{
	uint64_t period = shared->events[event].period;

	return period - period / 2 + random_next(&vcpu->random) % (period | 1);
}

void counters_adopt(struct vcpu *vcpu)
{
	keys_with_stack = keys_with_stack ?: g_hash_table_new(NULL, NULL);
	vcpus[vcpu->index] = vcpu;
	owner_init(&vcpu->owner, vcpu->index);
	vcpu->owner.key.function = generation;
	vcpu->random = shared->seed * TCG_MAX_VCPUS + vcpu->index;
	vcpu->event_count = shared->event_count;
	for (unsigned i = 0; i < vcpu->event_count; i++)
		vcpu->events[i] =
			(struct event_counter){ &vcpu->core->counts[shared->events[i].count], 0,
						draw_period(vcpu, i) };
}

static uint32_t add_counter(union tcg_key key)
{
	uint32_t number = shared->counter_count;
	struct tcg_counter *counter = tcg_counter(shared, number);

	memset(counter, 0, tcg_counter_size(shared));
	counter->key = key;
	counter->created.ns = model_clock.ticks / TICKS_PER_NS;
	shared->counter_count = number + 1;
	if (number + SPARE_COUNTERS >= TCG_MAX_COUNTERS)
		shared->wants_restart = true;
	return number;
}

static uint32_t find_counter(union tcg_key key)
{
	size_t slot = hash_word(key.word) % INDEX_SLOTS;

	while (index_of_keys[slot] &&
	       tcg_counter(shared, index_of_keys[slot] - 1)->key.word != key.word)
		slot = (slot + 1) % INDEX_SLOTS;
	if (!index_of_keys[slot])
		index_of_keys[slot] = add_counter(key) + 1;
	return index_of_keys[slot] - 1;
}

struct tcg_counter *counters_find(struct vcpu *vcpu, struct segment *segment)
{
	struct recent_counter *recent =
		&vcpu->recent_counters[segment->function % VCPU_RECENT_COUNTERS];
	union tcg_key key = vcpu->owner.key;

	key.irqs_off |= segment->follows_cli;
	if (recent->owner != key.word || recent->function != segment->function) {
		*recent = (struct recent_counter){ key.word, segment->function, 0 };
		key.function = segment->function;
		recent->number = find_counter(key);
	}
	segment->owner = vcpu->owner.key.word;
	return segment->counter = tcg_counter(shared, recent->number);
}

void counters_restart(const struct vcpu *vcpu)
{
	clock_publish();
	plugin_stop(plugin_prepare_stop(vcpu->index, TCG_STOP_RESTART, vcpu->gva));
	shared->wants_restart = false;
	counters_work_left = work;
	work = MIN(2 * work, MOST_WORK);
	restarted_ns = shared->clock_ns;
	shared->counter_count = 0;
	memset(index_of_keys, 0, sizeof(index_of_keys));
	g_hash_table_remove_all(keys_with_stack);
	generation = generation % (TCG_MAX_FUNCTIONS - 1) + 1;
	for (unsigned i = 0; i < shared->vcpu_count; i++) {
		struct vcpu *each = vcpus[i];

		if (each)
			each->owner.key.function = generation;
		if (each && each->counter)
			each->counter = counters_find(each, each->segment);
	}
}

void counters_before_sleep(const struct vcpu *vcpu, uint64_t until_ns)
{
	if (vcpu->counter && until_ns >= restarted_ns + LONGEST_SLEEP_NS)
		counters_restart(vcpu);
}

void counters_resume(struct vcpu *vcpu)
{
	for (struct event_counter *event = vcpu->events; event < vcpu->events + vcpu->event_count;
	     event++) {
		event->due += *event->count - event->seen;
		event->seen = *event->count;
	}
}

void counters_add_unseen(struct vcpu *vcpu)
{
	for (unsigned i = 0; vcpu->counter && i < vcpu->event_count; i++) {
		struct event_counter *event = &vcpu->events[i];

		vcpu->counter->sums[i].count += *event->count - event->seen;
		event->seen = *event->count;
	}
}

/*
 * Which instruction of the step that begins at @op took the count of @event to @due. A branch is
 * the last of its step, and an access or a fetch the first.
 */
static const struct op *precise_ip(const struct vcpu *vcpu, const struct op *op, unsigned event,
				   uint64_t due)
{
	const struct core *core = vcpu->core;
	uint64_t number = core->counts[MODEL_INSTRUCTIONS] - (uint64_t)(vcpu->next - op);
	enum model_count kind = shared->events[event].count;
	const struct op *end = MIN(vcpu->next, vcpu->block->ops + vcpu->segment->end);

	for (; op + 1 < end; op++, number++)
		if (kind == MODEL_CYCLES       ? core->window[number % WINDOW_SIZE] >= TICKS(due) :
		    kind == MODEL_INSTRUCTIONS ? number + 1 >= due :
						 kind != MODEL_BRANCHES)
			break;
	return op;
}

void counters_take_stack(struct vcpu *vcpu, unsigned event_index, const struct step *step)
{
	struct event_counter *event = &vcpu->events[event_index];
	struct tcg_sum *sum = &vcpu->counter->sums[event_index];
	bool overflows = event->seen >= event->due;
	bool is_first = g_hash_table_add(
		keys_with_stack,
		GSIZE_TO_POINTER(tcg_stack_key(vcpu->counter->key, vcpu->owner.task.name_number,
					       event_index)));
	struct tcg_stop *stop;

	if (!overflows && !is_first && !sum->fallback_due) {
		sum->fallback_due =
			sum->count + shared->events[event_index].period / BORROWING_SHARE;
		return;
	}
	stop = plugin_prepare_stop(
		vcpu->index, overflows ? TCG_STOP_OVERFLOW : TCG_STOP_FALLBACK_STACK, step->gva);
	stop->last_gva =
		vcpu->gva +
		precise_ip(vcpu, step->first, event_index, overflows ? event->due : 0)->offset;
	if (overflows)
		event->due = MAX(event->due + draw_period(vcpu, event_index), event->seen + 1);
	counters_work_left -= STOP_WORK;
	stop->counter = tcg_counter_number(shared, vcpu->counter);
	stop->event = event_index;
	stop->last_size = step->branch_size;
	stop->data_gva = model_count_is_of_misses(shared->events[event_index].count) ?
				 vcpu->core->caches.missed_gva :
				 step->data_gva;
	stop->transfer = vcpu->core->caches.transfer;
	clock_publish();
	if (!plugin_stop(stop))
		sum->fallback_due = UINT64_MAX;
	else if (stop->task.has_moved)
		vcpu->owner.knows_places = false;
}
