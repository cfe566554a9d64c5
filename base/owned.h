/* Descriptors, and scope cleanup for them, our own structs and locks, beside g_autoptr(). */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

/* Lets "OWNED(name) pointer" call @release when it goes out of scope. */
#define DEFINE_OWNED_WITH(name, release)                         \
	static inline void name##_cleanup(struct name **pointer) \
	{                                                        \
		if (*pointer)                                    \
			release(*pointer);                       \
	}                                                        \
	struct name

#define DEFINE_OWNED(name) DEFINE_OWNED_WITH(name, name##_free)

#define OWNED(name) __attribute__((cleanup(name##_cleanup))) struct name *

/* Holds a GMutex to the end of the scope. */
#define LOCKED(mutex) G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(mutex)

static inline void fd_close(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static inline int fd_steal(int *fd)
{
	int stolen = *fd;

	*fd = -1;
	return stolen;
}

/* Sets errno if it fails. Safe after fork(). */
static inline bool fd_write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t part =
			TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));

		if (part < 0)
			return false;
		done += (size_t)part;
	}
	return true;
}

#define OWNED_FD __attribute__((cleanup(fd_close))) int
