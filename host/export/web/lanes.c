#include "host/export/web/lanes.h"

#include "base/array.h"
#include "base/text.h"
#include "host/profile/row_table.h"

struct lane {
	uint32_t keys[4]; /* event, vCPU, task and phase */
	uint32_t number;  /* from 1 */
};

struct names {
	GHashTable *numbers; /* by name, from 1 */
	json_object *list;
	GArray *known; /* the numbers by the recording's own indexes; 0 until first met */
};

struct lanes {
	struct row_table *table;
	struct names tasks, phases;

	const struct recording *recording;
	uint32_t event;
};

static struct names names_new(void)
{
	return (struct names){ g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
			       json_object_new_array(), array_new(uint32_t) };
}

static void names_clear(struct names *names)
{
	g_hash_table_unref(names->numbers);
	json_object_put(names->list);
	g_array_unref(names->known);
}

/* The index in the list of @name, which has the index @own in the recording. */
static uint32_t names_find(struct names *names, uint32_t own, const char *name)
{
	uint32_t *number = array_slot(names->known, own);
	g_autofree char *safe = *number ? NULL : text_escape(name);

	*number = *number ?: GPOINTER_TO_UINT(g_hash_table_lookup(names->numbers, safe));
	if (!*number) {
		json_append_string(names->list, safe);
		*number = g_hash_table_size(names->numbers) + 1;
		g_hash_table_insert(names->numbers, g_steal_pointer(&safe),
				    GUINT_TO_POINTER(*number));
	}
	return *number - 1;
}

struct lanes *lanes_new(void)
{
	struct lanes *lanes = g_new0(struct lanes, 1);

	lanes->table = ROW_TABLE_NEW(struct lane, number);
	lanes->tasks = names_new();
	lanes->phases = names_new();
	return lanes;
}

void lanes_free(struct lanes *lanes)
{
	row_table_free(lanes->table);
	names_clear(&lanes->tasks);
	names_clear(&lanes->phases);
	g_free(lanes);
}

void lanes_begin(struct lanes *lanes, const struct recording *recording, uint32_t event)
{
	lanes->recording = recording;
	lanes->event = event;
	g_array_set_size(lanes->tasks.known, 0);
	g_array_set_size(lanes->phases.known, 0);
}

uint32_t lanes_find(struct lanes *lanes, const struct sample_row *sample)
{
	const struct recording *recording = lanes->recording;
	const struct task *task = recording_task(recording, sample->task);
	const struct phase *phase = recording_phase(recording, sample->time_ns);
	uint32_t task_index = names_find(&lanes->tasks, sample->task,
					 task && *task->name ? task->name : "[none]");
	uint32_t phase_index =
		names_find(&lanes->phases, recording_phase_number(recording, sample->time_ns),
			   phase ? phase->name : "[none]");
	struct lane *lane = row_table_get(
		lanes->table, (uint32_t[]){ lanes->event, sample->vcpu, task_index, phase_index });

	lane->number = lane->number ?: lanes->table->rows->len;
	return lane->number - 1;
}

void lanes_describe(const struct lanes *lanes, json_object *data)
{
	json_object *list = json_add_array(data, "lanes");

	for (guint i = 0; i < lanes->table->rows->len; i++) {
		const struct lane *lane = lanes->table->rows->pdata[i];
		json_object *row = json_object_new_array();

		for (size_t key = 0; key < G_N_ELEMENTS(lane->keys); key++)
			json_object_array_add(row, json_object_new_uint64(lane->keys[key]));
		json_object_array_add(list, row);
	}
	json_object_object_add(data, "tasks", json_object_get(lanes->tasks.list));
	json_object_object_add(data, "phases", json_object_get(lanes->phases.list));
}
