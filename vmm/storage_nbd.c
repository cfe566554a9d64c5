/* libnbd is loaded on demand: its TLS and XML libraries would slow the start of every command. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>

#include "base/error.h"
#include "vmm/storage.h"

#define LIBRARY "libnbd.so.0"
#define MAX_REQUEST (32 * MIB) /* that every server takes */

struct client {
	struct storage storage;
	void *handle;
	/* As in <libnbd.h>, each with "nbd_" before it. */
	void *(*create)(void);
	void (*close)(void *handle);
	const char *(*get_error)(void);
	int (*get_errno)(void);
	int (*set_export_name)(void *handle, const char *name);
	int (*connect_socket)(void *handle, int fd);
	int64_t (*get_size)(void *handle);
	int (*pread)(void *handle, void *data, size_t size, uint64_t offset, uint32_t flags);
	int (*pwrite)(void *handle, const void *data, size_t size, uint64_t offset, uint32_t flags);
	int (*flush)(void *handle, uint32_t flags);
};

static bool set_errno(const struct client *client)
{
	errno = client->get_errno() ?: EIO;
	return false;
}

static bool read_remote(struct storage *storage, void *data, size_t size, uint64_t offset)
{
	const struct client *client = (struct client *)storage;

	for (size_t done = 0; done < size; done += MAX_REQUEST)
		if (client->pread(client->handle, (uint8_t *)data + done,
				  MIN(size - done, MAX_REQUEST), offset + done, 0) < 0)
			return set_errno(client);
	return true;
}

static bool write_remote(struct storage *storage, const void *data, size_t size, uint64_t offset)
{
	const struct client *client = (struct client *)storage;

	for (size_t done = 0; done < size; done += MAX_REQUEST)
		if (client->pwrite(client->handle, (const uint8_t *)data + done,
				   MIN(size - done, MAX_REQUEST), offset + done, 0) < 0)
			return set_errno(client);
	return true;
}

static bool flush_remote(struct storage *storage)
{
	const struct client *client = (struct client *)storage;

	return client->flush(client->handle, 0) == 0 || set_errno(client);
}

static void free_client(void *storage)
{
	struct client *client = storage;

	if (client->handle)
		client->close(client->handle);
	g_free(client);
}

#define FIND(name) (client->name = dlsym(library, "nbd_" #name))

static bool connect_client(struct client *client, int fd, const char *export, GError **error)
{
	void *library = dlopen(LIBRARY, RTLD_NOW);
	int64_t size = -1;

	if (!library || !FIND(create) || !FIND(close) || !FIND(get_error) || !FIND(get_errno) ||
	    !FIND(set_export_name) || !FIND(connect_socket) || !FIND(get_size) || !FIND(pread) ||
	    !FIND(pwrite) || !FIND(flush))
		return fail(error, "a qcow2 image on KVM needs " LIBRARY "\n"
				   "Install the package libnbd0 or libnbd, or use --accel tcg.");
	client->handle = client->create();
	if (client->handle && client->set_export_name(client->handle, export) == 0 &&
	    client->connect_socket(client->handle, fcntl(fd, F_DUPFD_CLOEXEC, 0)) == 0)
		size = client->get_size(client->handle);
	client->storage.size = (uint64_t)size;
	return size >= 0 ||
	       fail(error, "cannot reach the disk's daemon: %s", client->get_error() ?: "it left");
}

struct storage *storage_of_nbd(int socket_fd, const char *export, GError **error)
{
	struct client *client = g_new0(struct client, 1);

	client->storage =
		(struct storage){ 0, read_remote, write_remote, flush_remote, free_client };
	if (connect_client(client, socket_fd, export, error))
		return &client->storage;
	free_client(client);
	return NULL;
}
