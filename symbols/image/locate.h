/* Finding a kernel's files, given its image, its build tree or its package. */
#pragma once

#include "base/bytes.h"

struct kernel_files {
	char *shipped; /* the file that was named or found */
	char *image;   /* the same, out of any wrapper */
	char *vmlinux; /* or NULL */
	char *root;    /* of the tree or the package; for a bare image, the folder above its own */
	bool holds_modules; /* anywhere below @root, as a build tree does */
};

/* @vmlinux may be NULL, a file, a build tree, or a package of debug data, packed or not. */
bool locate_kernel(struct kernel_files *files, const char *kernel, const char *vmlinux,
		   GError **error);
void kernel_files_clear(struct kernel_files *files);

/* The folder with the modules of @release, from what the user gave or near the image; or NULL. */
char *locate_modules(const struct kernel_files *files, const char *given, const char *release,
		     GError **error);

/* The vmlinux in a build tree, a package or a compressed file, or else @path itself. */
char *locate_vmlinux(const char *path, GError **error);
