#include "host/export/web/lanes.h"

#include "base/text.h"

struct lane {
	uint32_t event, vcpu, task, phase;
};

struct names {
	GHashTable *numbers; /* by name, from 1 */
	json_object *list;
};

struct lanes {
	GHashTable *numbers; /* by struct lane, from 1 */
	GPtrArray *list;
	struct names tasks, phases;

	const struct recording *recording;
	uint32_t event;
	/* By the recording's own indexes; 0 until first met. */
	uint32_t *task_numbers, *phase_numbers;
};

static guint hash_lane(const void *key)
{
	const struct lane *lane = key;

	return ((lane->task * 257 + lane->phase) * 257 + lane->vcpu) * 17 + lane->event;
}

static gboolean same_lane(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct lane)) == 0;
}

static struct names names_new(void)
{
	return (struct names){ g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
			       json_object_new_array() };
}

static void names_clear(struct names *names)
{
	g_hash_table_unref(names->numbers);
	json_object_put(names->list);
}

static uint32_t names_find(struct names *names, const char *name)
{
	g_autofree char *safe = text_escape(name);
	guint number = GPOINTER_TO_UINT(g_hash_table_lookup(names->numbers, safe));

	if (number)
		return number;
	json_append_string(names->list, safe);
	number = g_hash_table_size(names->numbers) + 1;
	g_hash_table_insert(names->numbers, g_steal_pointer(&safe), GUINT_TO_POINTER(number));
	return number;
}

struct lanes *lanes_new(void)
{
	struct lanes *lanes = g_new0(struct lanes, 1);

	lanes->numbers = g_hash_table_new(hash_lane, same_lane);
	lanes->list = g_ptr_array_new_with_free_func(g_free);
	lanes->tasks = names_new();
	lanes->phases = names_new();
	return lanes;
}

void lanes_free(struct lanes *lanes)
{
	g_hash_table_unref(lanes->numbers);
	g_ptr_array_unref(lanes->list);
	names_clear(&lanes->tasks);
	names_clear(&lanes->phases);
	g_free(lanes->task_numbers);
	g_free(lanes->phase_numbers);
	g_free(lanes);
}

void lanes_begin(struct lanes *lanes, const struct recording *recording, uint32_t event)
{
	lanes->recording = recording;
	lanes->event = event;
	g_free(lanes->task_numbers);
	g_free(lanes->phase_numbers);
	lanes->task_numbers = g_new0(uint32_t, recording->tasks->len);
	lanes->phase_numbers = g_new0(uint32_t, recording->phases->len + 1);
}

static uint32_t task_index(struct lanes *lanes, const struct sample_row *sample)
{
	const struct task *task = recording_task(lanes->recording, sample->task);
	uint32_t *number = &lanes->task_numbers[sample->task];

	*number = *number ?: names_find(&lanes->tasks, task && *task->name ? task->name : "[none]");
	return *number - 1;
}

static uint32_t phase_index(struct lanes *lanes, const struct sample_row *sample)
{
	const struct phase *phase = recording_phase(lanes->recording, sample->time_ns);
	uint32_t *number =
		&lanes->phase_numbers[recording_phase_number(lanes->recording, sample->time_ns)];

	*number = *number ?: names_find(&lanes->phases, phase ? phase->name : "[none]");
	return *number - 1;
}

uint32_t lanes_find(struct lanes *lanes, const struct sample_row *sample)
{
	const struct lane lane = { lanes->event, sample->vcpu, task_index(lanes, sample),
				   phase_index(lanes, sample) };
	guint number = GPOINTER_TO_UINT(g_hash_table_lookup(lanes->numbers, &lane));

	if (!number) {
		g_ptr_array_add(lanes->list, g_memdup2(&lane, sizeof(lane)));
		number = lanes->list->len;
		g_hash_table_insert(lanes->numbers, lanes->list->pdata[number - 1],
				    GUINT_TO_POINTER(number));
	}
	return number - 1;
}

void lanes_describe(const struct lanes *lanes, json_object *data)
{
	json_object *list = json_add_array(data, "lanes");

	for (guint i = 0; i < lanes->list->len; i++) {
		const struct lane *lane = lanes->list->pdata[i];
		const uint32_t fields[] = { lane->event, lane->vcpu, lane->task, lane->phase };
		json_object *row = json_object_new_array();

		for (size_t field = 0; field < G_N_ELEMENTS(fields); field++)
			json_object_array_add(row, json_object_new_uint64(fields[field]));
		json_object_array_add(list, row);
	}
	json_object_object_add(data, "tasks", json_object_get(lanes->tasks.list));
	json_object_object_add(data, "phases", json_object_get(lanes->phases.list));
}
