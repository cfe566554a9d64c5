/* From when a task finds a lock taken until it has it, or gives up. */
#include "host/probe/contention.h"

#include "host/probe/waits.h"

/* A mutex, an rwsem and an rwlock have a spinlock for their own queue, so near their start. */
#define INNER_LOCK_REACH 24

static const char *type_of(uint64_t flags)
{
	bool reads = flags & LCB_READ;

	if (flags & LCB_MUTEX)
		return "mutex";
	if (!(flags & (LCB_READ | LCB_WRITE)))
		return flags & LCB_SPIN ? "spinlock" : flags & LCB_RT ? "rt-mutex" : "semaphore";
	if (flags & LCB_PERCPU)
		return reads ? "percpu-rwsem:R" : "percpu-rwsem:W";
	/* A writer that spins on an rwsem says the same as one that spins on an rwlock. */
	if (flags & LCB_SPIN)
		return reads ? "rwlock:R" : "rw-spin:W";
	return reads ? "rwsem:R" : "rwsem:W";
}

static struct held_hit *hold(const struct hit *hit, struct value lock)
{
	struct values fields = { .size = 0 };
	char name[128];

	if (!*lock.text &&
	    code_name_module_data(&hit->vcpu->memory, lock.number, name, sizeof(name)))
		lock.text = name;
	lock.name = "lock";
	values_add(&fields, lock);
	values_add(&fields, (struct value){ "type", VALUE_TEXT, 0,
					    type_of(hit_field(hit, "flags").number) });
	return hit_hold(hit, &fields);
}

/* Waits nest, as when an interrupt comes. The factor is odd, and mixes the two. */
static void *key_of(uint64_t task_gva, uint64_t lock_gva)
{
	return GSIZE_TO_POINTER(task_gva * 0x9e3779b97f4a7c15ULL + lock_gva);
}

/*
 * A mutex begins again each time that it goes from spinning to sleeping. And a wait for the
 * spinlock inside a lock is a part of the wait for that lock.
 */
static bool is_under_way(GHashTable *waits, uint64_t task_gva, uint64_t lock_gva)
{
	for (unsigned offset = 0; offset <= INNER_LOCK_REACH; offset += sizeof(uint32_t)) {
		const struct held_hit *held =
			g_hash_table_lookup(waits, key_of(task_gva, lock_gva - offset));

		if (held && !held->may_have_ended)
			return true;
	}
	return false;
}

static void see(GHashTable *waits, const struct hit *hit, unsigned event)
{
	struct value lock = hit_field(hit, "lock_addr");
	uint64_t task_gva = task_current(&hit->vcpu->memory, &hit->vcpu->percpu);
	void *key = key_of(task_gva, lock.number);
	struct held_hit *held;

	if (strcmp(hit->tracepoint, CONTENTION_BEGIN) == 0) {
		if (!is_under_way(waits, task_gva, lock.number) && (held = hold(hit, lock))) {
			held->confirmed = true;
			waits_begin(waits, hit, key, held);
		}
	} else if ((held = g_hash_table_lookup(waits, key))) {
		hit_release(hit->sampler, hit->index, held, event);
		g_hash_table_remove(waits, key);
	}
}

const struct wait_tracer contention_tracer = { (const char *const[]){ "lock", "type", NULL }, see };
