#include <errno.h>
#include <unistd.h>

#include "vmm/storage.h"

struct file {
	struct storage storage;
	int fd;
};

static bool read_file(struct storage *storage, void *data, size_t size, uint64_t offset)
{
	errno = EIO; /* of a file that has shrunk */
	return pread(((struct file *)storage)->fd, data, size, (off_t)offset) == (ssize_t)size;
}

static bool write_file(struct storage *storage, const void *data, size_t size, uint64_t offset)
{
	errno = ENOSPC; /* of a write that is cut short */
	return pwrite(((struct file *)storage)->fd, data, size, (off_t)offset) == (ssize_t)size;
}

static bool flush_file(struct storage *storage)
{
	return fdatasync(((struct file *)storage)->fd) == 0;
}

struct storage *storage_of_file(int fd)
{
	struct file *file = g_new(struct file, 1);
	off_t size = lseek(fd, 0, SEEK_END);

	*file = (struct file){
		{ (uint64_t)MAX(size, 0), read_file, write_file, flush_file, g_free }, fd
	};
	return &file->storage;
}
