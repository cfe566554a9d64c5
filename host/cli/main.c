#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/cli/cli.h"
#include "host/profile/text.h"

static const struct cli_command *const commands[] = {
	&cli_record,   &cli_top,    &cli_count,	  &cli_control, &cli_report,
	&cli_annotate, &cli_export, &cli_compare, &cli_check,	&cli_symbols,
	&cli_list,     &cli_doctor, &cli_monitor, &cli_analyze, &cli_readprofile,
};

static void print_usage(FILE *out)
{
	fputs("Usage: tprof-vm [record] --kernel IMAGE [OPTION...] [-- COMMAND...]\n"
	      "       tprof-vm [record] --attach DOMAIN|qmp:PATH [OPTION...]\n"
	      "       tprof-vm COMMAND [OPTION...]\n\n"
	      "Profiles a guest kernel from the host, with true call stacks.\n\n",
	      out);
	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
		fprintf(out, "  %-11s %s\n", commands[i]->name, commands[i]->summary);
	fputs("\nExample:\n"
	      "  tprof-vm --kernel bzImage -- dd if=/dev/zero of=/dev/null bs=4k count=500000\n"
	      "  tprof-vm report\n\n"
	      "'tprof-vm COMMAND --help' lists a command's options; see also tprof-vm(1).\n",
	      out);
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

/* A closed one would be given to the next file that we open, such as the recording. */
static void fill_standard_streams(void)
{
	for (int fd = 0; fd < 3; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			abort();
}

int main(int argc, char **argv)
{
	g_auto(GStrv) arguments = NULL;
	const struct cli_command *command;

	fill_standard_streams();
	setlocale(LC_CTYPE, "");
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	if (argc < 2 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
	    strcmp(argv[1], "help") == 0) {
		print_usage(argc < 2 ? stderr : stdout);
		return argc < 2 ? EXIT_ERROR : EXIT_SUCCESS;
	}
	if (strcmp(argv[1], "--version") == 0) {
		puts("tprof-vm " TPROF_VM_VERSION);
		return EXIT_SUCCESS;
	}
	command = argv[1][0] == '-' ? &cli_record : find_command(argv[1]);
	if (!command)
		return EXIT_ERROR;
	arguments = g_strdupv(argv[1][0] == '-' ? argv : argv + 1);
	return command->run(command, &arguments);
}
