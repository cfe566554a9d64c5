#include "host/qemu/trial.h"

#include "base/advice.h"
#include "base/clock.h"
#include "host/qemu/command.h"

#define NEWEST_VERSION 7
#define PATIENCE_NS (60 * NS_PER_S)

/* Returns QEMU's last words. */
static char *try_version(struct qemu_trial *trial, const struct ram *memory, GError **error)
{
	uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
	OWNED_CHILD qemu;

	child_init(&qemu, trial->program);
	qemu_command_build_trial(&qemu);
	qemu_command_add_plugin(&qemu, memory->fd, memory->fd, trial->plugin_version);
	if (!child_spawn(&qemu, NULL, NULL, error))
		return NULL;
	while (!child_has_ended(&qemu) && clock_now_ns() < deadline_ns)
		g_usleep(1000);
	child_stop(&qemu);
	return child_last_words(&qemu);
}

/* QEMU refuses an old version of its interface, and says which it wants. */
static int version_wanted(const char *words)
{
	static const char lead[] = "minimum version of ";
	const char *found = words ? strstr(words, lead) : NULL;

	return found ? (int)strtol(found + strlen(lead), NULL, 10) : 0;
}

static bool run_trial(struct qemu_trial *trial, GError **error)
{
	g_autofree char *words = NULL;
	struct tcg_shared *shared;
	struct ram memory;

	if (!ram_create(&memory, align_up(sizeof(*shared), GUEST_PAGE_SIZE), true, error))
		return false;
	shared = (struct tcg_shared *)memory.host;
	shared->is_trial = true;
	shared->mode = TCG_MODE_MODEL;
	for (int version = 1; version > trial->plugin_version && version <= NEWEST_VERSION;
	     version = version_wanted(words)) {
		trial->plugin_version = version;
		g_free(words);
		words = try_version(trial, &memory, error);
	}
	trial->found = shared->found;
	if (words && !trial->found.registers)
		trial->unsupported = g_strdup_printf(
			"this QEMU does not work with our plugin: %s\n"
			"Use one from 7.2 to 11.1 that is built with plugins.",
			shared->stops[0].tid ? "it keeps its registers in a new way" : words);
	ram_destroy(&memory);
	return words;
}

const struct qemu_trial *qemu_trial(GError **error)
{
	static struct qemu_trial trial;

	if (trial.program)
		return &trial;
	trial = (struct qemu_trial){ .program = g_find_program_in_path(QEMU_PROGRAM) };
	if (!trial.program)
		return fail_null(error, "cannot find " QEMU_PROGRAM "\n%s",
				 advice_install(PACKAGE_QEMU));
	if (run_trial(&trial, error))
		return &trial;
	g_clear_pointer(&trial.program, g_free);
	return NULL;
}
