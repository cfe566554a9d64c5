/* A QEMU that someone else runs, reached through the guardian. */
#pragma once

#include "host/target/child.h"
#include "host/target/gdb.h"
#include "host/target/qmp.h"

#define DOMAIN_MAX_VCPUS 4096

struct domain {
	char *name;
	bool kvm;
	uint64_t memory_size;
	unsigned vcpus;
	unsigned *cpu_indexes;
	pid_t *tids; /* all 0 if QEMU is in another PID namespace */

	struct gdb *gdb; /* NULL unless the domain may be paused */
	int gdb_fd;
	struct pauses *pauses;

	struct child guardian;
	GMutex lock; /* guards @qmp */
	struct qmp qmp;
};

/* @uri may be NULL. With @pauses the domain gets a gdb stub. */
struct domain *domain_open(const char *name, const char *uri, bool pauses, GError **error);

/* Returns once the domain is as it was found. */
void domain_free(struct domain *domain);
DEFINE_OWNED(domain);

/* As qmp_call(). Any thread may call these. */
json_object *domain_call(struct domain *domain, json_object *request, GError **error);

/* The output of a command of the human monitor. */
G_GNUC_PRINTF(3, 4)
char *domain_ask(struct domain *domain, GError **error, const char *format, ...);

/* Whether QEMU's run state is @state. False if it does not answer. */
bool domain_is(struct domain *domain, const char *state);
bool domain_is_migrating(struct domain *domain);

/*
 * Fills in regs[] for each vCPU, as far as paging needs them. With a stub the guest stays stopped
 * until domain_leave(), which follows only if this returns GDB_STOPPED.
 */
enum gdb_stop domain_enter(struct domain *domain, struct regs *regs);
void domain_leave(struct domain *domain);
