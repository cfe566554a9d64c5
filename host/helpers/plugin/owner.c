#include "host/helpers/plugin/owner.h"

#include "base/hash.h"
#include "host/helpers/plugin/memory.h"

#define KNOWN_TASKS 1024

/* The kernel copies a new name piece by piece, so we wait this long before we read it. */
#define BLOCKS_TO_RENAME 64

/* Stands in for what the host cannot find. */
static const uint64_t nothing[2];

static struct known_task known_tasks[KNOWN_TASKS];

static struct known_task *known_at(uint64_t task_gva)
{
	return &known_tasks[hash_word(task_gva) % KNOWN_TASKS];
}

static const void *place_at(uint64_t gpa, size_t size)
{
	return (gpa ? memory_at(gpa, size) : NULL) ?: nothing;
}

void owner_init(struct owner *owner, unsigned vcpu)
{
	*owner = (struct owner){ .key.vcpu = vcpu, .current = nothing, .task.name_now = nothing };
}

static void ask_host(struct owner *owner, uint64_t gva)
{
	struct tcg_stop *stop = plugin_prepare_stop(owner->key.vcpu, TCG_STOP_NEW_TASK, gva);
	const struct tcg_task answer = plugin_stop(stop) ? stop->task : (struct tcg_task){ 0 };
	struct known_task *task = &owner->task;

	owner->current = place_at(answer.current_gpa, sizeof(*owner->current));
	owner->preempt_count = answer.preempt_count_gpa ?
				       memory_at(answer.preempt_count_gpa, sizeof(uint32_t)) :
				       NULL;
	owner->key.context = CONTEXT_UNKNOWN;
	owner->knows_places = true;
	*task = (struct known_task){
		.gva = *owner->current,
		.number = answer.number,
		.name_number = answer.name_number,
		.tid_now = place_at(answer.tid_gpa, sizeof(task->tid)),
		.name_now = place_at(answer.name_gpa, sizeof(task->name)),
	};
	memcpy(&task->tid, task->tid_now, sizeof(task->tid));
	memcpy(task->name, task->name_now, sizeof(task->name));
	*known_at(task->gva) = *task;
}

/* Whether @task is still at @task_gva. The kernel reuses the memory of a task that has ended. */
static bool is_still(const struct known_task *task, uint64_t task_gva)
{
	return task->gva == task_gva && task->number &&
	       memcmp(&task->tid, task->tid_now, sizeof(task->tid)) == 0 &&
	       memcmp(task->name, task->name_now, sizeof(task->name)) == 0;
}

void owner_change(struct owner *owner, uint64_t gva)
{
	uint64_t task_gva = *owner->current;

	if (owner->knows_places && task_gva == owner->task.gva &&
	    ++owner->renaming < BLOCKS_TO_RENAME)
		return;
	if (owner->knows_places && is_still(known_at(task_gva), task_gva))
		owner->task = *known_at(task_gva);
	else
		ask_host(owner, gva);
	owner->renaming = 0;
	owner->key.task = owner->task.number;
}
