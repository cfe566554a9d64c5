#include <fcntl.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "host/cli/cli.h"

static const struct cli_command *const commands[] = {
	&cli_record,   &cli_top,    &cli_count,	  &cli_control, &cli_report,
	&cli_annotate, &cli_export, &cli_compare, &cli_check,	&cli_symbols,
	&cli_list,     &cli_doctor, &cli_monitor, &cli_analyze, &cli_readprofile,
};

/* perf's names for them. */
static const struct {
	const char *name;
	const struct cli_command *command;
	const char *option; /* or NULL */
} aliases[] = {
	{ "stat", &cli_count, NULL },
	{ "diff", &cli_compare, NULL },
	{ "c2c", &cli_report, "--sharing" },
	{ "script", &cli_export, "--format=perf-script" },
};

static void print_usage(FILE *out)
{
	fputs("Usage: tprof-vm [record] --kernel IMAGE [OPTION...] [-- COMMAND...]\n"
	      "       tprof-vm [record] --attach DOMAIN|qmp:PATH|pid:PID [OPTION...]\n"
	      "       tprof-vm COMMAND [OPTION...]\n\n"
	      "Profiles a guest kernel from the host, with true call stacks.\n\n",
	      out);
	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
		fprintf(out, "  %-11s %s\n", commands[i]->name, commands[i]->summary);
	fputs("\nperf's stat, diff and script work too.\n\nExample:\n"
	      "  tprof-vm --kernel bzImage -- dd if=/dev/zero of=/dev/null bs=4k count=500000\n"
	      "  tprof-vm report\n\n"
	      "'tprof-vm COMMAND --help' lists a command's options; see also tprof-vm(1).\n",
	      out);
}

/* Sets @option if @name is an alias that implies one. */
static const struct cli_command *find_command(const char *name, const char **option)
{
	struct text_nearest nearest = { .wanted = name };

	for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++) {
		if (strcmp(name, aliases[i].name) == 0) {
			*option = aliases[i].option;
			return aliases[i].command;
		}
	}
	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
		if (strcmp(name, commands[i]->name) == 0)
			return commands[i];
		text_nearest_offer(&nearest, commands[i]->name);
	}
	if (nearest.name[0])
		cli_say("unknown command '%s'\nDid you mean '%s'?", name, nearest.name);
	else
		cli_say("unknown command '%s'\n'tprof-vm --help' lists the commands.", name);
	return NULL;
}

/*
 * If a standard stream is closed, the next file that we open, such as the recording, would get its
 * number. So a read-only /dev/null takes its place, to which writes still fail.
 */
static void fill_standard_streams(void)
{
	for (int fd = 0; fd < 3; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != fd)
			abort();
}

/* A reader that has seen enough, such as head, loses nothing. poll() tells that it has gone. */
static bool has_lost_output(FILE *stream)
{
	return (fflush(stream) != 0 || ferror(stream)) &&
	       poll(&(struct pollfd){ fileno(stream), 0, 0 }, 1, 0) <= 0;
}

/* These pass COMMAND's exit code on, and so have high codes for their own errors. */
static bool runs_guest(const struct cli_command *command)
{
	return command == &cli_record || command == &cli_monitor || command == &cli_count ||
	       command == &cli_top;
}

/* @command may be NULL. */
static int check_output(const struct cli_command *command, int code)
{
	if (has_lost_output(stdout))
		cli_say("cannot write the output");
	else if (!has_lost_output(stderr))
		return code;
	if (runs_guest(command))
		return code >= EXIT_CRASH ? code : EXIT_RECORD_ERROR;
	return code ?: EXIT_ERROR;
}

/* Takes @arguments over, and returns the exit code. */
static int run(const struct cli_command *command, char **arguments)
{
	struct cli_call call = { command, arguments, EXIT_SUCCESS };
	g_autoptr(GError) error = NULL;
	bool ok = command->run(&call, &error);

	g_strfreev(call.arguments);
	if (error)
		cli_say("%s", error->message);
	if ((ok && !error) || call.exit_code)
		return call.exit_code;
	if (!runs_guest(command))
		return EXIT_ERROR;
	if (g_error_matches(error, TPROF_ERROR, TPROF_ERROR_NOT_FOUND))
		return EXIT_NOT_FOUND;
	return g_error_matches(error, TPROF_ERROR, TPROF_ERROR_NOT_RUNNABLE) ? EXIT_NOT_RUNNABLE :
									       EXIT_RECORD_ERROR;
}

int main(int argc, char **argv)
{
	g_autoptr(GStrvBuilder) arguments = g_strv_builder_new();
	const struct cli_command *command = &cli_record;
	const char *option = NULL;

	fill_standard_streams();
	setlocale(LC_CTYPE, "");
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	if (argc < 2 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
	    strcmp(argv[1], "help") == 0) {
		print_usage(argc < 2 ? stderr : stdout);
		return check_output(NULL, argc < 2 ? EXIT_ERROR : EXIT_SUCCESS);
	}
	if (strcmp(argv[1], "--version") == 0) {
		puts("tprof-vm " TPROF_VM_VERSION);
		return check_output(NULL, EXIT_SUCCESS);
	}
	if (argv[1][0] != '-' && !(command = find_command(*++argv, &option)))
		return EXIT_ERROR;
	g_strv_builder_add(arguments, argv[0]);
	if (option)
		g_strv_builder_add(arguments, option);
	g_strv_builder_addv(arguments, (const char **)argv + 1);
	return check_output(command, run(command, g_strv_builder_end(arguments)));
}
