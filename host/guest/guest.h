/* The guest that a run is about, whether it is booted for the run or was running before. */
#pragma once

#include "host/event/rate.h"
#include "host/guest/target.h"
#include "symbols/image/module_tree.h"

struct guest {
	const struct guest_ops *ops;
	const struct target_ops *backend; /* what is to run it, or to watch it */
	const char *accel;
	const char *cpu;	     /* the model that it is shown */
	const struct kernel *kernel; /* at the start; NULL if the run needs none */
	unsigned vcpus;
	unsigned spare_vcpus; /* how many more may be plugged in, and be sampled */

	/* What it can do. */
	const char *missing[NEED_COUNT]; /* as in struct event_request */
	unsigned sample_traits;		 /* enum event_trait: of every event that is not exact */
	struct sample_cost sample_cost;
	bool may_load_modules;
	bool was_running; /* so it outlives the run, and may reboot */

	/* The rest is known once it is prepared. */
	bool starts_our_init; /* which reports the boot, and has the say over the run */
	bool has_own_init;    /* after ours, or in place of it */
	bool has_command;
	const struct machine *machine; /* NULL if it was running */
	int lines[LINE_COUNT];	       /* our ends, or -1 */
	struct file_resolver files;
	struct module_tree *modules;   /* or NULL */
	const GPtrArray *debug_places; /* where the files of modules may be; or NULL */
};

struct guest_ops {
	/* Adds to @info the guest and its kernel. */
	void (*describe)(const struct guest *guest, json_object *info);
	void (*free)(struct guest *guest);

	/* The rest may be NULL. So may @tracepoints, which the guest is to switch on. */
	bool (*prepare)(struct guest *guest, const struct event_plan *plan,
			const GPtrArray *tracepoints, GError **error);
	/* Fails if a program that serves the guest has ended. */
	bool (*check)(const struct guest *guest, GError **error);
	/* Once the target has stopped: adds what has changed since describe(). */
	void (*finish)(struct guest *guest, json_object *facts, GPtrArray *notes);
};

/* Leaves it on KVM, with no lines. */
void guest_init(struct guest *guest, const struct guest_ops *ops);
void guest_set_emulated(struct guest *guest);
void guest_set_backend(struct guest *guest, const struct target_ops *backend);

bool guest_check(const struct guest *guest, GError **error);

/* For describe(). Returns the object of @kernel. */
json_object *guest_describe(const struct guest *guest, const struct kernel *kernel,
			    uint64_t memory_size, json_object *info);
