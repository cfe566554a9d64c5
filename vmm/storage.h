/* Where a disk's contents are: in a raw file, or behind an NBD server. */
#pragma once

#include "base/bytes.h"

/* Each call returns whether all of it was done, and sets errno if not. */
struct storage {
	uint64_t size;
	bool (*read)(struct storage *storage, void *data, size_t size, uint64_t offset);
	bool (*write)(struct storage *storage, const void *data, size_t size, uint64_t offset);
	bool (*flush)(struct storage *storage);
	void (*free)(void *storage);
};

/* The descriptors stay the caller's. */
struct storage *storage_of_file(int fd);
struct storage *storage_of_nbd(int socket_fd, const char *export, GError **error);
