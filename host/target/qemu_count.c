#include "host/target/qemu_count.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>

#include "host/profile/clock.h"
#include "host/target/qemu_calls.h"

/* For live views, and for a run that is killed. It changes no sum. */
#define REPORT_INTERVAL_MS 1000

/* Our side of a counter. */
struct tally {
	uint64_t reported;
	struct sample_place place;
	bool located;
	bool sampled;
};

struct qemu_count {
	struct sampler *sampler;
	uint32_t events;
	GPtrArray *notes;
	json_object *facts;
	struct tcg_counts *counts;
	int hold_fd;
	GThread *thread;
	struct qemu_calls calls;

	GMutex lock; /* guards the sampler, and all below */
	bool on;
	uint64_t reported_ns;
	uint64_t reported_overflow;
	GArray *tallies;
	GArray *wanted_code; /* addresses in the kernel, for the next hold */
};

static void take(struct qemu_count *count, const struct sample_place *place, uint64_t instructions)
{
	if (count->on && instructions)
		sampler_take_place(count->sampler, 0, place,
				   (struct trigger){ count->events, instructions });
}

static struct tally *tallies(struct qemu_count *count)
{
	g_array_set_size(count->tallies, MAX(count->counts->used, count->tallies->len));
	return (struct tally *)count->tallies->data;
}

/* What has run without a hold is the kernel's own. */
static void report_counter(struct qemu_count *count, struct tally *tally, uint64_t gva,
			   uint64_t instructions)
{
	const struct code *core = count->sampler->codemap.core;

	if (!tally->located && core)
		tally->place.frame =
			(struct frame){ gva - core->region.bias, core->region.object, 0 };
	if (!tally->sampled && core && code_covers(core, gva))
		g_array_append_val(count->wanted_code, gva);
	tally->sampled = true;
	take(count, &tally->place, instructions);
}

/* The vCPU may be running: what it adds meanwhile is in the next report. */
static void report(struct qemu_count *count)
{
	const volatile struct tcg_counts *counts = count->counts;
	struct tally *all = tallies(count);
	uint64_t overflow = counts->overflow, now = 0;

	for (guint i = 0; i < count->tallies->len; i++) {
		uint64_t own = counts->counters[i].count;

		now = own == TCG_COUNT_AS_BEFORE ? now : own;
		if (count->on && now != all[i].reported)
			report_counter(count, &all[i], counts->counters[i].gva,
				       now - all[i].reported);
		all[i].reported = now;
	}
	take(count, &(struct sample_place){ .state = SAMPLE_KERNEL },
	     overflow - count->reported_overflow);
	count->reported_overflow = overflow;
	count->reported_ns = clock_now_ns();
}

/* Code past _etext may have been freed since it ran. */
static void keep_kernel_code(struct qemu_count *count, const struct regs *regs)
{
	const struct code *core = count->sampler->codemap.core;
	const struct symbol *end;

	if (!count->wanted_code->len || !sampler_enter(count->sampler, 0, regs))
		return;
	end = symtab_find(core->symtab, "_etext");
	for (guint i = 0; end && i < count->wanted_code->len; i++) {
		uint64_t gva = g_array_index(count->wanted_code, uint64_t, i);

		if (gva - core->region.bias < end->address)
			sampler_keep_code(count->sampler, 0, gva);
	}
	g_array_set_size(count->wanted_code, 0);
}

static void locate_block(struct qemu_count *count, const struct regs *regs)
{
	struct tcg_counts *counts = count->counts;
	struct sample_place place = sampler_locate(count->sampler, 0, regs);
	const struct code *core = count->sampler->codemap.core;
	struct tally *all = tallies(count);

	for (uint32_t i = counts->held_first - 1; i < counts->held_first + counts->held_count;
	     i++) {
		all[i].located = true;
		all[i].place = place;
		all[i].place.frame.address += counts->counters[i].gva - regs->ip;
	}
	if (!core)
		return;
	if (place.frame.object && place.frame.object != core->region.object)
		sampler_keep_code(count->sampler, 0, regs->ip);
	counts->kernel_start_gva = core->region.start_gva;
	counts->kernel_end_gva = core->region.end_gva;
}

static bool may_be_an_edge(enum message_type type)
{
	return type == MESSAGE_HELLO || type == MESSAGE_START || type == MESSAGE_STOP ||
	       type == MESSAGE_MARK;
}

/* Returns whether the guest may go on. */
static bool serve_hold(struct qemu_count *count, enum tcg_count_hold reason)
{
	LOCKED(&count->lock);
	const struct message_header *call = &count->calls.message.header;
	struct regs regs;
	bool paged = tcg_state_registers(count->counts->state, count->counts->held_gva, &regs);

	if (reason == TCG_HOLD_NEW_CODE) {
		locate_block(count, &regs);
		keep_kernel_code(count, &regs);
		return true;
	}
	if (!paged || !qemu_calls_read(&count->calls, &count->sampler->ram, &regs))
		return true;
	/* Samples belong to a phase by their time, so they go first. */
	if (may_be_an_edge(call->type))
		report(count);
	keep_kernel_code(count, &regs);
	/* The session does not answer this one, so the guest would run on before it is switched. */
	if (call->type == MESSAGE_STOP)
		count->on = false;
	return qemu_calls_pass_on(&count->calls);
}

static void report_if_due(struct qemu_count *count)
{
	LOCKED(&count->lock);

	if (count->on && clock_now_ns() - count->reported_ns >= REPORT_INTERVAL_MS * NS_PER_MS)
		report(count);
}

static void *serve(void *argument)
{
	struct qemu_count *count = argument;

	for (;;) {
		struct pollfd waits[] = { { count->hold_fd, POLLIN, 0 },
					  { count->calls.fd, POLLIN, 0 } };
		bool release = false;
		uint8_t byte = 0;

		poll(waits, G_N_ELEMENTS(waits), REPORT_INTERVAL_MS / 4);
		if (waits[1].revents)
			release = qemu_calls_receive(&count->calls);
		else if (waits[0].revents && recv(count->hold_fd, &byte, 1, 0) != 1)
			return NULL;
		else if (waits[0].revents)
			release = serve_hold(count, byte);
		if (release)
			send(count->hold_fd, &byte, 1, MSG_NOSIGNAL);
		report_if_due(count);
	}
}

static void note_unrepeatable(struct qemu_count *count, const char *cause, const char *fix)
{
	info_set_string(count->facts, "unrepeatable", cause);
	g_ptr_array_add(
		count->notes,
		g_strdup_printf("instruction counts will not repeat exactly: %s\n%s", cause, fix));
}

struct qemu_count *qemu_count_start(const struct target_config *config, const struct ram *ram,
				    struct tcg_counts *counts, int hold_fd)
{
	const struct machine *machine = config->machine;
	struct qemu_count *count = g_new0(struct qemu_count, 1);

	count->sampler = config->sampler;
	count->events = event_plan_events(config->events, EVENT_INSTRUCTIONS);
	count->notes = config->notes;
	count->facts = config->facts;
	count->counts = counts;
	count->hold_fd = hold_fd;
	count->calls.machine = machine;
	count->calls.ram = ram;
	count->calls.fd = machine->lines[LINE_VIRTIO];
	count->tallies = g_array_new(false, true, sizeof(struct tally));
	count->wanted_code = g_array_new(false, false, sizeof(uint64_t));
	if (machine->disks->len || machine->shares->len)
		note_unrepeatable(count, "disks and shares answer at the host's pace",
				  "Bring files in with --copy.");
	count->thread = g_thread_new("count", serve, count);
	return count;
}

void qemu_count_switch(struct qemu_count *count, bool on)
{
	LOCKED(&count->lock);

	if (on != count->on)
		report(count);
	count->on = on;
}

void qemu_count_flush(struct qemu_count *count)
{
	LOCKED(&count->lock);

	if (count->on)
		report(count);
}

void qemu_count_stop(struct qemu_count *count)
{
	if (!count)
		return;
	shutdown(count->hold_fd, SHUT_RDWR);
	g_thread_join(count->thread);
	if (count->calls.had_late_input)
		note_unrepeatable(count, "input arrived while the guest ran",
				  "Take standard input from a file, or from /dev/null.");
	if (count->reported_overflow)
		g_ptr_array_add(
			count->notes,
			g_strdup_printf("the guest ran more distinct code than there are "
					"counters, so up to %" PRIu64
					" instructions have no name\nProfile a shorter run.",
					count->reported_overflow));
	g_array_unref(count->tallies);
	g_array_unref(count->wanted_code);
	g_free(count);
}
