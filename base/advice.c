#include "base/advice.h"

#include <glib.h>

static const struct manager {
	const char *program, *verb;
	const char *packages[PACKAGE_COUNT];
} managers[] = {
	{ "apt",
	  "install",
	  { "qemu-system-x86", "qemu-utils qemu-system-common", "busybox-static", "virtiofsd",
	    "libslirp0" } },
	{ "dnf",
	  "install",
	  { "qemu-system-x86-core", "qemu-img", "busybox", "virtiofsd", "libslirp" } },
	{ "pacman", "-S", { "qemu-system-x86", "qemu-img", "busybox", "virtiofsd", "libslirp" } },
};

static const struct manager *find_manager(void)
{
	for (size_t i = 0; i < G_N_ELEMENTS(managers); i++) {
		g_autofree char *path = g_find_program_in_path(managers[i].program);

		if (path)
			return &managers[i];
	}
	return managers;
}

const char *advice_install(enum package package)
{
	const struct manager *manager = find_manager();
	g_autofree char *text = g_strdup_printf("Install it: 'sudo %s %s %s'.", manager->program,
						manager->verb, manager->packages[package]);

	return g_intern_string(text);
}
