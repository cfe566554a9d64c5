#include "host/session/control.h"

#include "host/cli/cli.h"

static bool run(struct cli_call *call, GError **error)
{
	static const char *const words[] = { "start", "stop", "reset", "end", NULL };
	char *phase = NULL;
	OWNED_OPTIONS entries[] = {
		OPTION_TEXT("phase", 0, &phase, "NAME", "In place of a word: begin this phase"),
		G_OPTION_ENTRY_NULL,
	};
	const char *word;
	char **rest;

	if (!cli_parse(call, entries, NULL, error))
		return false;
	rest = call->arguments;
	word = phase ?: *rest++;
	if (phase && (!*phase || strlen(phase) > CONTROL_MAX_WORD || g_strv_contains(words, phase)))
		return fail(error, "'%s' cannot be the name of a phase", phase);
	if (!word || (!phase && !g_strv_contains(words, word)) || g_strv_length(rest) > 1)
		return fail(error,
			    "control takes start, stop, reset or end, and at most one recording\n"
			    "For example: tprof-vm control stop " DEFAULT_RECORDING);
	return control_send(*rest ?: DEFAULT_RECORDING, word, error);
}

const struct cli_command cli_control = { "control", "start|stop|reset|end [FILE]",
					 "Steer the sampling of the run that is writing FILE",
					 run };
