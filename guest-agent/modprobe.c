/*
 * modprobe, for the user and for the kernel. The host resolves aliases and dependencies and sends
 * each module unpacked, so the guest carries no module tree.
 */
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "guest-agent/guest.h"

static bool quiet;

static bool complain(const char *name, const char *reason)
{
	if (!quiet)
		fprintf(stderr, "modprobe: %s: %s\n", name, reason);
	return false;
}

static bool is_loaded(const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/sys/module/%s/initstate", name);
	return access(path, F_OK) == 0;
}

static char *fetch(const char *name, uint32_t *size)
{
	static struct message reply;
	struct {
		uint32_t offset;
		char name[NAME_MAX + 1];
	} request = { 0 };
	char *image = NULL, *larger;

	snprintf(request.name, sizeof(request.name), "%s", name);
	while (link_request(MESSAGE_MODULE_READ, &request,
			    sizeof(request.offset) + strlen(request.name), &reply) &&
	       (larger = realloc(image, (size_t)request.offset + MESSAGE_MAX_PAYLOAD))) {
		image = larger;
		*size = request.offset;
		if (!reply.header.size)
			return image;
		memcpy(image + request.offset, reply.payload, reply.header.size);
		request.offset += reply.header.size;
	}
	free(image);
	complain(name, reply.header.type == MESSAGE_REPLY ? "out of memory" : reply.payload);
	return NULL;
}

/* Returns 0 or an errno. */
static int load(const char *name, const char *parameters)
{
	uint32_t size = 0;
	char *image;
	int status;

	if (is_loaded(name))
		return 0;
	image = fetch(name, &size);
	if (!image)
		return EIO;
	status = syscall(SYS_init_module, image, (size_t)size, parameters) < 0 ? errno : 0;
	free(image);
	return status == EEXIST ? 0 : status;
}

/* Only the last module has to load: the others may be alternatives that this CPU lacks. */
static bool probe(const char *name, const char *parameters)
{
	static struct message list;
	const char *end;
	int status = 0;

	if (!link_request(MESSAGE_MODULE_LIST, name, strlen(name), &list))
		return complain(name, list.payload);
	end = list.payload + list.header.size;
	for (const char *module = list.payload, *next; module < end; module = next) {
		next = module + strlen(module) + 1;
		status = load(module, next >= end ? parameters : "");
	}
	return !status || complain(name, strerror(status));
}

void modprobe_quietly(const char *name)
{
	quiet = true;
	probe(name, "");
}

static bool unload(char *name)
{
	for (char *dash = name; (dash = strchr(dash, '-'));)
		*dash = '_';
	return syscall(SYS_delete_module, name, O_NONBLOCK) == 0 || complain(name, strerror(errno));
}

static int usage(void)
{
	fputs("usage: modprobe [-q] MODULE [PARAMETER=VALUE...]\n"
	      "       modprobe [-q] -a|-r MODULE...\n",
	      stderr);
	return 2;
}

int modprobe_main(int argc, char **argv)
{
	static char parameters[4096];
	bool succeeded = true;
	int mode = 0;

	for (int option; (option = getopt(argc, argv, "aqrsv")) != -1;) {
		if (option == '?')
			return usage();
		quiet |= option == 'q';
		mode = option == 'a' || option == 'r' ? option : mode;
	}
	if (optind == argc)
		return usage();
	for (int i = optind; mode && i < argc; i++)
		succeeded &= mode == 'r' ? unload(argv[i]) : probe(argv[i], "");
	if (mode)
		return !succeeded;
	for (int i = optind + 1; i < argc; i++) {
		size_t used = strlen(parameters);

		snprintf(parameters + used, sizeof(parameters) - used, "%s ", argv[i]);
	}
	return !probe(argv[optind], parameters);
}
