/* What sample_emit() makes of a sample, and what the sampler remembers between samples. */
#include "tests/unit/unit.h"

#include "tests/unit/fake_guest.h"

#define THUNKS 0xffffffffc0001000ULL

static void emit_hit(struct fake_guest *fake, struct sampler *sampler, uint64_t size,
		     uint32_t events, struct sample *sample)
{
	struct vcpu_stop stop = { .regs = fake->regs };

	stop.regs.ip = fake_function(1);
	sample_init(sample, SAMPLE_KERNEL);
	values_add(&sample->fields, (struct value){ "size", VALUE_UNSIGNED, size, NULL });
	sample_emit(sample, sampler_enter(sampler, &stop),
		    &(struct capture){ .extent = CAPTURE_STACK }, events, 1);
}

TEST(the_period_counts_the_hits_that_pass_the_filter)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	OWNED(filter) filter = filter_parse("size >= 10", NULL);
	const struct event_rules rules = { .exact = 1, .filtered = 1, .periods = { 3 } };
	OWNED(sampler) sampler =
		fake_sampler(fake, (struct sampler_config){ .events = rules, .filter = filter });
	struct sample sample;

	for (uint64_t size = 0; size < 17; size++) {
		emit_hit(fake, sampler, size, 1, &sample);
		/* A hit that is dropped is not captured. */
		assert_int_equal(sample.stack.depth > 0, size == 12 || size == 15);
	}
	sampler_reset(sampler);
	for (uint64_t size = 20; size < 23; size++)
		emit_hit(fake, sampler, size, 1, &sample);
	for (const uint64_t *size = (const uint64_t[]){ 12, 15, 22, 0 }; *size; size++) {
		assert_true(fake_next_sample(sampler, &sample));
		assert_int_equal(values_get(&sample.fields, "size").number, *size);
		assert_int_equal(sample.row.period, 3);
		assert_int_equal(sample.stack.frames[0].address, fake_function(1));
	}
	assert_false(fake_next_sample(sampler, &sample));
}

TEST(each_event_of_a_sample_has_its_own_rules)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	OWNED(filter) filter = filter_parse("size >= 10", NULL);
	const struct event_rules rules = { .filtered = 1, .user_only = 2, .kernel_only = 4 };
	OWNED(sampler) sampler =
		fake_sampler(fake, (struct sampler_config){ .events = rules, .filter = filter });
	struct sample sample;
	uint32_t events = 0;

	emit_hit(fake, sampler, 0, 15, &sample);
	while (fake_next_sample(sampler, &sample))
		events |= 1U << sample.row.event;
	assert_int_equal(events, 4 | 8);
}

TEST(a_kept_sample_has_the_time_at_which_it_is_emitted)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	OWNED(sampler) sampler = fake_sampler(fake, (struct sampler_config){ .events.exact = 1 });
	g_autofree struct packed_sample *kept = NULL;
	_Atomic uint64_t simulated_ns = 100;
	struct sample sample;

	fake->clock.simulated_ns = &simulated_ns;
	fake->regs.ip = fake_function(2);
	fake_capture(fake, sampler, &sample);
	kept = sample_pack(&sample);
	simulated_ns = 500;
	for (uint64_t time_ns = 500; time_ns < 502; time_ns++) {
		sample_unpack(&sample, kept);
		sample_emit(&sample, sampler_vcpu(sampler, 0), NULL, 1, 400);
		assert_true(fake_next_sample(sampler, &sample));
		assert_int_equal(sample.row.time_ns, time_ns);
		assert_int_equal(sample.stack.frames[0].address, fake_function(2));
	}
}

TEST(a_full_ring_counts_each_sample_that_it_loses)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	OWNED(sampler) sampler = fake_sampler(fake, (struct sampler_config){ 0 });
	g_autofree uint8_t *record = g_malloc(RING_MAX_RECORD);
	const unsigned taken = 100000;
	struct sample sample;
	uint64_t kept = 0;

	sample_init(&sample, SAMPLE_IDLE);
	for (unsigned i = 0; i < taken; i++)
		sample_emit(&sample, sampler_vcpu(sampler, 0), NULL, 1, 1);
	while (ring_pop(sampler_ring(sampler_vcpu(sampler, 0)), record))
		kept++;
	assert_in_range(kept, 1, taken - 1);
	assert_int_equal(kept + sampler_losses(sampler, LOSS_RING_FULL), taken);
}

static bool is_named(struct fake_guest *fake, struct sampler *sampler)
{
	struct sample sample;

	fake_capture(fake, sampler, &sample);
	return sample.stack.frames[0].object != FRAME_NO_OBJECT;
}

/* A page of thunks is known by the INT3s at its start, and by the jump at the address itself. */
TEST(a_failed_search_for_code_is_repeated_only_once_the_code_changes)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	OWNED(sampler) sampler = fake_sampler(fake, (struct sampler_config){ 0 });
	uint8_t traps[32];

	fake->regs.ip = THUNKS + sizeof(traps);
	fake_write(fake, fake->regs.ip, "\xff\xe0\xcc", 3);
	for (unsigned i = 0; i < 3; i++)
		assert_false(is_named(fake, sampler));
	memset(traps, 0xcc, sizeof(traps));
	fake_write(fake, THUNKS, traps, sizeof(traps));
	assert_false(is_named(fake, sampler));
	fake_write(fake, fake->regs.ip, "\xff\xe1\xcc", 3);
	assert_true(is_named(fake, sampler));
}

RUN_TESTS(T(the_period_counts_the_hits_that_pass_the_filter),
	  T(each_event_of_a_sample_has_its_own_rules),
	  T(a_kept_sample_has_the_time_at_which_it_is_emitted),
	  T(a_full_ring_counts_each_sample_that_it_loses),
	  T(a_failed_search_for_code_is_repeated_only_once_the_code_changes))
