/* The files of the built-in initramfs. If a path is added twice, the first one is kept. */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

struct initramfs;

struct initramfs *initramfs_new(void);
void initramfs_free(struct initramfs *initramfs);

/* Every @path is absolute. Its parent folders are made as needed. @data is taken over. */
void initramfs_add_data(struct initramfs *initramfs, const char *path, GBytes *data, unsigned mode);
void initramfs_add_link(struct initramfs *initramfs, const char *path, const char *target);
void initramfs_add_directory(struct initramfs *initramfs, const char *path, unsigned mode);
void initramfs_add_device(struct initramfs *initramfs, const char *path, unsigned major,
			  unsigned minor);

/* Adds a host file, or a folder with all that is in it. Appends the programs to @programs. */
bool initramfs_add_host(struct initramfs *initramfs, const char *path, const char *host_path,
			GPtrArray *programs, GError **error);

/* Gives the copy of a host file other contents. Takes over @data. */
void initramfs_replace(struct initramfs *initramfs, const char *path, GBytes *data);

bool initramfs_has(const struct initramfs *initramfs, const char *path);

/* The host file that @path is a copy of, or NULL. */
const char *initramfs_source(const struct initramfs *initramfs, const char *path);

/* The host files of @size that it has copies of. It keeps the strings. */
GPtrArray *initramfs_sources_of_size(const struct initramfs *initramfs, uint64_t size);

void initramfs_forget_times(struct initramfs *initramfs);

/* Returns a nameless file with the cpio archive, or -1. */
int initramfs_write(const struct initramfs *initramfs, GError **error);
