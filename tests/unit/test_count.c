/* The formulas of count, on counter values whose answers are worked out by hand. */
#include "tests/unit/unit.h"

#include <glib/gstdio.h>

#include "base/clock.h"
#include "host/count/document.h"
#include "host/count/vcpu_stats.h"

#define assert_figure(document, pointer, expected)                                                \
	do {                                                                                      \
		assert_non_null(json_get(document, pointer));                                     \
		assert_float_equal(json_object_get_double(json_get(document, pointer)), expected, \
				   1e-6);                                                         \
	} while (0)

static const struct topdown_cpu intel = { false, 6, 0x55 };

/* Linux's files for each kind of CPU, in pairs of a name and a text. */
static const char *const skylake[] = { "topdown-total-slots",
				       "event=0x3c,umask=0x0\n",
				       "topdown-total-slots.scale",
				       "4\n",
				       "topdown-slots-issued",
				       "event=0xe,umask=0x1\n",
				       "topdown-slots-retired",
				       "event=0xc2,umask=0x2\n",
				       "topdown-fetch-bubbles",
				       "event=0x9c,umask=0x1\n",
				       "topdown-recovery-bubbles",
				       "event=0xd,umask=0x3,cmask=1\n",
				       "topdown-recovery-bubbles.scale",
				       "4\n",
				       NULL };
static const char *const icelake[] = { "slots",
				       "event=0x00,umask=0x4\n",
				       "topdown-retiring",
				       "event=0x00,umask=0x80\n",
				       "topdown-bad-spec",
				       "event=0x00,umask=0x81\n",
				       "topdown-fe-bound",
				       "event=0x00,umask=0x82\n",
				       "topdown-be-bound",
				       "event=0x00,umask=0x83\n",
				       NULL };
static const char *const no_files[] = { NULL };

static bool plan(struct topdown *topdown, struct topdown_cpu cpu, const char *const *files,
		 GError **error)
{
	g_autofree char *sysfs = g_dir_make_tmp(NULL, NULL);
	g_autofree char *events = g_build_filename(sysfs, "cpu/events", NULL);
	g_autofree char *type = g_build_filename(sysfs, "cpu/type", NULL);
	bool planned;

	g_mkdir_with_parents(events, 0700);
	g_file_set_contents(type, "4\n", -1, NULL);
	for (; *files; files += 2) {
		g_autofree char *path = g_build_filename(events, files[0], NULL);

		g_file_set_contents(path, files[1], -1, NULL);
	}
	planned = topdown_plan(topdown, sysfs, cpu, error);
	g_spawn_sync(NULL, (char *[]){ "rm", "-r", sysfs, NULL }, NULL, G_SPAWN_SEARCH_PATH, NULL,
		     NULL, NULL, NULL, NULL, NULL);
	return planned;
}

static json_object *topdown_of(struct counts *counts, const uint64_t *values)
{
	for (unsigned i = 0; i < counts->topdown.count; i++) {
		counts->topdown_rows[i] =
			counts_add_row(counts, counts->topdown.events[i].name, "events");
		count_row_add(counts->topdown_rows[i], 0,
			      (struct counter_reading){ values[i], 9, 9 });
	}
	return document_make(counts, SPAN_TOTAL);
}

static void assert_shares(json_object *document, const double shares[4])
{
	assert_figure(document, "/metrics/retiring/value", shares[0]);
	assert_figure(document, "/metrics/bad_speculation/value", shares[1]);
	assert_figure(document, "/metrics/frontend_bound/value", shares[2]);
	assert_figure(document, "/metrics/backend_bound/value", shares[3]);
}

TEST(intel_before_ice_lake_has_four_slots_a_cycle)
{
	OWNED(counts) counts = counts_new("kvm", 1);
	g_autoptr(json_object) document = NULL;

	assert_true(plan(&counts->topdown, intel, skylake, NULL));
	assert_int_equal(counts->topdown.events[4].config, 0x100030d);
	document = topdown_of(counts, (uint64_t[]){ 1000, 1800, 1600, 800, 50 });
	assert_shares(document, (double[]){ 0.4, 0.1, 0.2, 0.3 });
	assert_null(json_get(document, "/metrics/smt_contention"));
}

TEST(slots_of_a_whole_core_are_refused)
{
	g_auto(GStrv) files = g_strdupv((char **)skylake);
	g_autoptr(GError) error = NULL;
	struct topdown topdown;

	g_free(files[1]);
	files[1] = g_strdup("event=0x3c,umask=0x0,any=1\n");
	assert_false(plan(&topdown, intel, (const char *const *)files, &error));
	assert_contains(error->message, "SMT");
}

TEST(ice_lake_divides_by_the_sum_of_its_metrics)
{
	OWNED(counts) counts = counts_new("kvm", 2);
	g_autoptr(json_object) document = NULL;

	assert_true(plan(&counts->topdown, intel, icelake, NULL));
	assert_int_equal(counts->topdown.events[0].config, 0x400);
	assert_int_equal(counts->topdown.events[4].config, 0x8300);
	document = topdown_of(counts, (uint64_t[]){ 1010, 250, 50, 100, 600 });
	assert_shares(document, (double[]){ 0.25, 0.05, 0.1, 0.6 });
	assert_figure(document, "/metrics/retiring/per_vcpu/0", 0.25);
	assert_null(json_get(document, "/metrics/retiring/per_vcpu/1"));
}

TEST(zen_4_has_six_slots_and_zen_5_eight)
{
	OWNED(counts) counts = counts_new("kvm", 1);
	g_autoptr(json_object) document = NULL;
	struct topdown other;

	assert_true(
		plan(&counts->topdown, (struct topdown_cpu){ true, 0x19, 0x11 }, no_files, NULL));
	assert_int_equal(counts->topdown.events[4].config, 0x100001ea0);
	document = topdown_of(counts, (uint64_t[]){ 1000, 2100, 1800, 1200, 2100, 600 });
	assert_shares(document, (double[]){ 0.3, 0.05, 0.2, 0.35 });
	assert_figure(document, "/metrics/smt_contention/value", 0.1);
	assert_true(plan(&other, (struct topdown_cpu){ true, 0x1a, 2 }, no_files, NULL));
	assert_float_equal(other.events[0].slots, 8, 0);
	assert_false(plan(&other, (struct topdown_cpu){ true, 0x19, 0x21 }, no_files, NULL));
}

static struct count_row *add(struct counts *counts, const char *name, struct counter_reading first,
			     struct counter_reading second)
{
	struct count_row *row = counts_add_row(counts, name, "events");

	row->from_perf = true;
	count_row_add(row, 0, first);
	count_row_add(row, 1, second);
	return row;
}

#define READING(...) ((struct counter_reading){ __VA_ARGS__ })

TEST(each_vcpu_is_scaled_by_its_own_times)
{
	OWNED(counts) counts = counts_new("kvm", 2);
	g_autoptr(json_object) document = NULL;
	g_autoptr(GString) table = g_string_new(NULL);

	add(counts, "cpu-cycles", READING(1000, 100, 25), READING(1000, 100, 100));
	add(counts, "instructions", READING(1000, 100, 50), READING(4000, 100, 100));
	add(counts, "instructions:k", READING(1, 100, 100), READING(0, 0, 0));
	document = document_make(counts, SPAN_TOTAL);
	assert_int_equal(json_get_number(document, "/events/0/value"), 5000);
	assert_int_equal(json_get_number(document, "/events/0/raw"), 2000);
	assert_figure(document, "/events/2/per_vcpu/1", 0);
	assert_figure(document, "/metrics/instructions_per_cycle/value", 1.2);
	assert_figure(document, "/metrics/instructions_per_cycle/per_vcpu/0", 0.5);
	assert_null(json_get(document, "/metrics/instructions_per_cycle:k"));
	table_append(table, document);
	assert_contains(table->str, "1,000  cpu-cycles (scaled up from 62.5% of the time)");
	assert_contains(table->str, "4.00  instructions per cycle");
}

TEST(a_counter_that_never_ran_is_not_zero)
{
	OWNED(counts) counts = counts_new("kvm", 2);
	g_autoptr(json_object) document = NULL;

	add(counts, "cycles", READING(0, 100, 0), READING(0, 100, 0));
	add(counts, "instructions", READING(0, 100, 0), READING(7, 100, 100));
	document = document_make(counts, SPAN_TOTAL);
	assert_null(json_get(document, "/events/0/value"));
	assert_contains(json_get_string(document, "/events/0/not_counted"), "never had");
	assert_null(json_get(document, "/events/1/per_vcpu/0"));
	assert_int_equal(json_get_number(document, "/events/1/value"), 14);
	assert_null(json_get(document, "/metrics/instructions_per_cycle"));
}

TEST(hybrid_cores_add_up)
{
	OWNED(counts) counts = counts_new("kvm", 2);
	struct counter_reading both = READING(700, 100, 70);
	g_autoptr(json_object) document = NULL;

	counter_reading_join(&both, READING(150, 100, 30));
	add(counts, "cycles", both, READING(0));
	document = document_make(counts, SPAN_TOTAL);
	assert_int_equal(json_get_number(document, "/events/0/value"), 850);
}

TEST(an_interval_is_scaled_alone_and_large_counts_do_not_overflow)
{
	OWNED(counts) counts = counts_new("kvm", 2);
	struct count_row *row = add(counts, "cycles", READING(5, 10, 10), READING(0));
	uint64_t value;

	counts_clear(counts, SPAN_INTERVAL);
	count_row_add(row, 0, READING(1ULL << 50, 1ULL << 45, 1ULL << 44));
	assert_true(counts_estimate(counts, row, SPAN_INTERVAL, COUNTS_ALL_VCPUS, &value));
	assert_int_equal(value, 1ULL << 51);
}

/* Each round is far shorter than a tick. */
TEST(the_time_of_a_running_vcpu_does_not_wait_for_a_tick)
{
	const struct target_vcpus vcpus = { .count = 1, .tids = &(pid_t){ gettid() } };
	OWNED(counts) counts = counts_new("kvm", 1);
	const struct guest_clock clock = { 0 };
	struct vcpu_stats *stats = vcpu_stats_new(counts, &vcpus, &clock, "emulated", false);

	vcpu_stats_collect_times(stats, false);
	for (unsigned round = 0; round < 10; round++) {
		uint64_t end_ns = clock_now_ns() + 20 * NS_PER_US;

		counts_clear(counts, SPAN_INTERVAL);
		while (clock_now_ns() < end_ns)
			continue;
		vcpu_stats_collect_times(stats, true);
		assert_true(counts_reading(counts, counts->rows->pdata[0], SPAN_INTERVAL, 0).value);
	}
	vcpu_stats_free(stats);
}

RUN_TESTS(T(the_time_of_a_running_vcpu_does_not_wait_for_a_tick),
	  T(intel_before_ice_lake_has_four_slots_a_cycle), T(slots_of_a_whole_core_are_refused),
	  T(ice_lake_divides_by_the_sum_of_its_metrics), T(zen_4_has_six_slots_and_zen_5_eight),
	  T(each_vcpu_is_scaled_by_its_own_times), T(a_counter_that_never_ran_is_not_zero),
	  T(hybrid_cores_add_up), T(an_interval_is_scaled_alone_and_large_counts_do_not_overflow))
