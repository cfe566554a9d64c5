/* How a run ends, and when it samples, with a guest that only plays its part. */
#include "tests/unit/unit.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/error.h"
#include "host/guest/channel.h"
#include "host/session/health.h"
#include "host/session/session.h"

#define IMAGE_GVA 0xffffffff81000000ULL
#define POWERING_OFF 5 /* a system_state */

/* The kernel's image, at physical address 0. */
struct image {
	char banner[64];
	uint32_t panic_cpu, system_state, tainted_mask, die_counter, kexec_in_progress;
};

struct actor {
	struct target target;
	struct guest guest;
	struct machine machine;
	struct health health;
	struct kernel kernel;
	struct ram ram;
	struct image *image;
	int lines[LINE_COUNT]; /* the guest's ends */
	int signals[2];
	bool halted;
	enum target_end end;
	GString *calls; /* of the target: "r", "l" and "s" for the modes, and "0" for a reset */

	struct session *session;
	struct guest_clock clock;
	struct session_config config;
	struct session_result result;
};

static void set_mode(struct target *target, enum target_mode mode)
{
	g_string_append_c(((struct actor *)target)->calls, "rls"[mode]);
}

static void reset(struct target *target)
{
	g_string_append_c(((struct actor *)target)->calls, '0');
}

static void start(struct target *target)
{
}

static enum target_end stop(struct target *target, GError **error)
{
	enum target_end end = ((struct actor *)target)->end;

	if (end == TARGET_FAILED)
		(void)fail(error, "the machine broke");
	return end;
}

static bool is_halted(struct target *target)
{
	return ((struct actor *)target)->halted;
}

#define ADD_VARIABLE(symtab, name) \
	symtab_add(symtab, IMAGE_GVA + offsetof(struct image, name), 0, 'D', #name)

static void make_kernel(struct actor *actor)
{
	static char banner[] = "Linux version 6.1.0", release[] = "6.1.0";
	struct symtab *symtab = symtab_new();

	ADD_VARIABLE(symtab, panic_cpu);
	ADD_VARIABLE(symtab, system_state);
	ADD_VARIABLE(symtab, tainted_mask);
	ADD_VARIABLE(symtab, die_counter);
	ADD_VARIABLE(symtab, kexec_in_progress);
	symtab_finish(symtab);
	assert_true(ram_create(&actor->ram, 2 * MIB, false, NULL));
	actor->image = (struct image *)actor->ram.host;
	actor->image->panic_cpu = UINT32_MAX;
	g_strlcpy(actor->image->banner, banner, sizeof(actor->image->banner));
	actor->kernel = (struct kernel){ .start = IMAGE_GVA,
					 .end = IMAGE_GVA + sizeof(struct image),
					 .banner = banner,
					 .banner_address = IMAGE_GVA,
					 .release = release,
					 .symtab = symtab };
	actor->machine.kernel = &actor->kernel;
}

/* Of a guest that is booted to run a command. */
static int set_up(void **state)
{
	static const struct target_ops ops = { .set_mode = set_mode,
					       .start = start,
					       .stop = stop,
					       .reset = reset,
					       .is_halted = is_halted };
	static const struct guest_ops no_ops;
	struct actor *actor = *state = g_new0(struct actor, 1);

	make_kernel(actor);
	actor->target = (struct target){ &ops, ram_reader(&actor->ram), eventfd(0, EFD_CLOEXEC),
					 .notes = g_ptr_array_new_with_free_func(g_free) };
	guest_init(&actor->guest, &no_ops);
	actor->guest.machine = &actor->machine;
	health_init(&actor->health, &actor->guest);
	actor->guest.has_command = actor->guest.starts_our_init = true;
	for (unsigned line = 0; line < LINE_COUNT; line++) {
		int pair[2];

		assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
		actor->guest.lines[line] = pair[0];
		actor->lines[line] = pair[1];
	}
	assert_return_code(pipe(actor->signals), 0);
	actor->end = TARGET_STOPPED;
	actor->calls = g_string_new(NULL);
	actor->session = session_new();
	actor->config = (struct session_config){ .guest = &actor->guest,
						 .target = &actor->target,
						 .clock = &actor->clock,
						 .stream_fds = { -1, -1, -1 },
						 .console_fd = -1,
						 .control_fd = -1,
						 .signal_fd = actor->signals[0] };
	return 0;
}

static int tear_down(void **state)
{
	struct actor *actor = *state;

	for (unsigned line = 0; line < LINE_COUNT; line++) {
		close(actor->guest.lines[line]);
		close(actor->lines[line]);
	}
	close(actor->signals[0]);
	close(actor->signals[1]);
	close(actor->target.end_fd);
	g_ptr_array_unref(actor->target.notes);
	g_string_free(actor->calls, true);
	session_free(actor->session);
	session_result_clear(&actor->result);
	symtab_free(actor->kernel.symtab);
	ram_destroy(&actor->ram);
	g_free(actor);
	return 0;
}

static void say(const struct actor *actor, enum message_type type, const char *text)
{
	channel_send(&(struct channel){ .fd = actor->lines[LINE_VIRTIO] }, type, text,
		     strlen(text));
}

static void begin_command(const struct actor *actor)
{
	say(actor, MESSAGE_HELLO, "");
	say(actor, MESSAGE_START, "");
}

static void end_command(const struct actor *actor, int code)
{
	say(actor, MESSAGE_STOP, "");
	channel_send(&(struct channel){ .fd = actor->lines[LINE_VIRTIO] }, MESSAGE_EXIT,
		     &(struct message_exit){ .code = code }, sizeof(struct message_exit));
}

static void print(const struct actor *actor, const char *text)
{
	assert_true(fd_write_all(actor->lines[LINE_CONSOLE], text, strlen(text)));
}

static void end_machine(struct actor *actor, enum target_end end)
{
	actor->end = end;
	eventfd_write(actor->target.end_fd, 1);
}

/* @reason is a part of the expected one, or NULL for none. */
static void assert_ends(struct actor *actor, enum session_end end, const char *reason)
{
	session_run(actor->session, &actor->config, &actor->result);
	assert_string_equal(session_end_name(actor->result.end), session_end_name(end));
	if (reason)
		assert_contains(actor->result.reason, reason);
	else
		assert_null(actor->result.reason);
}

#define ACT(name)                                \
	static void name##_with(struct actor *); \
	TEST(name)                               \
	{                                        \
		name##_with(*state);             \
	}                                        \
	static void name##_with(struct actor *actor)

ACT(only_the_command_is_sampled_and_its_code_is_kept)
{
	begin_command(actor);
	end_command(actor, 7);
	assert_ends(actor, SESSION_COMMAND_ENDED, NULL);
	assert_int_equal(actor->result.code, 7);
	assert_string_equal(actor->calls->str, "sr");
}

ACT(a_boot_without_a_command_ends_at_init)
{
	actor->guest.has_command = false;
	actor->config.sample_boot = true;
	say(actor, MESSAGE_HELLO, "");
	assert_ends(actor, SESSION_BOOTED, NULL);
	assert_string_equal(actor->calls->str, "sr");
}

ACT(only_the_first_start_forgets_what_came_before)
{
	begin_command(actor);
	for (unsigned i = 0; i < 2; i++) {
		say(actor, MESSAGE_MARK, "start");
		say(actor, MESSAGE_MARK, "stop");
	}
	say(actor, MESSAGE_MARK, "a phase");
	say(actor, MESSAGE_MARK, "reset");
	end_command(actor, 0);
	assert_ends(actor, SESSION_COMMAND_ENDED, NULL);
	assert_string_equal(actor->calls->str, "s0rsr0");
}

ACT(the_guest_cannot_open_a_window_that_the_host_stopped)
{
	actor->config.stopped = true;
	begin_command(actor);
	say(actor, MESSAGE_MARK, "start");
	end_command(actor, 0);
	assert_ends(actor, SESSION_COMMAND_ENDED, NULL);
	assert_null(strchr(actor->calls->str, 's'));
	assert_int_equal(actor->result.sampled_ns, 0);
}

ACT(a_duration_counts_from_the_start_of_sampling)
{
	actor->config.duration_ns = 20 * NS_PER_MS;
	begin_command(actor);
	assert_ends(actor, SESSION_DURATION, NULL);
	assert_true(actor->result.sampled_ns >= actor->config.duration_ns);
}

static void end_command_at_flush(struct target *target)
{
	end_command((struct actor *)target, 0);
}

ACT(a_run_that_is_watched_asks_for_the_samples_that_its_target_keeps_back)
{
	struct target_ops ops = *actor->target.ops;

	ops.flush = end_command_at_flush;
	actor->target.ops = &ops;
	actor->config.is_watched = true;
	actor->config.timeout_ns = 20 * NS_PER_S;
	begin_command(actor);
	assert_ends(actor, SESSION_COMMAND_ENDED, NULL);
}

ACT(a_boot_that_says_nothing_times_out)
{
	actor->config.timeout_ns = NS_PER_MS;
	actor->config.duration_ns = 1;
	assert_ends(actor, SESSION_TIMEOUT, NULL);
	assert_false(actor->result.booted);
}

ACT(a_signal_ends_the_run_with_its_number)
{
	assert_true(fd_write_all(actor->signals[1], (uint8_t[]){ SIGWINCH, SIGTERM }, 2));
	assert_ends(actor, SESSION_SIGNAL, NULL);
	assert_int_equal(actor->result.code, SIGTERM);
}

ACT(an_interruption_that_comes_before_the_run_still_ends_it)
{
	session_interrupt(actor->session);
	assert_ends(actor, SESSION_SIGNAL, NULL);
	assert_int_equal(actor->result.code, SIGINT);
}

ACT(a_power_off_cuts_a_command_short)
{
	begin_command(actor);
	actor->image->system_state = POWERING_OFF;
	print(actor, "reboot: Power down\n");
	end_machine(actor, TARGET_OFF_OR_RESET);
	assert_ends(actor, SESSION_POWER_OFF, "powered off before the command ended");
}

ACT(a_reboot_during_a_command_is_a_crash)
{
	actor->image->system_state = POWERING_OFF;
	print(actor, "reboot: Restarting system\n");
	end_machine(actor, TARGET_OFF_OR_RESET);
	assert_ends(actor, SESSION_CRASH, "rebooted");
}

ACT(a_kexec_during_a_command_is_a_crash)
{
	begin_command(actor);
	actor->image->kexec_in_progress = true;
	assert_ends(actor, SESSION_CRASH, "kexec");
}

ACT(a_panic_ends_the_run_although_the_machine_goes_on)
{
	actor->image->panic_cpu = 0;
	print(actor, "Kernel panic - not syncing: why\n---[ end Kernel panic - not syncing ]---\n");
	assert_ends(actor, SESSION_CRASH, "not syncing: why");
}

ACT(a_halt_ends_the_run_although_the_machine_goes_on)
{
	actor->image->system_state = POWERING_OFF;
	actor->halted = true;
	print(actor, "reboot: System halted\n");
	assert_ends(actor, SESSION_POWER_OFF, "halted");
}

ACT(the_words_of_a_halt_or_a_panic_alone_end_nothing)
{
	actor->config.timeout_ns =
		600 * NS_PER_MS; /* the guest's health is checked twice by then */
	print(actor, "reboot: System halted\n---[ end Kernel panic - not syncing ]---\n");
	assert_ends(actor, SESSION_TIMEOUT, NULL);
}

ACT(the_words_of_a_power_off_do_not_hide_a_triple_fault)
{
	print(actor, "reboot: Power down\n");
	end_machine(actor, TARGET_TRIPLE_FAULT);
	assert_ends(actor, SESSION_CRASH, "a triple fault");
}

ACT(a_failure_of_the_target_is_passed_on)
{
	end_machine(actor, TARGET_FAILED);
	assert_ends(actor, SESSION_FAILED, "the machine broke");
}

ACT(what_the_guest_sent_before_it_ended_still_counts)
{
	begin_command(actor);
	end_command(actor, 3);
	end_machine(actor, TARGET_OFF_OR_RESET);
	assert_ends(actor, SESSION_COMMAND_ENDED, NULL);
	assert_int_equal(actor->result.code, 3);
}

ACT(oopses_are_counted_by_the_kernel_and_not_by_the_console)
{
	actor->image->tainted_mask = 1 << 7;
	actor->image->die_counter = 1;
	print(actor, "Oops: 0002 [#1] forged\nOops: 0002 [#1] SMP\n");
	end_command(actor, 0);
	assert_ends(actor, SESSION_COMMAND_ENDED, NULL);
	assert_int_equal(actor->result.faults.oopses, 1);
	assert_null(strstr(actor->target.notes->pdata[0], "forged"));
}

static struct guest_end explain_nothing(struct guest_health *health, enum target_end end,
					bool reached_init)
{
	return (struct guest_end){ .how = "it ended" };
}

ACT(only_the_built_in_init_can_end_the_run)
{
	actor->guest.health = &(struct guest_health){ .explain_end = explain_nothing };
	actor->guest.has_command = actor->guest.starts_our_init = false;
	end_command(actor, 9);
	end_machine(actor, TARGET_STOPPED);
	assert_ends(actor, SESSION_POWER_OFF, NULL);
	assert_false(actor->result.faults.are_counted);
}

ACT(a_system_of_the_users_own_can_set_marks)
{
	actor->guest.has_command = actor->guest.starts_our_init = false;
	actor->guest.has_own_init = actor->config.sample_boot = true;
	say(actor, MESSAGE_MARK, "stop");
	say(actor, MESSAGE_MARK, "start");
	actor->config.timeout_ns = 500 * NS_PER_MS;
	assert_ends(actor, SESSION_TIMEOUT, NULL);
	assert_string_equal(actor->calls->str, "srsr");
}

ACT(a_command_on_the_host_ends_the_run_with_its_code)
{
	actor->config.host_command = (char *[]){ "sh", "-c", "exit 5", NULL };
	assert_ends(actor, SESSION_COMMAND_ENDED, NULL);
	assert_int_equal(actor->result.code, 5);
}

#define A(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

RUN_TESTS(A(only_the_command_is_sampled_and_its_code_is_kept),
	  A(a_boot_without_a_command_ends_at_init),
	  A(only_the_first_start_forgets_what_came_before),
	  A(the_guest_cannot_open_a_window_that_the_host_stopped),
	  A(a_duration_counts_from_the_start_of_sampling), A(a_boot_that_says_nothing_times_out),
	  A(a_run_that_is_watched_asks_for_the_samples_that_its_target_keeps_back),
	  A(a_signal_ends_the_run_with_its_number),
	  A(an_interruption_that_comes_before_the_run_still_ends_it),
	  A(a_power_off_cuts_a_command_short), A(a_reboot_during_a_command_is_a_crash),
	  A(a_kexec_during_a_command_is_a_crash),
	  A(a_panic_ends_the_run_although_the_machine_goes_on),
	  A(a_halt_ends_the_run_although_the_machine_goes_on),
	  A(the_words_of_a_halt_or_a_panic_alone_end_nothing),
	  A(the_words_of_a_power_off_do_not_hide_a_triple_fault),
	  A(a_failure_of_the_target_is_passed_on),
	  A(what_the_guest_sent_before_it_ended_still_counts),
	  A(oopses_are_counted_by_the_kernel_and_not_by_the_console),
	  A(only_the_built_in_init_can_end_the_run), A(a_system_of_the_users_own_can_set_marks),
	  A(a_command_on_the_host_ends_the_run_with_its_code))
