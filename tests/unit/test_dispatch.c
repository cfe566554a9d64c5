/* What becomes of a tick in each mode. */
#include "tests/unit/unit.h"

#include "host/guest/dispatch.h"
#include "tests/unit/fake_guest.h"

#define KVM_WAIT (fake_function(15) + 0x80)
#define DELAY_TSC (fake_function(14) + 0x80)

struct scene {
	struct fake_guest *fake;
	struct dispatch dispatch;
	enum target_mode mode; /* the vCPU's own */
	struct vcpu_stop stop;
	struct sample sample; /* the last that was taken off the ring */
};

static int set_up(void **state)
{
	struct scene *scene = *state = g_new0(struct scene, 1);

	scene->fake = fake_guest_new(4);
	symtab_add(scene->fake->kernel.symtab, KVM_WAIT, 0, 't', "kvm_wait");
	symtab_add(scene->fake->kernel.symtab, DELAY_TSC, 0, 't', "delay_tsc");
	symtab_finish(scene->fake->kernel.symtab);
	scene->dispatch.sampler = fake_sampler(scene->fake, (struct sampler_config){ 0 });
	scene->dispatch.timer_events = 1;
	scene->stop = (struct vcpu_stop){ .regs = scene->fake->regs, .started = true };
	scene->stop.regs.ip = fake_function(1);
	return 0;
}

static int tear_down(void **state)
{
	struct scene *scene = *state;

	sampler_free(scene->dispatch.sampler);
	fake_guest_free(scene->fake);
	g_free(scene);
	return 0;
}

static enum timer_order serve(struct scene *scene, enum target_mode mode, struct tick tick)
{
	scene->dispatch.mode = mode;
	return dispatch_serve(&scene->dispatch, &scene->mode, &scene->stop, tick);
}

/* Its period is 0 if the ring has none. */
static struct sample_row next_sample(struct scene *scene)
{
	return fake_next_sample(scene->dispatch.sampler, &scene->sample) ? scene->sample.row :
									   (struct sample_row){ 0 };
}

TEST(a_tick_belongs_to_the_mode_before_its_stop)
{
	assert_int_equal(serve(*state, TARGET_SAMPLE, (struct tick){ 1, 0 }), TIMER_RESTART);
	assert_int_equal(serve(*state, TARGET_SAMPLE, (struct tick){ 2, 0 }), TIMER_CONTINUE);
	assert_int_equal(serve(*state, TARGET_RUN, (struct tick){ 3, 0 }), TIMER_STOP);
	assert_int_equal(serve(*state, TARGET_RUN, (struct tick){ 4, 0 }), TIMER_STOP);
	assert_int_equal(next_sample(*state).period, 2);
	assert_int_equal(next_sample(*state).period, 3);
	assert_int_equal(next_sample(*state).period, 0);
}

TEST(a_look_finds_the_kernel_and_takes_no_sample)
{
	struct scene *scene = *state;

	scene->mode = TARGET_LOOK;
	assert_int_equal(serve(scene, TARGET_LOOK, (struct tick){ 1, 1 }), TIMER_CONTINUE);
	assert_non_null(sampler_codemap(scene->dispatch.sampler)->core);
	assert_int_equal(next_sample(scene).period, 0);
}

static enum sample_state state_of_tick(struct scene *scene, struct tick tick)
{
	struct sample_row sample;

	scene->mode = TARGET_SAMPLE;
	serve(scene, TARGET_SAMPLE, tick);
	sample = next_sample(scene);
	assert_int_equal(sample.period, tick.weight_ns + tick.stolen_ns);
	return sample.state;
}

TEST(time_that_is_not_the_guests_goes_to_no_function)
{
	const struct tick tick = { .weight_ns = 5 };
	struct scene *scene = *state;

	assert_int_equal(state_of_tick(scene, tick), SAMPLE_KERNEL);
	assert_int_equal(state_of_tick(scene, (struct tick){ .stolen_ns = 6 }), SAMPLE_STEAL);
	scene->stop.halted = true;
	assert_int_equal(state_of_tick(scene, tick), SAMPLE_IDLE);
	scene->stop.in_device = true;
	assert_int_equal(state_of_tick(scene, tick), SAMPLE_VMM);
	scene->stop.in_probe = true;
	assert_int_equal(state_of_tick(scene, tick), SAMPLE_PROBE);
}

TEST(a_halt_for_a_spinlock_is_not_idle)
{
	struct scene *scene = *state;
	const struct tick tick = { .weight_ns = 5 };

	scene->stop.halted = true;
	scene->stop.regs.gpr[GPR_SP] = FAKE_STACK;
	fake_write_u64(scene->fake, FAKE_STACK, fake_function(2) + 5);
	assert_int_equal(state_of_tick(scene, tick), SAMPLE_IDLE);
	fake_write_u64(scene->fake, FAKE_STACK, KVM_WAIT + 5);
	assert_int_equal(state_of_tick(scene, tick), SAMPLE_KERNEL);
	scene->stop.another_waits = true;
	assert_int_equal(state_of_tick(scene, tick), SAMPLE_STEAL);
}

/* The vCPU stops just after a `pause` in the function at @start_gva. */
static enum sample_state state_of_spin(struct scene *scene, uint64_t start_gva)
{
	fake_write(scene->fake, start_gva + 0x40, "\xf3\x90", 2);
	scene->stop.regs.ip = start_gva + 0x42;
	scene->stop.regs.gpr[GPR_SP] = FAKE_STACK;
	return state_of_tick(scene, (struct tick){ .weight_ns = 5 });
}

TEST(a_spin_is_steal_only_while_another_vcpu_waits_for_a_host_cpu)
{
	struct scene *scene = *state;

	assert_int_equal(state_of_spin(scene, fake_function(3)), SAMPLE_KERNEL);
	scene->stop.another_waits = true;
	assert_int_equal(state_of_spin(scene, fake_function(3)), SAMPLE_STEAL);
	scene->stop.another_waits = false;
	assert_int_equal(state_of_spin(scene, fake_function(3)), SAMPLE_KERNEL);
}

TEST(work_and_delays_are_the_guests_own_while_another_vcpu_waits)
{
	struct scene *scene = *state;

	scene->stop.another_waits = true;
	assert_int_equal(state_of_tick(scene, (struct tick){ .weight_ns = 5 }), SAMPLE_KERNEL);
	assert_int_equal(state_of_spin(scene, DELAY_TSC), SAMPLE_KERNEL);
}

TEST(a_vcpu_that_has_not_started_gives_no_sample)
{
	struct scene *scene = *state;

	scene->mode = TARGET_SAMPLE;
	scene->stop.started = false;
	serve(scene, TARGET_SAMPLE, (struct tick){ 1, 1 });
	assert_int_equal(next_sample(scene).period, 0);
}

TEST(a_vcpu_that_ran_on_while_it_was_read_gives_a_loss)
{
	struct scene *scene = *state;
	atomic_bool let_go = false;

	scene->stop.let_go = &let_go;
	assert_int_equal(state_of_tick(scene, (struct tick){ .weight_ns = 5 }), SAMPLE_KERNEL);
	let_go = true;
	serve(scene, TARGET_SAMPLE, (struct tick){ .weight_ns = 5 });
	assert_int_equal(next_sample(scene).period, 0);
	assert_int_equal(sampler_losses(scene->dispatch.sampler, LOSS_LET_GO), 1);
}

static uint32_t object_of_tick(struct scene *scene)
{
	assert_int_equal(state_of_tick(scene, (struct tick){ .weight_ns = 5 }), SAMPLE_KERNEL);
	return scene->sample.stack.frames[0].object;
}

TEST(another_kernel_at_the_same_address_gets_no_names)
{
	struct scene *scene = *state;

	assert_int_not_equal(object_of_tick(scene), FRAME_NO_OBJECT);
	fake_write(scene->fake, FAKE_DATA, "Linux version 1", 15);
	assert_int_equal(object_of_tick(scene), FRAME_NO_OBJECT);
}

#define S(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

RUN_TESTS(S(a_tick_belongs_to_the_mode_before_its_stop),
	  S(a_look_finds_the_kernel_and_takes_no_sample),
	  S(time_that_is_not_the_guests_goes_to_no_function), S(a_halt_for_a_spinlock_is_not_idle),
	  S(a_spin_is_steal_only_while_another_vcpu_waits_for_a_host_cpu),
	  S(work_and_delays_are_the_guests_own_while_another_vcpu_waits),
	  S(a_vcpu_that_ran_on_while_it_was_read_gives_a_loss),
	  S(another_kernel_at_the_same_address_gets_no_names),
	  S(a_vcpu_that_has_not_started_gives_no_sample))
