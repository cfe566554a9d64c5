#include "host/session/control.h"

#include "base/error.h"
#include "host/cli/cli.h"

static bool send_word(char **arguments, const char *phase, GError **error)
{
	static const char *const words[] = { "start", "stop", "reset", "end", NULL };
	const char *word = phase ?: *arguments++;

	if (phase && (!*phase || strlen(phase) > CONTROL_MAX_WORD || g_strv_contains(words, phase)))
		return fail(error, "'%s' cannot be the name of a phase", phase);
	if (!word || (!phase && !g_strv_contains(words, word)) || g_strv_length(arguments) > 1)
		return fail(error,
			    "control takes start, stop, reset or end, and at most one recording\n"
			    "For example: tprof-vm control stop " DEFAULT_RECORDING);
	return control_send(*arguments ?: DEFAULT_RECORDING, word, error);
}

static int run(const struct cli_command *command, char ***arguments)
{
	char *phase = NULL;
	const GOptionEntry entries[] = {
		OPTION_TEXT("phase", 0, &phase, "NAME", "In place of a word: begin this phase"),
		G_OPTION_ENTRY_NULL,
	};
	g_autoptr(GError) error = NULL;

	if (cli_parse(command, entries, NULL, arguments, &error))
		send_word(*arguments, phase, &error);
	cli_free_options(entries);
	return cli_finish(error);
}

const struct cli_command cli_control = { "control", "start|stop|reset|end [FILE]",
					 "Steer the sampling of the run that is writing FILE",
					 run };
