/*
 * The time from when a task finds a lock taken until it has it, or gives up. The kernel has
 * tracepoints for that, but on a spinlock only for the waiters that join its queue, which the first
 * one does not. So each call of the spinlock's slow path is a wait too.
 */
#include "host/event/waits.h"
#include "host/profile/data.h"
#include "host/sample/data_names.h"

#define CONTENTION_BEGIN "lock:contention_begin"
#define CONTENTION_END "lock:contention_end"

/* The flags of the first, from include/trace/events/lock.h. */
enum {
	LCB_SPIN = 1,
	LCB_READ = 2,
	LCB_WRITE = 4,
	LCB_RT = 8,
	LCB_PERCPU = 16,
	LCB_MUTEX = 32
};

/* A mutex, an rwsem and an rwlock have a spinlock for their own queue, so near their start. */
#define INNER_LOCK_REACH 24

/* A spin ends on the vCPU that began it, and only interrupts nest in it: four, as in Linux. */
#define MAX_NESTING 4

struct spin {
	uint64_t return_gva; /* 0 if the slot is free */
	uint64_t sp_gva;     /* after the return */
	uint64_t lock_gva;
};

struct contention {
	struct waits waits;
	struct data_names *names;
	/* By vCPU, newest first. One whose return was missed stays until it is pushed out. */
	struct spin spins[][MAX_NESTING];
};

static bool add_rules(const struct probe_event *event, struct rules *rules, GError **error)
{
	bool added = traces_add_rules(event, rules, error);
	struct rule *spin =
		rules_add(rules, event, event->name, "vmlinux:*queued_spin_lock_slowpath");

	spin->is_optional = spin->awaits_returns = true;
	return added;
}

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

/* Waits nest, as when an interrupt comes. The factor is odd, and mixes the two. */
static uint64_t key_of(uint64_t task_gva, uint64_t lock_gva)
{
	return task_gva * 0x9e3779b97f4a7c15ULL + lock_gva;
}

/*
 * A mutex begins again each time that it goes from spinning to sleeping. And a wait for the
 * spinlock inside a lock is a part of the wait for that lock.
 */
static bool is_under_way(const struct probe_event *event, uint64_t task_gva, uint64_t lock_gva)
{
	for (unsigned offset = 0; offset <= INNER_LOCK_REACH; offset += sizeof(uint32_t)) {
		const struct wait *wait = waits_find(event, key_of(task_gva, lock_gva - offset));

		if (wait && !wait_may_have_ended(event, wait))
			return true;
	}
	return false;
}

/* Every function that waits for a lock has it as its first argument. */
static void add_lock(struct sample *sample, struct data_names *names, struct sampler_vcpu *vcpu,
		     uint64_t lock_gva)
{
	const struct data_witness witness = { vcpu, &sample->stack, lock_gva };
	g_autoptr(GString) text = g_string_new(NULL);
	g_autofree char *member = NULL;
	struct data_name name;

	data_names_find(names, &witness, lock_gva, &name);
	if (name.place.kind == PLACE_VARIABLE && !name.place.offset)
		g_string_append(text, name.place.variable.name);
	else if (name.place.kind != PLACE_VARIABLE &&
		 (member = data_name_member(&name, UINT64_MAX)))
		g_string_append(text, member);
	else if (name.place.kind <= PLACE_SLAB)
		data_place_append(text, &name.place);
	values_add(&sample->fields,
		   (struct value){ DATA_LOCK, VALUE_ADDRESS, lock_gva, text->str });
}

static void begin_wait(struct probe_event *event, struct sampler_vcpu *vcpu, uint64_t lock_gva,
		       uint64_t flags)
{
	uint64_t task_gva = sampler_current_task(vcpu);
	LOCKED(&event->lock);
	struct sample sample;
	struct wait *wait;

	if (is_under_way(event, task_gva, lock_gva))
		return;
	sample_init(&sample, SAMPLE_KERNEL);
	sample_capture(&sample, vcpu, &traces_capture);
	add_lock(&sample, ((struct contention *)event->state)->names, vcpu, lock_gva);
	values_add(&sample.fields, (struct value){ "type", VALUE_TEXT, 0, type_of(flags) });
	if ((wait = waits_begin(event, vcpu, key_of(task_gva, lock_gva), &sample)))
		wait->confirmed = true;
}

static void end_wait(struct probe_event *event, struct sampler_vcpu *vcpu, uint64_t lock_gva)
{
	uint64_t key = key_of(sampler_current_task(vcpu), lock_gva);
	LOCKED(&event->lock);
	struct wait *wait = waits_find(event, key);

	if (wait)
		wait_emit(event, vcpu, wait);
	waits_drop(event, key);
}

static void await(const struct probe_event *event, const struct spin *spin, int change)
{
	if (spin->return_gva)
		sites_await(event->sites, spin->return_gva, spin->sp_gva, change);
}

static void begin_spin(struct probe_event *event, struct sampler_vcpu *vcpu)
{
	struct spin *spins = ((struct contention *)event->state)->spins[vcpu->index];
	const uint64_t *gpr = vcpu->regs->gpr;

	await(event, &spins[MAX_NESTING - 1], -1);
	memmove(spins + 1, spins, (MAX_NESTING - 1) * sizeof(*spins));
	*spins = (struct spin){ paging_u64(&vcpu->memory.paging, gpr[GPR_SP]),
				gpr[GPR_SP] + sizeof(uint64_t), gpr[GPR_DI] };
	await(event, spins, 1);
	begin_wait(event, vcpu, spins->lock_gva, LCB_SPIN);
}

static void end_spin(struct probe_event *event, struct sampler_vcpu *vcpu, bool counts)
{
	struct spin *spins = ((struct contention *)event->state)->spins[vcpu->index];

	if (spins->return_gva != vcpu->regs->ip || spins->sp_gva != vcpu->regs->gpr[GPR_SP])
		return;
	if (counts)
		end_wait(event, vcpu, spins->lock_gva);
	await(event, spins, -1);
	memmove(spins, spins + 1, (MAX_NESTING - 1) * sizeof(*spins));
	spins[MAX_NESTING - 1] = (struct spin){ 0 };
}

static void hit(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site)
{
	const char *tracepoint;
	struct values record;
	uint64_t lock_gva;

	if (site->awaiting_events >> event->number & 1)
		return begin_spin(event, vcpu);
	if (!(tracepoint = traces_read(event, vcpu, &record)))
		return;
	lock_gva = values_get(&record, "lock_addr").number;
	if (strcmp(tracepoint, CONTENTION_BEGIN) == 0)
		begin_wait(event, vcpu, lock_gva, values_get(&record, "flags").number);
	else
		end_wait(event, vcpu, lock_gva);
}

static void open_event(struct probe_event *event)
{
	waits_open(event);
	((struct contention *)event->state)->names = data_names_new(event->sampler);
}

static void close_event(struct probe_event *event)
{
	data_names_free(((struct contention *)event->state)->names);
	waits_close(event);
}

const struct event_class contention_class = {
	"lock-contention", "time that tasks wait for locks", "ns", .every_hit = true,
	PROBED(TRAIT_WAITS, .add_rules = add_rules,
	       .tracepoints = NAMES(CONTENTION_BEGIN, CONTENTION_END), .needs_tasks = true,
	       .state_size = sizeof(struct contention),
	       .state_size_per_vcpu = sizeof(struct spin[MAX_NESTING]), .open = open_event,
	       .close = close_event, .start = waits_start, .hit = hit, .returned = end_spin,
	       .cut = waits_cut, .reset = waits_reset, .fields = NAMES(DATA_LOCK, "type"))
};
