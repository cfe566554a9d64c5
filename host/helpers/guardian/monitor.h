/* The guardian's way to a domain's QEMU: through libvirt, or by a QMP socket. */
#pragma once

#include "host/qemu/qmp.h"

#define MONITOR_QMP_PREFIX "qmp:"

#define MONITOR_PAUSE_ADVICE "Without --pause-vm, a kvm domain is never paused."
#define MONITOR_ENCRYPTED                                                                   \
	"the memory of '%s' is encrypted, so the host cannot see into it\nProfile it from " \
	"inside, or run it without launch security."

struct monitor {
	char *name;
	const char *uuid; /* these two only where a manager knows them */
	bool kvm;
	int event_fd; /* becomes readable with news that drain() drops; or -1 */

	/* As qmp_call(). */
	json_object *(*call)(struct monitor *monitor, json_object *request, int passed_fd,
			     GError **error);
	void (*close)(struct monitor *monitor);

	/* The rest may be NULL. */
	bool (*drain)(struct monitor *monitor);
	json_object *(*call_agent)(struct monitor *monitor, json_object *request, GError **error);
	/* Fails if pausing the domain would do harm that only its manager knows of. */
	bool (*check_pauses)(struct monitor *monitor, GError **error);
};

/* Neither sends the domain a command. @uri may be NULL, for libvirt's default. */
struct monitor *monitor_open_libvirt(const char *uri, const char *domain, GError **error);
struct monitor *monitor_open_qmp(const char *path, GError **error);
