/* Each check of 'doctor --verify' fails on the fault that it is there for. */
#include "tests/unit/unit.h"

#include "guest-agent/protocol.h"
#include "host/verify/verify.h"

struct run {
	uint64_t samples[3]; /* each of one cycle */
	uint64_t truncated, late, guest_cycles_per_round, sampled_ns;
};

static const struct run true_run = { { 15000, 9000, 6000 },
				     .guest_cycles_per_round = 30000 / VERIFY_ROUNDS,
				     .sampled_ns = 1010 };

static void keep_wrong(void *wrong, const char *guest, enum check_outcome outcome, const char *text)
{
	if (outcome == CHECK_WRONG)
		g_string_append(wrong, guest);
}

static void assert_wrong(struct run run, const char *guest)
{
	static const char *const names[] = { "ksys_read", "__x64_sys_pread64", "do_readv" };
	g_autoptr(GString) output = g_string_new(NULL);
	g_autoptr(GString) wrong = g_string_new(NULL);
	g_autoptr(json_object) facts = json_tokener_parse("{\"events\": [{\"used\": \"cycles\"}]}");
	OWNED(profile) profile = profile_new();

	profile->facts = facts_read(NULL, facts);
	profile->event = &profile->facts->events[0];
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		struct profile_function *function =
			profile_function(profile, names[i], "vmlinux", names[i]);
		struct tally tally = { run.samples[i], run.samples[i] };

		function->kind = FUNCTION_KERNEL;
		calltree_node(&profile->tree, calltree_child(&profile->tree, 0, function))->self =
			tally;
		tally_add(&profile->all, tally);
	}
	profile->stops[UNWIND_USER_ENTRY] = profile->all.samples - run.truncated - run.late;
	profile->stops[UNWIND_NO_RULE] = run.truncated;
	profile->stops[UNWIND_LATE] = profile->losses[LOSS_LATE] = run.late;
	for (unsigned round = 0; round < VERIFY_ROUNDS; round++)
		g_string_append_printf(output, "1000 %zu %zu\n", (size_t)run.sampled_ns,
				       (size_t)run.guest_cycles_per_round);
	assert_true(verify_profile(profile, output->str, false,
				   &(struct verification){ keep_wrong, wrong }, NULL));
	assert_string_equal(wrong->str, guest);
}

#define assert_spoils(change, guest)       \
	do {                               \
		struct run run = true_run; \
		change;                    \
		assert_wrong(run, guest);  \
	} while (0)

TEST(each_fault_is_named_and_no_other)
{
	assert_wrong(true_run, "");
	assert_spoils((run.samples[0] -= 900, run.samples[1] += 900), "split");
	assert_spoils(run.truncated = 300, "whole stacks");
	assert_spoils(run.late = 600, "late samples");
	assert_spoils(run.guest_cycles_per_round += 100, "guest's counter");
	assert_spoils(run.sampled_ns = 1200, "slowdown");
}

RUN_TESTS(T(each_fault_is_named_and_no_other))
