/* Scope cleanup for our own structs, descriptors and locks, beside GLib's g_autoptr(). */
#pragma once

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

#define OWNED_FD __attribute__((cleanup(fd_close))) int
