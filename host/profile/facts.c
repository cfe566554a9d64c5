#include "host/profile/facts.h"

#include "host/profile/migrate.h"

enum fact_type {
	FACT_TEXT,
	FACT_TEXTS,
	FACT_NUMBER,
	FACT_UNSIGNED,
	FACT_REAL,
	FACT_FLAG,
	FACT_COUNTS, /* an object with any keys */
	FACT_LOSSES,
	FACT_OBJECT, /* a struct with the members @keys */
	FACT_TUPLE,  /* the same, stored as an array of their values */
	FACT_LIST,   /* a GArray of what @keys[0] describes */
	FACT_EVENTS, /* the same for run_facts.events */
};

/* One member of a struct. It is written if it is not 0, if it is @required, or if @has is set. */
struct key {
	const char *name; /* NULL ends a table */
	size_t offset, size;
	enum fact_type type;
	const struct key *keys;
	bool required;
	size_t has; /* the offset of a bool that says whether the key is there, or 0 */
};

/* clang-format off */
#define MEMBER(owner, member) .name = #member, .offset = offsetof(struct owner, member), \
	.size = sizeof(((struct owner *)0)->member)
#define KEY(owner, member) MEMBER(owner, member), _Generic(((struct owner *)0)->member, \
	const char *: FACT_TEXT, char **: FACT_TEXTS, uint64_t: FACT_NUMBER, unsigned: FACT_UNSIGNED, \
	double: FACT_REAL, bool: FACT_FLAG, json_object *: FACT_COUNTS, uint64_t *: FACT_LOSSES)
#define KEYS(...) (const struct key[]){ __VA_ARGS__, { 0 } }
#define ITEM(item, ...) &(const struct key){ .size = sizeof(item), __VA_ARGS__ }
#define HAS(owner, member) .has = offsetof(struct owner, has_##member)

/* Outputs show the members of a nested object in this order. */
static const struct key all_keys = { .type = FACT_OBJECT, KEYS(
	{ MEMBER(run_facts, events), FACT_EVENTS, ITEM(struct event_facts, FACT_OBJECT, KEYS(
		{ KEY(event_facts, requested) },
		{ KEY(event_facts, used) },
		{ KEY(event_facts, unit) },
		{ KEY(event_facts, fallback) },
		{ KEY(event_facts, traits), .required = true, HAS(event_facts, traits) },
		{ KEY(event_facts, exact) },
		{ KEY(event_facts, hz) },
		{ KEY(event_facts, period) },
		{ KEY(event_facts, stack_period) },
		{ KEY(event_facts, per_second) })) },
	{ KEY(run_facts, program) },
	{ KEY(run_facts, started) },
	{ KEY(run_facts, accel) },
	{ MEMBER(run_facts, host), FACT_OBJECT, KEYS(
		{ KEY(host_facts, cpu) },
		{ KEY(host_facts, release) },
		{ KEY(host_facts, vmscape) }) },
	{ KEY(run_facts, notes) },
	{ KEY(run_facts, vcpus) },
	{ KEY(run_facts, memory) },
	{ MEMBER(run_facts, kernel), FACT_OBJECT, KEYS(
		{ KEY(kernel_facts, release) },
		{ KEY(kernel_facts, build_id) },
		{ KEY(kernel_facts, cpu) },
		{ KEY(kernel_facts, image) },
		{ KEY(kernel_facts, symbols) },
		{ KEY(kernel_facts, unwinder) },
		{ KEY(kernel_facts, command_line) }) },
	{ MEMBER(run_facts, attach), FACT_OBJECT, HAS(run_facts, attach), .keys = KEYS(
		{ KEY(attach_facts, domain) },
		{ KEY(attach_facts, mode) },
		{ KEY(attach_facts, memory) },
		{ KEY(attach_facts, setup_pause_ns), .required = true },
		{ KEY(attach_facts, max_pause) }) },
	{ KEY(run_facts, clock) },
	{ KEY(run_facts, layout) },
	{ KEY(run_facts, command), HAS(run_facts, command) },
	{ KEY(run_facts, debug_places) },
	{ KEY(run_facts, sees_preemption) },
	{ KEY(run_facts, filter) },
	{ KEY(run_facts, debug) },
	{ KEY(run_facts, losses), HAS(run_facts, losses) },
	{ MEMBER(run_facts, pauses), FACT_OBJECT, HAS(run_facts, pauses), .keys = KEYS(
		{ KEY(pause_facts, count), .required = true },
		{ KEY(pause_facts, total_ns), .required = true },
		{ KEY(pause_facts, longest_ns), .required = true },
		{ KEY(pause_facts, watched_ns), .required = true }) },
	{ KEY(run_facts, slide), HAS(run_facts, slide) },
	{ KEY(run_facts, task_source) },
	{ KEY(run_facts, unrepeatable) },
	{ KEY(run_facts, vm_exits) },
	{ MEMBER(run_facts, probes), FACT_OBJECT, HAS(run_facts, probes), .keys = KEYS(
		{ KEY(probe_facts, hits), .required = true },
		{ KEY(probe_facts, cost_ns), .required = true },
		{ MEMBER(probe_facts, counted), FACT_LIST, ITEM(struct counted_function, FACT_TUPLE, KEYS(
			{ KEY(counted_function, object) },
			{ KEY(counted_function, address) })) },
		{ MEMBER(probe_facts, skipped), FACT_LIST, ITEM(struct skipped_function, FACT_OBJECT, KEYS(
			{ KEY(skipped_function, name) },
			{ KEY(skipped_function, reason) })) },
		{ KEY(probe_facts, functions), .required = true },
		{ MEMBER(probe_facts, inlined), FACT_LIST, ITEM(struct inlined_function, FACT_OBJECT, KEYS(
			{ KEY(inlined_function, name) },
			{ KEY(inlined_function, object), .required = true },
			{ KEY(inlined_function, address), .required = true },
			{ KEY(inlined_function, in) })) },
		{ MEMBER(probe_facts, inlined_calls), FACT_LIST, ITEM(unsigned, FACT_UNSIGNED) }) },
	{ KEY(run_facts, end) },
	{ KEY(run_facts, sampled_ns) },
	{ KEY(run_facts, phase_ns) },
	{ KEY(run_facts, exit_code), HAS(run_facts, exit_code) },
	{ MEMBER(run_facts, run), FACT_OBJECT, HAS(run_facts, run), .keys = KEYS(
		{ KEY(fault_facts, oopses), .required = true },
		{ KEY(fault_facts, warnings), .required = true }) },
	{ KEY(run_facts, switch_ns) }) };
/* clang-format on */

struct run_facts *run_facts_new(void)
{
	struct run_facts *facts = g_atomic_rc_box_new0(struct run_facts);

	facts->blocks = g_ptr_array_new_with_free_func(g_free);
	facts->lists = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	return facts;
}

const struct run_facts *run_facts_ref(const struct run_facts *facts)
{
	return g_atomic_rc_box_acquire((void *)facts);
}

static void clear(void *pointer)
{
	struct run_facts *facts = pointer;

	json_object_put(facts->json);
	g_ptr_array_unref(facts->blocks);
	g_ptr_array_unref(facts->lists);
}

void run_facts_free(const struct run_facts *facts)
{
	if (facts)
		g_atomic_rc_box_release_full((void *)facts, clear);
}

static void *keep(struct run_facts *facts, void *block)
{
	g_ptr_array_add(facts->blocks, block);
	return block;
}

const char *facts_copy_text(struct run_facts *facts, const char *text)
{
	return keep(facts, g_strdup(text));
}

char **facts_copy_texts(struct run_facts *facts, const GPtrArray *texts)
{
	char **copy = keep(facts, g_new0(char *, texts->len + 1));

	for (guint i = 0; i < texts->len; i++)
		copy[i] = keep(facts, g_strdup(texts->pdata[i]));
	return copy;
}

GArray *facts_new_list(struct run_facts *facts, size_t item_size)
{
	GArray *list = g_array_new(false, true, (guint)item_size);

	g_ptr_array_add(facts->lists, list);
	return list;
}

/* Like json_object_object_get(), it takes JSON of any type, and gives NULL for no such part. */
static json_object *item_of(json_object *json, size_t index)
{
	return index < json_get_length(json, "") ? json_object_array_get_idx(json, index) : NULL;
}

/* @json is untrusted, and may be NULL. The table bounds the depth, and the JSON each length. */
static void read_value(struct run_facts *facts, const struct key *key, json_object *json, void *at)
{
	size_t length = json_get_length(json, "");

	switch (key->type) {
	case FACT_TEXT:
		*(const char **)at = json_get_string(json, "");
		break;
	case FACT_TEXTS:
		*(char ***)at = keep(facts, g_new0(char *, length + 1));
		for (size_t i = 0; i < length; i++)
			(*(const char ***)at)[i] = json_get_string(item_of(json, i), "");
		break;
	case FACT_NUMBER:
		*(uint64_t *)at = json_object_get_uint64(json);
		break;
	case FACT_UNSIGNED:
		*(unsigned *)at = (unsigned)json_object_get_uint64(json);
		break;
	case FACT_REAL:
		*(double *)at = json_object_get_double(json);
		break;
	case FACT_FLAG:
		*(bool *)at = json_object_get_boolean(json);
		break;
	case FACT_COUNTS:
		*(json_object **)at = json_object_is_type(json, json_type_object) ? json : NULL;
		break;
	case FACT_LOSSES:
		for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
			facts->losses[loss] = json_object_get_uint64(
				json_object_object_get(json, loss_name(loss)));
		break;
	case FACT_OBJECT:
	case FACT_TUPLE:
		for (size_t i = 0; key->keys[i].name; i++) {
			const struct key *inner = &key->keys[i];
			json_object *value = key->type == FACT_TUPLE ?
						     item_of(json, i) :
						     json_object_object_get(json, inner->name);

			read_value(facts, inner, value, (char *)at + inner->offset);
			if (inner->has)
				*((bool *)at + inner->has) = value;
		}
		break;
	case FACT_LIST:
		*(GArray **)at =
			g_array_set_size(facts_new_list(facts, key->keys->size), (guint)length);
		for (size_t i = 0; i < length; i++)
			read_value(facts, key->keys, item_of(json, i),
				   (*(GArray **)at)->data + i * key->keys->size);
		break;
	case FACT_EVENTS:
		facts->event_count = length <= FORMAT_MAX_EVENTS ? (unsigned)length : 0;
		for (size_t i = 0; i < FORMAT_MAX_EVENTS; i++) {
			facts->events[i].json = item_of(json, i);
			read_value(facts, key->keys, facts->events[i].json, &facts->events[i]);
		}
		break;
	}
}

static bool is_written(const struct key *key, const char *owner)
{
	bool is_set = key->required || (key->has && owner[key->has]);

	for (size_t i = 0; !is_set && i < key->size; i++)
		is_set = owner[key->offset + i];
	return is_set;
}

static json_object *write_value(const struct run_facts *facts, const struct key *key,
				const void *at)
{
	json_object *json = NULL;

	switch (key->type) {
	case FACT_TEXT:
		return json_new_string(*(const char *const *)at);
	case FACT_TEXTS:
		json = json_object_new_array();
		for (char **text = *(char **const *)at; text && *text; text++)
			json_append_string(json, *text);
		break;
	case FACT_NUMBER:
		return json_object_new_uint64(*(const uint64_t *)at);
	case FACT_UNSIGNED:
		return json_object_new_uint64(*(const unsigned *)at);
	case FACT_REAL:
		return json_object_new_double(*(const double *)at);
	case FACT_FLAG:
		return json_object_new_boolean(*(const bool *)at);
	case FACT_COUNTS:
		return json_object_get(*(json_object *const *)at);
	case FACT_LOSSES:
		json = json_object_new_object();
		for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
			json_set_number(json, loss_name(loss), facts->losses[loss]);
		break;
	case FACT_OBJECT:
	case FACT_TUPLE:
		json = key->type == FACT_TUPLE ? json_object_new_array() : json_object_new_object();
		for (const struct key *inner = key->keys; inner->name; inner++) {
			const void *member = (const char *)at + inner->offset;

			if (key->type == FACT_TUPLE)
				json_object_array_add(json, write_value(facts, inner, member));
			else if (is_written(inner, at))
				json_object_object_add(json, inner->name,
						       write_value(facts, inner, member));
		}
		break;
	case FACT_LIST:
		json = json_object_new_array();
		for (size_t i = 0; i < (*(GArray *const *)at)->len; i++)
			json_object_array_add(json, write_value(facts, key->keys,
								(*(GArray *const *)at)->data +
									i * key->keys->size));
		break;
	case FACT_EVENTS:
		json = json_object_new_array();
		for (unsigned i = 0; i < facts->event_count; i++)
			json_object_array_add(json,
					      write_value(facts, key->keys, &facts->events[i]));
		break;
	}
	return json;
}

json_object *facts_write(const struct run_facts *facts)
{
	return write_value(facts, &all_keys, facts);
}

#define IS_ONE_OF(text, ...) g_strv_contains((const char *const[]){ __VA_ARGS__, NULL }, text)

/* Only the end of a run tells whether an event lacks the calls that are inlined. */
static enum inlined_calls find_inlined_calls(const struct run_facts *facts, unsigned index)
{
	const GArray *told = facts->probes.inlined_calls;

	if (!facts->events[index].exact)
		return INLINED_CALLS_NONE;
	if (index < told->len)
		return g_array_index(told, unsigned, index);
	return facts->events[index].traits & (TRAIT_ENTRIES | TRAIT_RETURNS) ?
		       INLINED_CALLS_UNKNOWN :
		       INLINED_CALLS_NONE;
}

/* Every released version of the format has these names, with these meanings. */
static void derive(struct run_facts *facts)
{
	const char *end = facts->end;

	facts->cpu_is_emulated = strcmp(facts->accel, "tcg") == 0;
	facts->times_are_modelled = strcmp(facts->clock, "model") == 0;
	facts->lacks_symbols = strcmp(facts->kernel.symbols, "none") == 0;
	facts->lacks_guest_state = strcmp(facts->attach.mode, "no-stacks") == 0;
	if (facts->lacks_guest_state)
		facts->sample_pause = ATTACH_PAUSES_NOTHING;
	else if (strcmp(facts->attach.mode, "traced") == 0)
		facts->sample_pause = ATTACH_PAUSES_VCPU;

	facts->ended_badly = IS_ONE_OF(end, "timeout", "crash", "failure") ||
			     (facts->has_command && strcmp(end, "power-off") == 0);
	facts->ended_as_asked = facts->has_command ?
					IS_ONE_OF(end, "command", "duration", "control") :
					!facts->ended_badly;
	facts->lasted_a_set_time =
		facts->has_attach || IS_ONE_OF(end, "duration", "control", "signal");
	facts->ran_to_its_end = !facts->lasted_a_set_time &&
				(facts->has_command ? strcmp(end, "command") == 0 :
						      IS_ONE_OF(end, "booted", "power-off"));

	for (unsigned i = 0; i < facts->event_count; i++) {
		struct event_facts *event = &facts->events[i];

		if (!event->has_traits)
			event->traits = migrate_traits(facts, event);
		event->weighs_time = strcmp(event->unit, "ns") == 0;
		event->inlined_calls = find_inlined_calls(facts, i);
	}
}

struct run_facts *facts_read(const struct run_facts *earlier, json_object *update)
{
	struct run_facts *facts = run_facts_new();

	facts->json = json_copy_members(json_object_new_object(), earlier ? earlier->json : NULL);
	read_value(facts, &all_keys, json_copy_members(facts->json, update), facts);
	derive(facts);
	return facts;
}

json_object *facts_event_json(const struct event_facts *event)
{
	json_object *json = json_copy_members(json_object_new_object(), event->json);
	bool is_missing = event->inlined_calls == INLINED_CALLS_MISSING;

	json_object_object_del(json, "traits");
	if (event->inlined_calls != INLINED_CALLS_NONE) {
		json_set_string(json, "inlined_calls", is_missing ? "missing" : "unknown");
		json_object_object_add(json, "exact", json_object_new_boolean(!is_missing));
	}
	return json;
}

/* Counts are summed in the JSON, so that those of a later version are summed too. */
static void add_counts(json_object *sum, json_object *counts)
{
	struct json_object_iter member;

	json_object_object_foreachC (counts, member) {
		uint64_t a = json_object_get_uint64(json_object_object_get(sum, member.key));
		uint64_t b = json_object_get_uint64(member.val);

		if (json_object_is_type(member.val, json_type_int))
			json_set_number(sum, member.key,
					IS_ONE_OF(member.key, "functions", "longest_ns") ?
						MAX(a, b) :
						a + MIN(b, UINT64_MAX - a));
	}
}

/* Adds the skipped functions of @facts to @list, unless they are among the @names. */
static void add_skipped(json_object *list, GHashTable *names, const struct run_facts *facts)
{
	json_object *rows =
		json_object_object_get(json_object_object_get(facts->json, "probes"), "skipped");
	const struct skipped_function *skipped = (void *)facts->probes.skipped->data;

	for (guint i = 0; i < facts->probes.skipped->len; i++)
		if (!g_hash_table_contains(names, skipped[i].name))
			json_object_array_add(list, json_object_get(item_of(rows, i)));
	for (guint i = 0; i < facts->probes.skipped->len; i++)
		g_hash_table_add(names, (char *)skipped[i].name);
}

struct run_facts *facts_sum(const struct run_facts *earlier, const struct run_facts *next)
{
	static const char *const counts[] = { "pauses", "probes", "run", "vm_exits" };
	g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(json_object) sums = facts_write(&(struct run_facts){
		.vcpus = MAX(earlier->vcpus, next->vcpus),
		.started = next->started < earlier->started ? next->started : 0,
	});

	for (size_t i = 0; i < G_N_ELEMENTS(counts); i++)
		if (json_object_is_type(json_object_object_get(next->json, counts[i]),
					json_type_object))
			add_counts(
				json_copy_members(json_add_object(sums, counts[i]),
						  json_object_object_get(earlier->json, counts[i])),
				json_object_object_get(next->json, counts[i]));
	if (next->probes.skipped->len) {
		json_object *skipped =
			json_add_array(json_object_object_get(sums, "probes"), "skipped");

		add_skipped(skipped, names, earlier);
		add_skipped(skipped, names, next);
	}
	return facts_read(earlier, sums);
}
