#include "host/session/health.h"

#include <inttypes.h>

#include "base/clock.h"

#define FIRST_PAUSE_NS (100 * NS_PER_MS)
#define MAX_PAUSE_NS (4 * NS_PER_S)
#define MAX_NAMED_FAULTS 8
#define OOPS_LINE_PATIENCE_NS (5 * NS_PER_S)

void health_init(struct health *health, const struct machine *machine, struct target *target)
{
	health->target = target;
	health->vitals = (struct vitals){ .kernel = machine->kernel,
					  .ram = &target->ram,
					  .end_gpa = RAM_HIGH_GPA + machine->memory_size };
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

bool health_check(struct health *health, uint64_t now_ns)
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

/* The kernel speaks last, so what a program printed before does not count. */
enum health_end health_explain_end(struct health *health)
{
	enum vitals_answer panicked = vitals_panicked(&health->vitals);
	enum console_words words = health->console.last_words;

	if (panicked == VITALS_YES || (panicked == VITALS_UNKNOWN && words == CONSOLE_PANIC) ||
	    (health->halted && words == CONSOLE_EARLY_PANIC))
		return HEALTH_PANIC;
	if (vitals_shut_down(&health->vitals) == VITALS_NO)
		return HEALTH_UNEXPLAINED;
	if (words == CONSOLE_POWER_OFF)
		return health->halted ? HEALTH_HALT : HEALTH_POWER_OFF;
	return words == CONSOLE_REBOOT ? HEALTH_REBOOT : HEALTH_UNEXPLAINED;
}

uint64_t health_sum_up(struct health *health, enum console_fault kind, GPtrArray *notes)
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
