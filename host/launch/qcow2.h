/* qcow2 images, which only QEMU's tools ever parse: qemu-img, and qemu-storage-daemon. */
#pragma once

#include "base/child.h"

/* Each is as the user gave it, or NULL. */
struct image_options {
	char *format;
	char *backing_folder;
};

bool image_options_check(const struct image_options *options, GError **error);

/* By what the user said, or else by its name; never by its contents, which a guest can write. */
bool qcow2_is_meant(const char *path, const struct image_options *options);

/* Adds the paths of the files behind the image, nearest first; none if it cannot be used. */
void qcow2_list_backing_files(const char *path, const struct image_options *options,
			      GStrvBuilder *list);

/* Returns a socket on which @daemon serves the image's contents by NBD, as @export; or -1. */
int qcow2_serve(struct child *daemon, const char *path, const struct image_options *options,
		bool writable, const char *export, GError **error);
