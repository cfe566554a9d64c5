/* A QEMU that someone else runs, reached through the guardian. */
#pragma once

#include "base/child.h"
#include "host/qemu/gdb.h"
#include "host/qemu/qmp.h"

#define DOMAIN_MAX_VCPUS 4096

struct domain {
	char *name;
	char *uuid; /* empty without libvirt */
	bool kvm;
	char *cpu_model;
	uint64_t memory_size;
	unsigned vcpus;
	unsigned *cpu_indexes;
	pid_t *tids; /* all 0 if QEMU is in another PID namespace */

	struct gdb *gdb; /* NULL unless the domain may be paused */
	int gdb_fd;
	int spare_fd; /* see GUARDIAN_FD_STUB_SPARE */
	struct pauses *pauses;

	struct child guardian;
	GMutex lock; /* guards @qmp */
	struct qmp qmp;
};

/* Finds its name, and with libvirt its @uuid and @kvm, by no monitor command. @uri may be NULL. */
struct domain *domain_open(const char *name, const char *uri, GError **error);

/* Asks the monitor for the rest, if that has not been done. */
bool domain_describe(struct domain *domain, GError **error);

/* Describes the domain too. */
bool domain_open_stub(struct domain *domain, GError **error);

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
 * until gdb_continue(), which follows only if this returns GDB_STOPPED.
 */
enum gdb_stop domain_enter(struct domain *domain, struct regs *regs);
