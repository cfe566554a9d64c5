#include "host/target/tcg_model/keys.h"

#include "base/text.h"

/* In each table, number 0 stands for 'unknown', and for all that found no room. */
struct keys {
	struct sampler *sampler;
	struct tcg_shared *shared;
	GPtrArray *notes;
	GHashTable *function_numbers, *task_numbers, *name_numbers;
	GArray *places; /* by function */
	GArray *tasks;	/* of struct numbered_task */
	bool is_full;
	struct percpu told[]; /* what the plugin was last told of each vCPU */
};

struct numbered_task {
	struct task task;
	uint32_t name_number;
};

static GHashTable *numbers_new(void)
{
	return g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref,
				     NULL);
}

struct keys *keys_new(const struct target_config *config, struct tcg_shared *shared)
{
	struct keys *keys =
		g_malloc0(sizeof(*keys) + config->machine->cpus * sizeof(struct percpu));

	keys->sampler = config->sampler;
	keys->shared = shared;
	keys->notes = config->notes;
	keys->function_numbers = numbers_new();
	keys->task_numbers = numbers_new();
	keys->name_numbers = numbers_new();
	keys->places = g_array_set_size(g_array_new(false, true, sizeof(struct sample_place)), 1);
	keys->tasks = g_array_set_size(g_array_new(false, true, sizeof(struct numbered_task)), 1);
	return keys;
}

void keys_free(struct keys *keys)
{
	if (keys->is_full)
		text_add(keys->notes,
			 "the guest ran more functions or tasks than there is room for, so the "
			 "last ones are not told apart\nProfile a shorter run.");
	g_hash_table_unref(keys->function_numbers);
	g_hash_table_unref(keys->task_numbers);
	g_hash_table_unref(keys->name_numbers);
	g_array_unref(keys->places);
	g_array_unref(keys->tasks);
	g_free(keys);
}

/* Numbers keys from 1 in the order in which they first come. Returns 0 from @limit on. */
static uint32_t number_of(struct keys *keys, GHashTable *numbers, const void *key, size_t size,
			  uint32_t limit)
{
	g_autoptr(GBytes) bytes = g_bytes_new(key, size);
	uint32_t number = GPOINTER_TO_UINT(g_hash_table_lookup(numbers, bytes));

	if (number)
		return number;
	number = g_hash_table_size(numbers) + 1;
	keys->is_full |= number == limit;
	if (number == limit)
		return 0;
	g_hash_table_insert(numbers, g_steal_pointer(&bytes), GUINT_TO_POINTER(number));
	return number;
}

void keys_name_function(struct keys *keys, unsigned vcpu, struct tcg_stop *stop)
{
	const struct vcpu_stop seen = { vcpu, .regs = stop->regs };
	const struct sample_place place = sample_locate(sampler_enter(keys->sampler, &seen));
	/* The functions of generated code are known only later, so each block is counted apart. */
	const uint64_t key[] = { place.is_jit ? place.frame.address : place.function.address,
				 place.frame.object, place.state };
	const struct code *core = sampler_codemap(keys->sampler)->core;
	uint64_t bias = stop->regs.ip - place.frame.address;
	bool is_named = place.function.end;
	uint32_t number =
		number_of(keys, keys->function_numbers, key, sizeof(key), TCG_UNKNOWN_FUNCTION);

	if (number == keys->places->len)
		g_array_append_val(keys->places, place);
	stop->function = (struct tcg_function){
		.number = number ?: TCG_UNKNOWN_FUNCTION,
		.is_permanent = is_named && core && code_covers(core, stop->regs.ip),
		.start_gva = is_named ? place.function.low + bias : 0,
		.end_gva = is_named ? place.function.end + bias : UINT64_MAX,
		.bias = bias,
	};
}

static uint64_t gpa_of(struct guest_memory *memory, uint64_t gva)
{
	uint64_t gpa;

	return paging_translate(&memory->paging, gva, &gpa) ? gpa : 0;
}

static uint64_t percpu_gpa(struct sampler_vcpu *vcpu, enum variable variable)
{
	return vcpu->percpu.known && guest_has_variable(&vcpu->memory, variable) ?
		       gpa_of(&vcpu->memory,
			      vcpu->percpu.base + guest_variable(&vcpu->memory, variable)) :
		       0;
}

static void number_task(struct keys *keys, struct guest_memory *memory, uint64_t task_gva,
			struct tcg_task *answer)
{
	struct numbered_task numbered;

	if (!task_read(memory, task_gva, &numbered.task))
		return;
	answer->tid_gpa = gpa_of(memory, task_gva + memory->layout->fields[FIELD_TASK_PID]);
	answer->name_gpa = gpa_of(memory, task_gva + memory->layout->fields[FIELD_TASK_COMM]);
	answer->number = number_of(keys, keys->task_numbers, &numbered.task, sizeof(numbered.task),
				   TCG_MAX_TASKS);
	if (answer->number)
		answer->name_number = numbered.name_number =
			number_of(keys, keys->name_numbers, numbered.task.name, TASK_NAME_SIZE,
				  TCG_MAX_TASKS);
	if (answer->number == keys->tasks->len)
		g_array_append_val(keys->tasks, numbered);
}

void keys_name_task(struct keys *keys, unsigned index, struct tcg_stop *stop)
{
	const struct vcpu_stop seen = { index, .regs = stop->regs };
	struct sampler_vcpu *vcpu = sampler_enter(keys->sampler, &seen);

	stop->task = (struct tcg_task){ 0 };
	keys->told[index] = vcpu->has_kernel ? vcpu->percpu : (struct percpu){ 0 };
	if (!vcpu->has_kernel)
		return;
	keys->shared->context_shift = task_context_shift(&vcpu->memory);
	stop->task.preempt_count_gpa = percpu_gpa(vcpu, VARIABLE_PREEMPT_COUNT);
	if (!sampler_knows_tasks(keys->sampler))
		return;
	stop->task.current_gpa = percpu_gpa(vcpu, VARIABLE_CURRENT);
	number_task(keys, &vcpu->memory, sampler_current_task(vcpu), &stop->task);
}

bool keys_task_has_moved(const struct keys *keys, unsigned vcpu)
{
	const struct percpu *now = &sampler_vcpu(keys->sampler, vcpu)->percpu,
			    *told = &keys->told[vcpu];

	return now->known != told->known || now->base != told->base;
}

const struct sample_place *keys_place(const struct keys *keys, uint32_t function)
{
	return &g_array_index(keys->places, struct sample_place,
			      function < keys->places->len ? function : 0);
}

static const struct numbered_task *task_of(const struct keys *keys, union tcg_key key)
{
	return &g_array_index(keys->tasks, struct numbered_task,
			      key.task < keys->tasks->len ? key.task : 0);
}

const struct task *keys_task(const struct keys *keys, union tcg_key key)
{
	return task_of(keys, key)->name_number ? &task_of(keys, key)->task : NULL;
}

uint64_t keys_stack_key(const struct keys *keys, union tcg_key key, unsigned event)
{
	return tcg_stack_key(key, task_of(keys, key)->name_number, event);
}
