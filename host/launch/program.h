/* Bringing host programs into the initramfs, each at its host path, with all that it loads. */
#pragma once

#include "host/launch/initramfs.h"

/* The path of the host's BusyBox, which the caller frees. */
char *program_find_busybox(GError **error);

/* Adds BusyBox, and a link in /bin for each of its applets. */
bool program_add_busybox(struct initramfs *initramfs, GError **error);

/* Adds the interpreter and the shared libraries of the host file at @path, if it has any. */
bool program_add_dependencies(struct initramfs *initramfs, const char *path, GError **error);

/* Makes COMMAND's @name runnable from @directory. */
bool program_add_command(struct initramfs *initramfs, const char *name, const char *directory,
			 GError **error);
