#include <stdio.h>

#include "guest-agent/guest.h"

/* tprof-mark: starts, stops or resets sampling, or names a phase. It returns once that is done. */
static int mark_main(int argc, char **argv)
{
	if (argc != 2 || !argv[1][0] || argv[1][0] == '-') {
		fputs("usage: tprof-mark start|stop|reset|NAME\n", stderr);
		return 2;
	}
	return !link_tell("tprof-mark", MESSAGE_MARK, argv[1], strlen(argv[1]));
}

int main(int argc, char **argv)
{
	const char *name = argc > 0 ? basename(argv[0]) : "";

	if (strcmp(name, "tprof-mark") == 0)
		return mark_main(argc, argv);
	if (strcmp(name, VERIFY_PROGRAM) == 0)
		return verify_main(argc, argv);
	if (strcmp(name, "modprobe") == 0)
		return modprobe_main(argc, argv);
	if (getpid() == 1 && strcmp(name, "init") == 0)
		return init_main();
	if (argc == 1)
		return agent_main(-1);
	fputs("usage: tprof-agent\nRun it as root inside a guest of tprof-vm; see tprof-vm(1).\n",
	      stderr);
	return 2;
}
