#include "host/target/tcg_model/attribution.h"

#include "base/sorted.h"
#include "base/text.h"
#include "host/model/random.h"
#include "host/target/tcg_model/data_fields.h"
#include "host/target/tcg_model/insn_counts.h"
#include "host/target/tcg_model/keys.h"
#include "x86/rewind.h"

#define FIRST_FALLBACK_SHARE 64 /* a fallback stack is kept up to a period divided by this */

/* A mark is stamped within this time of its flush. The next flush's samples must be later. */
#define MARK_ROOM_NS 100

/* The host's state for one struct tcg_sum. */
struct sum_state {
	uint64_t flushed, flushed_instructions; /* the totals at the last flush */
	uint64_t count, instructions;		/* what this flush has yet to put in samples */
	uint32_t overflows;			/* how many samples are to share that */
};

/* The stacks that function counters can borrow; see tcg_stack_key(). */
struct stacks {
	struct packed_sample *fallback;
	GPtrArray *overflows;
	guint lent; /* how often, so that the overflows take turns */
};

/* One part of a sum, which becomes a sample at the next flush. */
struct share {
	struct guest_time time;
	uint32_t counter, event;
	const struct packed_sample *stack; /* or NULL */
};

struct attribution {
	struct sampler *sampler;
	struct tcg_shared *shared;
	GPtrArray *notes;
	struct keys *keys;
	struct data_names *names; /* NULL unless an event has addresses of data */
	struct insn_counts insn_counts;
	uint32_t event_masks[TCG_MAX_EVENTS]; /* the plan's events that each one counts */
	GArray *sums;
	GHashTable *stacks;
	GArray *shares; /* between flushes, those of the overflows */
	struct guest_time flushed;
	uint64_t random;
};

static void add_event(struct attribution *attribution, unsigned number, enum model_count count,
		      uint64_t period)
{
	struct tcg_shared *shared = attribution->shared;
	unsigned event = 0;

	while (event < shared->event_count && shared->events[event].count != count)
		event++;
	shared->event_count += event == shared->event_count;
	shared->events[event].count = count;
	shared->events[event].period = MIN(shared->events[event].period ?: period, period);
	shared->sums_stalls |= count == MODEL_BACKEND_STALLS;
	attribution->event_masks[event] |= 1U << number;
	if (model_count_has_data_address(count) && !attribution->names)
		attribution->names = data_names_new(attribution->sampler);
}

static void free_stacks(void *pointer)
{
	struct stacks *stacks = pointer;

	g_free(stacks->fallback);
	g_ptr_array_unref(stacks->overflows);
	g_free(stacks);
}

struct attribution *attribution_new(const struct target_config *config, struct tcg_shared *shared)
{
	struct attribution *attribution = g_new0(struct attribution, 1);

	attribution->sampler = config->sampler;
	attribution->shared = shared;
	attribution->notes = config->notes;
	attribution->random = shared->seed;
	attribution->keys = keys_new(config, shared);
	insn_counts_init(&attribution->insn_counts, shared);
	attribution->sums = g_array_new(false, true, sizeof(struct sum_state));
	attribution->stacks = g_hash_table_new_full(NULL, NULL, NULL, free_stacks);
	attribution->shares = g_array_new(false, false, sizeof(struct share));
	for (unsigned i = 0; i < config->events->count; i++) {
		const struct event *each = &config->events->events[i];

		if (each->model_period)
			add_event(attribution, i, each->model_count, each->model_period);
	}
	return attribution;
}

void attribution_free(struct attribution *attribution)
{
	if (attribution->shared->is_out_of_insn_counters)
		text_add(attribution->notes,
			 "the guest ran more distinct code than there are counters, "
			 "so in the last of it only whole functions are exact\n"
			 "Profile a shorter run.");
	keys_free(attribution->keys);
	g_clear_pointer(&attribution->names, data_names_free);
	insn_counts_clear(&attribution->insn_counts);
	g_array_unref(attribution->sums);
	g_hash_table_unref(attribution->stacks);
	g_array_unref(attribution->shares);
	g_free(attribution);
}

static struct sum_state *sum_state_of(const struct attribution *attribution, uint32_t counter,
				      unsigned event)
{
	guint index = counter * attribution->shared->event_count + event;

	if (index >= attribution->sums->len)
		g_array_set_size(attribution->sums, index + 1);
	return &g_array_index(attribution->sums, struct sum_state, index);
}

static struct stacks *stacks_of(const struct attribution *attribution, uint32_t counter,
				unsigned event)
{
	void *key = GSIZE_TO_POINTER(keys_stack_key(
		attribution->keys, tcg_counter(attribution->shared, counter)->key, event));
	struct stacks *stacks = g_hash_table_lookup(attribution->stacks, key);

	if (!stacks) {
		stacks = g_new0(struct stacks, 1);
		stacks->overflows = g_ptr_array_new_with_free_func(g_free);
		g_hash_table_insert(attribution->stacks, key, stacks);
	}
	return stacks;
}

static struct packed_sample *capture(struct attribution *attribution, unsigned vcpu,
				     struct tcg_stop *stop)
{
	struct vcpu_stop seen = { vcpu, .regs = stop->regs };
	enum model_count count = attribution->shared->events[stop->event].count;
	struct sampler_vcpu *entered;
	struct sample sample;
	struct paging paging;

	if (stop->last_size && stop->paged) {
		paging_enter(&paging, sampler_ram(attribution->sampler), &seen.regs);
		rewind_insn(&paging, stop->last_gva, stop->last_size, &seen.regs);
	}
	sample_init(&sample, SAMPLE_KERNEL);
	entered = sampler_enter(attribution->sampler, &seen);
	sample_capture(&sample, entered, &(struct capture){ CAPTURE_STACK, .gva = stop->last_gva });
	if (model_count_has_data_address(count))
		data_fields_add(&sample, attribution->names, entered, stop, count);
	return sample_pack(&sample);
}

/*
 * Reservoir sampling: the next fallback stack replaces this one at @count divided by a uniform
 * random number. The one that remains is then equally likely to be from any part of the count.
 */
static uint64_t draw_next_fallback(struct attribution *attribution, uint64_t count)
{
	const uint64_t steps = 1 << 16;

	return count * steps / (random_next(&attribution->random) % steps + 1);
}

static void take_stack(struct attribution *attribution, unsigned vcpu, struct tcg_stop *stop)
{
	struct tcg_sum *sum = &tcg_counter(attribution->shared, stop->counter)->sums[stop->event];
	struct stacks *stacks = stacks_of(attribution, stop->counter, stop->event);
	struct packed_sample *taken = capture(attribution, vcpu, stop);

	if (stop->reason == TCG_STOP_OVERFLOW) {
		g_ptr_array_add(stacks->overflows, taken);
		g_array_append_vals(attribution->shares,
				    &(struct share){ sampler_now(attribution->sampler),
						     stop->counter, stop->event, .stack = taken },
				    1);
		sum_state_of(attribution, stop->counter, stop->event)->overflows++;
		sum->fallback_due = UINT64_MAX;
	} else {
		g_free(stacks->fallback);
		stacks->fallback = taken;
		sum->fallback_due =
			MAX(draw_next_fallback(attribution, sum->count),
			    attribution->shared->events[stop->event].period / FIRST_FALLBACK_SHARE);
	}
	stop->task.has_moved = keys_task_has_moved(attribution->keys, vcpu);
}

/* The plugin then drops its function counters, and takes new fallback stacks. */
static void restart(struct attribution *attribution)
{
	attribution_flush(attribution);
	attribution->shared->counter_count = 0;
	g_array_set_size(attribution->sums, 0);
	g_hash_table_remove_all(attribution->stacks);
}

void attribution_serve(struct attribution *attribution, unsigned vcpu, struct tcg_stop *stop)
{
	if (stop->reason == TCG_STOP_NEW_CODE)
		keys_name_function(attribution->keys, vcpu, stop);
	else if (stop->reason == TCG_STOP_NEW_TASK)
		keys_name_task(attribution->keys, vcpu, stop);
	else if (stop->reason == TCG_STOP_RESTART)
		restart(attribution);
	else
		take_stack(attribution, vcpu, stop);
}

static const struct packed_sample *borrow(struct stacks *stacks)
{
	const GPtrArray *overflows = stacks->overflows;

	return overflows->len ? overflows->pdata[stacks->lent++ % overflows->len] :
				stacks->fallback;
}

/* Reads what is new in a sum. Without an overflow, it gets one share with a borrowed stack. */
static void read_sum(struct attribution *attribution, uint32_t number, unsigned event,
		     struct guest_time now)
{
	const volatile struct tcg_counter *counter = tcg_counter(attribution->shared, number);
	struct sum_state *sum_state = sum_state_of(attribution, number, event);
	struct share share = { .counter = number, .event = event };
	uint64_t instructions = counter->instructions;
	uint64_t count = attribution->shared->events[event].count == MODEL_INSTRUCTIONS ?
				 instructions :
				 counter->sums[event].count;

	if (count == sum_state->flushed)
		return;
	sum_state->count = count - sum_state->flushed;
	sum_state->instructions = instructions - sum_state->flushed_instructions;
	sum_state->flushed = count;
	sum_state->flushed_instructions = instructions;
	if (sum_state->overflows)
		return;
	sum_state->overflows = 1;
	share.time.ns =
		MIN(MAX(counter->created.ns, attribution->flushed.ns + MARK_ROOM_NS), now.ns);
	share.stack = borrow(stacks_of(attribution, number, event));
	g_array_append_val(attribution->shares, share);
}

static bool is_in(const struct sample_place *place, struct frame frame)
{
	const struct function *function = &place->function;

	return frame.object == place->frame.object &&
	       (!function->end ||
		(frame.address >= function->low && frame.address < function->end));
}

/* The callers come from the share's stack. The function, task and context are exact, from @key. */
static void make_sample(const struct attribution *attribution, const struct share *share,
			union tcg_key key, struct sample *sample)
{
	const struct sample_place *place = keys_place(attribution->keys, key.function);
	const struct task *task = keys_task(attribution->keys, key);
	const struct packed_sample *stack = share->stack;
	bool has_leaf = stack && stack->depth && is_in(place, stack->frames[0]);

	if (stack && stack->row.state == place->state)
		sample_unpack(sample, stack);
	else
		sample_init(sample, place->state);
	if (place->state == SAMPLE_KERNEL || place->state == SAMPLE_USER)
		sample->stack.depth = MAX(sample->stack.depth, 1);
	sample->stack.frames[0] = has_leaf ? stack->frames[0] : place->frame;
	sample->time = share->time;
	sample->has_task = task;
	sample->task = task ? *task : (struct task){ 0 };
	sample->row.context = MIN(key.context, CONTEXT_NMI);
	sample->row.flags &= ~SAMPLE_IRQS_OFF;
	sample->row.flags |= key.irqs_off && place->state == SAMPLE_KERNEL ? SAMPLE_IRQS_OFF : 0;
}

static void give_share(struct attribution *attribution, const struct share *share)
{
	struct sum_state *sum_state = sum_state_of(attribution, share->counter, share->event);
	uint64_t count = sum_state->count / sum_state->overflows;
	uint64_t instructions = count ? sum_state->instructions / sum_state->overflows : 0;
	union tcg_key key = tcg_counter(attribution->shared, share->counter)->key;
	unsigned vcpu = MIN(key.vcpu, sampler_config(attribution->sampler)->vcpus - 1);
	struct sample sample;

	sum_state->overflows--;
	sum_state->count -= count;
	sum_state->instructions -= instructions;
	make_sample(attribution, share, key, &sample);
	for (uint64_t weight = count; count; count -= weight) {
		if (attribution->shared->counts_each_instruction)
			instructions = weight =
				insn_counts_take(&attribution->insn_counts, key.function, count,
						 &sample.stack.frames[0].address);
		sample.row.instructions = instructions;
		sample_emit(&sample, sampler_vcpu(attribution->sampler, vcpu), NULL,
			    attribution->event_masks[share->event], weight);
	}
}

static int compare_times(const void *left, const void *right)
{
	const struct share *a = left, *b = right;

	return COMPARE(a->time.ns, b->time.ns);
}

/* Until the plugin restarts, what it counts goes on borrowing the stacks that we have. */
void attribution_flush(struct attribution *attribution)
{
	uint32_t used_count = MIN(attribution->shared->counter_count, TCG_MAX_COUNTERS);
	struct guest_time now = sampler_now(attribution->sampler);

	for (uint32_t counter = 0; counter < used_count; counter++)
		for (unsigned event = 0; event < attribution->shared->event_count; event++)
			read_sum(attribution, counter, event, now);
	insn_counts_read(&attribution->insn_counts);
	g_array_sort(attribution->shares, compare_times);
	for (guint i = 0; i < attribution->shares->len; i++)
		give_share(attribution, &g_array_index(attribution->shares, struct share, i));
	g_array_set_size(attribution->shares, 0);
	attribution->flushed = now;
	attribution->shared->wants_restart = true;
}
