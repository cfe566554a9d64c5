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
static const struct alias {
	const char *name;
	const struct cli_command *command;
	const char *option; /* or NULL */
} aliases[] = {
	{ "stat", &cli_count, NULL },
	{ "diff", &cli_compare, NULL },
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

static const struct alias *find_alias(const char *name)
{
	for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++)
		if (strcmp(name, aliases[i].name) == 0)
			return &aliases[i];
	return NULL;
}

/* @words start with the command's name. */
static char **expand(const struct alias *alias, char **words)
{
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

	g_strv_builder_add(builder, words[0]);
	if (alias && alias->option)
		g_strv_builder_add(builder, alias->option);
	g_strv_builder_addv(builder, (const char **)words + 1);
	return g_strv_builder_end(builder);
}

static const struct cli_command *find_command(const char *name)
{
	struct text_nearest nearest = { .wanted = name };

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

/* @command may be NULL. */
static int check_output(const struct cli_command *command, int code)
{
	bool runs_guest = command == &cli_record || command == &cli_monitor ||
			  command == &cli_count || command == &cli_top;

	if (has_lost_output(stdout))
		cli_say("cannot write the output");
	else if (!has_lost_output(stderr))
		return code;
	if (runs_guest)
		return code >= EXIT_CRASH ? code : EXIT_RECORD_ERROR;
	return code ?: EXIT_ERROR;
}

int main(int argc, char **argv)
{
	g_auto(GStrv) arguments = NULL;
	const struct cli_command *command;
	const struct alias *alias;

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
	alias = find_alias(argv[1]);
	command = alias ? alias->command : argv[1][0] == '-' ? &cli_record : find_command(argv[1]);
	if (!command)
		return EXIT_ERROR;
	arguments = expand(alias, argv[1][0] == '-' ? argv : argv + 1);
	return check_output(command, command->run(command, &arguments));
}
