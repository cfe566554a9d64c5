#include "host/session/health.h"

#include <inttypes.h>

#include "base/text.h"

#define FIRST_PAUSE_NS (100 * NS_PER_MS)
#define MAX_PAUSE_NS (4 * NS_PER_S)
#define MAX_NAMED_FAULTS 8
#define OOPS_LINE_PATIENCE_NS (5 * NS_PER_S)

static struct health *self(struct guest_health *ops)
{
	return (struct health *)ops;
}

static void start(struct guest_health *ops, struct target *target)
{
	const struct machine *machine = self(ops)->guest->machine;

	self(ops)->target = target;
	self(ops)->vitals = (struct vitals){ .kernel = machine->kernel,
					     .ram = &target->ram,
					     .end_gpa = RAM_HIGH_GPA + machine->memory_size };
}

static void read_console(struct guest_health *ops, struct bytes text)
{
	console_feed(&self(ops)->console, text);
}

static uint64_t count_faults(struct health *health, enum console_fault kind)
{
	return vitals_count(&health->vitals, kind == CONSOLE_OOPS ? VITAL_OOPSES : VITAL_WARNINGS,
			    health->console.faults[kind].seen);
}

/* When the kernel's count rises, the newest lines that tell of such a fault are its own. */
static void confirm_faults(struct console_faults *faults, uint64_t count)
{
	for (unsigned i = faults->kept; i-- && faults->confirmed < count;) {
		faults->confirmed += !faults->lines[i].confirmed;
		faults->lines[i].confirmed = true;
	}
}

/* The kernel counts an oops before it prints the line, so an older line is taken only later. */
static void check_oopses(struct health *health, uint64_t now_ns)
{
	struct console_faults *faults = &health->console.faults[CONSOLE_OOPS];
	uint64_t count = count_faults(health, CONSOLE_OOPS);

	if (count > faults->confirmed && faults->seen == health->oops_lines &&
	    now_ns < health->oops_lines_ns + OOPS_LINE_PATIENCE_NS)
		return;
	confirm_faults(faults, count);
	health->oops_lines = faults->seen;
	health->oops_lines_ns = now_ns;
}

/* Whether the kernel now spins or halts for good. */
static bool has_stopped(struct health *health, uint64_t now_ns)
{
	struct console_faults *faults = health->console.faults;

	if (faults[CONSOLE_OOPS].kept)
		check_oopses(health, now_ns);
	if (faults[CONSOLE_WARNING].kept)
		confirm_faults(&faults[CONSOLE_WARNING], count_faults(health, CONSOLE_WARNING));
	if (health->final_lines != health->console.final_lines) {
		health->final_lines = health->console.final_lines;
		health->look_ns = now_ns;
		health->pause_ns = FIRST_PAUSE_NS;
	}
	if (!health->final_lines || now_ns < health->look_ns)
		return false;
	/* On a busy host, the kernel may take any time to get from its words to the halt. */
	health->look_ns = now_ns + health->pause_ns;
	health->pause_ns = MIN(2 * health->pause_ns, MAX_PAUSE_NS);
	if (vitals_panicked(&health->vitals) == VITALS_YES)
		return true;
	health->halted = health->target->ops->is_halted(health->target);
	return health->halted;
}

/* A kexec ends the built-in init, and so the command, along with the old kernel. */
static bool lost_command_to_kexec(struct health *health, bool reached_init)
{
	return vitals_replaced(&health->vitals, reached_init) && health->guest->has_command;
}

static bool has_ended(struct guest_health *ops, bool reached_init, uint64_t now_ns)
{
	struct health *health = self(ops);

	if (reached_init || !health->guest->starts_our_init)
		vitals_find_kernel(&health->vitals);
	return lost_command_to_kexec(health, reached_init) || has_stopped(health, now_ns);
}

static struct guest_end crash(const char *how)
{
	return (struct guest_end){ .crashed = true, .how = how };
}

/* The kernel speaks last, so what a program printed before does not count. */
static struct guest_end explain_end(struct guest_health *ops, enum target_end end,
				    bool reached_init)
{
	struct health *health = self(ops);
	enum console_words words = health->console.last_words;
	enum vitals_answer panicked;

	if (lost_command_to_kexec(health, reached_init))
		return crash("it began a kexec before the command ended");
	panicked = vitals_panicked(&health->vitals);
	if (panicked == VITALS_YES || (panicked == VITALS_UNKNOWN && words == CONSOLE_PANIC) ||
	    (health->halted && words == CONSOLE_EARLY_PANIC))
		return crash(*health->console.panic ? health->console.panic : "a kernel panic");
	if (vitals_shut_down(&health->vitals) == VITALS_NO)
		words = CONSOLE_NO_WORDS;
	if (words == CONSOLE_POWER_OFF)
		return (struct guest_end){ .how = health->halted ? "the guest halted" :
								   "the guest powered off" };
	if (words == CONSOLE_REBOOT)
		return health->guest->has_command ? crash("it rebooted before the command ended") :
						    (struct guest_end){ 0 };
	if (health->halted)
		return crash("every vCPU halted with interrupts off");
	return crash(end == TARGET_TRIPLE_FAULT ?
			     "a triple fault" :
			     "it reset without a word, as after a triple fault");
}

/* Returns how many there were, and adds a note that names them. */
static uint64_t note_faults(struct health *health, enum console_fault kind, GPtrArray *notes)
{
	struct console_faults *faults = &health->console.faults[kind];
	uint64_t count = count_faults(health, kind), named = 0;
	GString *note;

	if (!count)
		return 0;
	confirm_faults(faults, count);
	note = g_string_new(kind == CONSOLE_OOPS ? "the guest kernel oopsed" :
						   "the guest kernel warned");
	if (count > 1)
		g_string_append_printf(note, " %" PRIu64 " times", count);
	g_string_append(note, "; --console FILE keeps its log");
	for (unsigned i = 0; i < faults->kept && named < MAX_NAMED_FAULTS; i++) {
		if (faults->lines[i].confirmed) {
			g_string_append_printf(note, "\n%s", faults->lines[i].text);
			named++;
		}
	}
	g_ptr_array_add(notes, g_string_free(note, false));
	return count;
}

static char *sum_up(struct guest_health *ops, struct guest_faults *faults, GPtrArray *notes)
{
	struct health *health = self(ops);

	faults->are_counted = true;
	faults->oopses = note_faults(health, CONSOLE_OOPS, notes);
	faults->warnings = note_faults(health, CONSOLE_WARNING, notes);
	if (health->vitals.is_replaced && !health->guest->has_command)
		text_add(notes, "the guest started another kernel by kexec, whose code gets no "
				"names\nGive that one as --kernel.");
	return console_tail(&health->console);
}

void health_init(struct health *health, struct guest *guest)
{
	health->ops = (struct guest_health){ explain_end, start, read_console, has_ended, sum_up };
	health->guest = guest;
	guest->health = &health->ops;
}
