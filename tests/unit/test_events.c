#include "base/file.h"
#include "host/event/counter.h"
#include "host/event/event.h"
#include "host/event/names.h"
#include "host/event/pmu.h"
#include "host/event/rate.h"
#include "tests/unit/unit.h"

TEST(names_encode_as_perf_event_open_documents)
{
	static const struct {
		const char *name;
		uint32_t type;
		uint64_t config;
		bool user, kernel;
	} cases[] = {
		{ "cycles", PERF_TYPE_HARDWARE, 0, true, true },
		{ "branch-misses:k", PERF_TYPE_HARDWARE, 5, false, true },
		{ "dTLB-store-misses:u", PERF_TYPE_HW_CACHE, 0x10103, true, false },
		{ "r01c2:uk", PERF_TYPE_RAW, 0x1c2, true, true },
		{ "PERF_COUNT_HW_INSTRUCTIONS:k", PERF_TYPE_HARDWARE, 1, false,
		  true }, /* by libpfm4 */
		{ "skl::BR_MISP_RETIRED:ALL_BRANCHES", PERF_TYPE_RAW, 0xc5, true, true },
	};
	struct event_name parsed;

	g_setenv("LIBPFM_ENCODE_INACTIVE", "1", true);
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		assert_true(event_name_parse(cases[i].name, &parsed, NULL));
		assert_int_equal(parsed.attr.type, cases[i].type);
		assert_int_equal(parsed.attr.config &
					 (cases[i].type == PERF_TYPE_RAW ? 0xffff : UINT64_MAX),
				 cases[i].config);
		assert_int_equal(parsed.user, cases[i].user);
		assert_int_equal(parsed.kernel, cases[i].kernel);
	}
	assert_false(event_name_parse("minor-faults", &parsed, NULL)); /* it would be the host's */
}

TEST(events_that_take_every_hit_claim_no_period)
{
	static char faults[] = "page-faults", off_cpu[] = EVENT_OFF_CPU, calls[] = EVENT_CALLS;
	const struct event_request request = { .names = (char *[]){ faults, off_cpu, calls, NULL },
					       .period = 5,
					       .default_hz = EVENT_DEFAULT_HZ };
	struct event_plan plan;

	assert_true(event_plan_make(&plan, &request, NULL));
	assert_int_equal(plan.events[0].period, 5);
	assert_int_equal(plan.events[1].period, 1);
	assert_int_equal(plan.events[2].period, 1);
	event_plan_clear(&plan);
}

TEST(what_a_guest_lacks_brings_the_next_stand_in_or_a_refusal)
{
	static const struct {
		const char *name;
		bool no_timer, strict;
		const char *used, *message;
	} cases[] = {
		{ "cycles:k", false, false, "timer:k", "no counters" },
		{ "cycles", false, true, NULL, "cannot count 'cycles': no counters" },
		{ "cycles", true, false, NULL, "cannot count 'cpu-clock': no counters" },
		{ "branches", false, false, NULL, "cannot count 'branches': no counters" },
		{ "vm-exits", false, false, NULL, "no exits" },
		{ "faults", true, true, "page-faults", "" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		const char *missing[NEED_COUNT] = { [NEED_TIMER] =
							    cases[i].no_timer ? "no timer" : NULL,
						    [NEED_COUNTERS] = "no counters",
						    [NEED_MODEL] = "no model",
						    [NEED_EXITS] = "no exits" };
		const struct event_request request = { .names = (char *[]){ (char *)cases[i].name,
									    NULL },
						       .default_hz = EVENT_DEFAULT_HZ,
						       .missing = missing,
						       .strict = cases[i].strict };
		g_autoptr(GError) error = NULL;
		struct event_plan plan;

		assert_int_equal(event_plan_make(&plan, &request, &error), cases[i].used != NULL);
		if (cases[i].used) {
			assert_string_equal(plan.events[0].used, cases[i].used);
			assert_string_equal(plan.events[0].fallback ?: "", cases[i].message);
		} else {
			assert_contains(error->message, cases[i].message);
		}
		event_plan_clear(&plan);
	}
}

static void add_pmu(const char *sysfs, const char *name, const char *type, const char *cpus)
{
	g_autofree char *directory = g_build_filename(sysfs, name, NULL);
	g_autofree char *type_path = g_build_filename(directory, "type", NULL);
	g_autofree char *cpus_path = g_build_filename(directory, "cpus", NULL);

	g_mkdir_with_parents(directory, 0700);
	g_file_set_contents(type_path, type, -1, NULL);
	g_file_set_contents(cpus_path, cpus, -1, NULL);
}

#define L1_LOAD_MISSES 0x10000

/* Like Linux's table for Gracemont, whose PMU has the type 10 here. */
static bool alder_lake_lacks(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_HW_CACHE &&
	       (attr->config == (10ULL << 32 | L1_LOAD_MISSES) || (attr->config & 0xff) == 6);
}

static struct pmu_list alder_lake(void)
{
	g_autofree char *sysfs = g_dir_make_tmp(NULL, NULL);
	struct pmu_list list;

	add_pmu(sysfs, "cpu_core", "4\n", "0-3,6\n");
	add_pmu(sysfs, "cpu_atom", "10\n", "4-5\n");
	pmu_list_read(&list, sysfs);
	file_remove_tree(sysfs);
	list.lacks = alder_lake_lacks;
	return list;
}

TEST(on_a_hybrid_cpu_an_event_is_on_each_pmu_that_has_it)
{
	static const struct {
		uint32_t type;
		uint64_t config, copies[2];
		const char *pinned_to;
	} cases[] = {
		{ PERF_TYPE_HARDWARE, 1, { 0x400000001, 0xa00000001 }, "" },
		{ PERF_TYPE_HW_CACHE, L1_LOAD_MISSES, { 0x400010000 }, "cpu_core" },
		{ PERF_TYPE_HW_CACHE, 6, { 6 }, "" }, /* which neither has */
		{ PERF_TYPE_RAW, 0xc5, { 0xc5 }, "cpu_core" },
		{ 10, 0xc5, { 0xc5 }, "cpu_atom" },
		{ PERF_TYPE_SOFTWARE, 1, { 1 }, "" },
	};
	const struct pmu_list list = alder_lake();

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		const struct perf_event_attr attr = { cases[i].type, .config = cases[i].config };
		struct pinning pinning = { 0 };
		struct event event;

		assert_true(pinning_add(&pinning, &list, pmu_spread(&list, &attr, &event)));
		assert_string_equal(pinning.names, cases[i].pinned_to);
		assert_int_equal(event.attr_count, cases[i].copies[1] ? 2 : 1);
		for (unsigned j = 0; j < event.attr_count; j++)
			assert_int_equal(event.attrs[j].config, cases[i].copies[j]);
	}
}

TEST(events_of_different_kinds_of_core_do_not_go_together)
{
	const struct pmu_list list = alder_lake();
	struct pinning pinning = { 0 };

	assert_true(pinning_add(&pinning, &list, 1 << 1));
	assert_false(pinning_add(&pinning, &list, 1 << 0));
	assert_true(pinning_add(&pinning, &list, 0));
	assert_string_equal(pinning.names, "cpu_core");
	assert_true(CPU_COUNT(&pinning.cpus) == 5 && CPU_ISSET(6, &pinning.cpus));
}

TEST(our_own_vcpu_is_pinned_and_an_attached_one_must_be)
{
	struct pinning pinning = { .barred = 1, .names = "cpu_atom" };
	unsigned cpu = (unsigned)sched_getcpu();
	g_autoptr(GError) error = NULL;
	cpu_set_t before, after;

	assert_int_equal(sched_getaffinity(0, sizeof(before), &before), 0);
	CPU_SET(1020, &pinning.cpus);
	CPU_SET(1022, &pinning.cpus);
	CPU_SET(1023, &pinning.cpus);
	assert_false(pinning_apply(&pinning, gettid(), NULL));
	assert_false(pinning_check(&pinning, gettid(), &error));
	assert_contains(error->message, "taskset -acp 1020,1022-1023 ");

	CPU_SET(cpu, &pinning.cpus);
	assert_int_equal(pinning_check(&pinning, gettid(), NULL), CPU_COUNT(&before) == 1);
	assert_true(pinning_apply(&pinning, gettid(), NULL));
	assert_true(pinning_check(&pinning, gettid(), NULL));
	assert_int_equal(sched_getaffinity(0, sizeof(after), &after), 0);
	assert_true(CPU_COUNT(&after) == 1 && CPU_ISSET(cpu, &after));
	sched_setaffinity(0, sizeof(before), &before);
}

/* The words are those of Linux's Documentation/admin-guide/hw-vuln/vmscape.rst. */
TEST(the_default_rate_is_lower_where_a_sample_flushes_the_branch_predictor)
{
	static const struct {
		const char *file;
		uint64_t hz[3]; /* by enum sample_exit */
	} hosts[] = {
		{ NULL, { 997, 997, 997 } },
		{ "Not affected\n", { 997, 997, 997 } },
		{ "Vulnerable\n", { 997, 997, 997 } },
		{ "Mitigation: IBPB before exit to userspace\n", { 199, 997, 997 } },
		{ "Mitigation: IBPB on VMEXIT\n", { 199, 199, 997 } },
	};
	g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
	g_autofree char *path = g_build_filename(folder, "vmscape", NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(hosts); i++) {
		if (hosts[i].file)
			assert_true(g_file_set_contents(path, hosts[i].file, -1, NULL));
		for (enum sample_exit exit = 0; exit <= SAMPLE_EXIT_NONE; exit++) {
			g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
			struct sample_cost cost = { exit, 2000, rate_read_vmscape(folder) };

			rate_note(cost, notes);
			assert_int_equal(rate_default_hz(cost), hosts[i].hz[exit]);
			assert_int_equal(notes->len, hosts[i].hz[exit] != 997);
		}
	}
	assert_string_equal(rate_read_vmscape(folder), "Mitigation: IBPB on VMEXIT");
	file_remove_tree(folder);
	assert_int_equal(rate_default_hz((struct sample_cost){ .exit_ns = 20000 }), 199);
}

TEST(a_perf_ring_gives_overflows_losses_and_throttles_across_its_wrap)
{
	g_autofree struct perf_event_mmap_page *ring = g_malloc0(8192);
	uint64_t *data = (uint64_t *)ring + 512;
	const uint64_t words[] = {
		PERF_RECORD_SAMPLE | (uint64_t)PERF_RECORD_MISC_GUEST_KERNEL << 32 | 24ULL << 48,
		0xabc,
		900,
		PERF_RECORD_UNTHROTTLE | 32ULL << 48,
		0,
		0,
		0,
		PERF_RECORD_LOST | 24ULL << 48,
		0,
		5,
		PERF_RECORD_THROTTLE | 32ULL << 48,
		0,
		0,
		0,
		PERF_RECORD_SAMPLE | (uint64_t)PERF_RECORD_MISC_KERNEL << 32 | 24ULL << 48,
		0xdef,
		100,
	};
	const struct counter_record expected[] = {
		{ COUNTER_GUEST_OVERFLOW, .ip = 0xabc, .count = 900 },
		{ COUNTER_LOST, .ip = 0, .count = 5 },
		{ COUNTER_THROTTLED, .ip = 0, .count = 1 },
		{ COUNTER_HOST_OVERFLOW, .ip = 0xdef, .count = 100 },
	};
	struct counter counter = { .ring = ring };
	struct counter_record record;

	ring->data_offset = ring->data_size = 4096;
	ring->data_tail = 4096 - 16;
	ring->data_head = ring->data_tail + sizeof(words);
	for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
		data[(510 + i) % 512] = words[i];
	for (size_t i = 0; i < G_N_ELEMENTS(expected); i++) {
		assert_true(counter_next(&counter, &record));
		assert_int_equal(record.kind, expected[i].kind);
		assert_int_equal(record.ip, expected[i].ip);
		assert_int_equal(record.count, expected[i].count);
	}
	assert_false(counter_next(&counter, &record));
}

#define HEADER(type, misc, words) ((type) | (uint64_t)(misc) << 32 | (words)*8ULL << 48)
#define OVERFLOW(misc, words, next_period, value) \
	HEADER(PERF_RECORD_SAMPLE, misc, words), 0xabc, next_period, value, 77, 77
#define GUEST_OVERFLOW(next_period, value) \
	OVERFLOW(PERF_RECORD_MISC_GUEST_KERNEL, 6, next_period, value)

/* As from Intel's driver, which gives each overflow the period that follows it. */
TEST(an_overflow_weighs_what_was_counted_since_the_last)
{
	g_autofree struct perf_event_mmap_page *ring = g_malloc0(8192);
	/* clang-format off */
	const uint64_t words[] = {
		GUEST_OVERFLOW(5000, 10),
		GUEST_OVERFLOW(300, 5010),
		HEADER(PERF_RECORD_THROTTLE, 0, 4), 0, 0, 0,
		HEADER(PERF_RECORD_UNTHROTTLE, 0, 4), 0, 0, 0,
		GUEST_OVERFLOW(400, 5310),
		HEADER(PERF_RECORD_LOST, 0, 3), 0, 2,
		GUEST_OVERFLOW(700, 6510),
		OVERFLOW(PERF_RECORD_MISC_KERNEL, 9, 900, 7210), 2, PERF_CONTEXT_KERNEL, 0xdef,
	};
	/* clang-format on */
	const uint64_t counts[] = { 10, 5000, 1, 300, 2, 400, 700 };
	struct counter counter = { .ring = ring, .has_readings = true, .has_host_stacks = true };
	struct counter_record record;

	ring->data_offset = ring->data_size = 4096;
	ring->data_head = sizeof(words);
	memcpy((char *)ring + ring->data_offset, words, sizeof(words));
	for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
		assert_true(counter_next(&counter, &record));
		assert_int_equal(record.count, counts[i]);
	}
	assert_int_equal(record.host_depth, 1);
	assert_int_equal(record.host_frames[0], 0xdef);
	assert_int_equal(counter.last_period, 900);
}

RUN_TESTS(T(names_encode_as_perf_event_open_documents),
	  T(events_that_take_every_hit_claim_no_period),
	  T(what_a_guest_lacks_brings_the_next_stand_in_or_a_refusal),
	  T(on_a_hybrid_cpu_an_event_is_on_each_pmu_that_has_it),
	  T(events_of_different_kinds_of_core_do_not_go_together),
	  T(our_own_vcpu_is_pinned_and_an_attached_one_must_be),
	  T(the_default_rate_is_lower_where_a_sample_flushes_the_branch_predictor),
	  T(a_perf_ring_gives_overflows_losses_and_throttles_across_its_wrap),
	  T(an_overflow_weighs_what_was_counted_since_the_last))
