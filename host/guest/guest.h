/* The guest that a run is about, whether it is booted for the run or was running before. */
#pragma once

#include "host/event/rate.h"
#include "host/guest/target.h"
#include "symbols/image/module_tree.h"

/* How a guest ended by itself. */
struct guest_end {
	bool crashed;
	const char *how; /* a phrase for the user, or NULL for an end that needs no comment */
};

struct guest_faults {
	bool are_counted;
	uint64_t oopses;
	uint64_t warnings;
};

/*
 * What a guest can tell of its own state. The session makes all the calls. @reached_init says that
 * the built-in init has reported the boot.
 */
struct guest_health {
	/* Once the target has stopped. */
	struct guest_end (*explain_end)(struct guest_health *health, enum target_end end,
					bool reached_init);

	/* The rest may be NULL. */
	void (*start)(struct guest_health *health, struct target *target);
	void (*read_console)(struct guest_health *health, struct bytes text);
	/* Called a few times a second. True if the kernel has ended but the machine has not. */
	bool (*has_ended)(struct guest_health *health, bool reached_init, uint64_t now_ns);
	/* After explain_end(). Returns the console's last lines, which the caller frees. */
	char *(*sum_up)(struct guest_health *health, struct guest_faults *faults, GPtrArray *notes);
};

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
	bool may_reboot;    /* into any kernel, without ending the run */
	bool may_be_pinned; /* we may choose the host CPUs on which its vCPUs run */
	bool kernel_is_up;  /* when the run begins */

	/* The rest is known once it is prepared. */
	bool starts_our_init; /* which reports the boot, and the start and end of the command */
	bool has_own_init;    /* after ours, or in place of it */
	bool has_command;
	enum machine_clock clock;
	struct guest_health *health;
	const struct machine *machine; /* only for a target that boots it */
	int lines[LINE_COUNT];	       /* our ends, or -1 */
	struct file_resolver files;
	struct module_tree *modules;   /* or NULL */
	const GPtrArray *debug_places; /* where the files of modules may be; or NULL */
};

struct guest_ops {
	/* Adds to @facts the guest and its kernel. */
	void (*describe)(const struct guest *guest, struct run_facts *facts);
	void (*free)(struct guest *guest);

	/* The rest may be NULL. So may @tracepoints, which the guest is to switch on. */
	bool (*prepare)(struct guest *guest, const struct event_plan *plan,
			const GPtrArray *tracepoints, GError **error);
	/* Fails if a program that serves the guest has ended. */
	bool (*check)(const struct guest *guest, GError **error);
	/* Once the target has stopped: adds what has changed since describe(). */
	void (*finish)(struct guest *guest, struct run_facts *facts, GPtrArray *notes);
};

/* Leaves it on KVM, with no lines. */
void guest_init(struct guest *guest, const struct guest_ops *ops);
void guest_set_emulated(struct guest *guest);
void guest_set_backend(struct guest *guest, const struct target_ops *backend);

bool guest_check(const struct guest *guest, GError **error);

/* For describe(). Fills in what every guest has. */
void guest_describe(const struct guest *guest, const struct kernel *kernel, uint64_t memory_size,
		    struct run_facts *facts);
