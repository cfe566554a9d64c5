#include "host/profile/facts.h"
#include "tests/unit/unit.h"

static struct run_facts *read_text(const struct run_facts *earlier, const char *text)
{
	g_autoptr(json_object) json = json_tokener_parse(text);

	assert_non_null(json);
	return facts_read(earlier, json);
}

static void assert_json(json_object *taken, const char *expected)
{
	g_autoptr(json_object) json = taken;
	g_autofree char *text = g_strdup(json_object_to_json_string_ext(json, 0));

	assert_string_equal(g_strdelimit(text, "\"", '\''), expected);
}

TEST(zero_is_written_only_where_it_differs_from_missing)
{
	assert_json(facts_write(&(struct run_facts){ 0 }), "{}");
	assert_json(facts_write(&(struct run_facts){ .events = { { .used = "timer", .hz = 997 } },
						     .event_count = 1,
						     .has_exit_code = true,
						     .has_run = true }),
		    "{'events':[{'used':'timer','traits':0,'hz':997}],'exit_code':0,"
		    "'run':{'oopses':0,'warnings':0}}");
}

TEST(lists_are_written_as_they_were_read)
{
	const char *probes = "{'hits':1,'cost_ns':2,'counted':[[1,16]],"
			     "'skipped':[{'name':'f','reason':'r'}],'functions':3,"
			     "'inlined':[{'name':'g','object':1,'address':0,'in':['h']}],"
			     "'inlined_calls':[0,2]}";
	g_autofree char *text = g_strdup_printf("{'probes':%s}", probes);
	OWNED(run_facts) facts = read_text(NULL, text);
	g_autoptr(json_object) written = facts_write(facts);

	assert_int_equal(g_array_index(facts->probes.counted, struct counted_function, 0).address,
			 16);
	assert_json(json_object_get(json_object_object_get(written, "probes")), probes);
}

TEST(a_later_chunk_replaces_only_the_keys_that_it_has)
{
	OWNED(run_facts) first =
		read_text(NULL, "{'accel':'tcg','vcpus':1,'kernel':{'cpu':'max'}}");
	OWNED(run_facts) later = read_text(first, "{'vcpus':2,'kernel':{'release':'7.0'}}");

	assert_int_equal(first->vcpus, 1);
	assert_int_equal(later->vcpus, 2);
	assert_true(later->cpu_is_emulated);
	assert_string_equal(later->kernel.cpu, "");
	assert_string_equal(later->kernel.release, "7.0");
}

TEST(a_value_of_the_wrong_type_reads_as_missing)
{
	OWNED(run_facts) facts = read_text(
		NULL, "{'accel':1,'vcpus':[],'kernel':'x','notes':{},'losses':[1],'phase_ns':3,"
		      "'probes':{'skipped':[7],'counted':'x'},'events':[0,0,0,0,0,0,0,0,0,0,0,0,0,"
		      "0,0,0,0]}");

	assert_string_equal(facts->accel, "");
	assert_string_equal(facts->kernel.release, "");
	assert_int_equal(facts->vcpus + facts->losses[0] + facts->probes.counted->len, 0);
	assert_null(facts->notes[0]);
	assert_null(facts->phase_ns);
	assert_string_equal(g_array_index(facts->probes.skipped, struct skipped_function, 0).name,
			    "");
	assert_int_equal(facts->event_count, 0);
}

TEST(outputs_get_the_keys_of_a_later_version)
{
	OWNED(run_facts) facts = read_text(
		NULL, "{'events':[{'new':1,'traits':3,'exact':true}],'run':{'new':2},'started':9,"
		      "'probes':{'inlined_calls':[2],'functions':4,'skipped':[{'name':'f'}]}}");
	OWNED(run_facts) next =
		read_text(NULL, "{'run':{'new':3},'started':8,"
				"'probes':{'functions':3,'skipped':[{'name':'g'},{'name':'f'}]}}");
	OWNED(run_facts) sum = facts_sum(facts, next);

	assert_json(facts_event_json(&sum->events[0]),
		    "{'new':1,'exact':false,'inlined_calls':'missing'}");
	assert_json(json_object_get(json_object_object_get(sum->json, "run")), "{'new':5}");
	assert_int_equal(sum->started, 8);
	assert_int_equal(sum->probes.functions, 4);
	assert_int_equal(sum->probes.skipped->len, 2);
}

RUN_TESTS(T(zero_is_written_only_where_it_differs_from_missing),
	  T(lists_are_written_as_they_were_read),
	  T(a_later_chunk_replaces_only_the_keys_that_it_has),
	  T(a_value_of_the_wrong_type_reads_as_missing), T(outputs_get_the_keys_of_a_later_version))
