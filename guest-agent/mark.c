/* tprof-mark: starts, stops or resets sampling, or names a phase. It returns once that is done. */
#include <stdio.h>
#include <string.h>

#include "guest-agent/guest.h"

int mark_main(int argc, char **argv)
{
	static struct message reply;

	if (argc != 2 || !argv[1][0] || argv[1][0] == '-') {
		fputs("usage: tprof-mark start|stop|reset|NAME\n", stderr);
		return 2;
	}
	if (link_request(MESSAGE_MARK, argv[1], strlen(argv[1]), &reply))
		return 0;
	fprintf(stderr, "tprof-mark: %s\n", reply.payload);
	return 1;
}
