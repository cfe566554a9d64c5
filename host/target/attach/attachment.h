/* From what the user asked for to a running guest that a target can sample, and its kernel. */
#pragma once

#include "host/guest/guest.h"
#include "host/target/attach/holder.h"
#include "symbols/linux/running.h"

struct attach_options {
	char *domain;
	char *uri;
	char *agent_socket;
	gboolean no_stacks;
	gboolean pause_vm;
	gboolean qemu_agent;
	bool only_threads; /* with @no_stacks: neither its memory nor its kernel is looked for */
	double max_pause;  /* a share of the time; 0 for no limit */
	bool max_pause_given;
};

struct attachment {
	struct guest guest;
	const struct attach_options *options;
	char *name;
	struct domain *domain;	 /* NULL unless a monitor is needed */
	struct process *process; /* NULL unless KVM's own state is read */
	struct holder *holder;	 /* NULL unless its vCPUs are traced */
	struct memory *memory;
	uint64_t setup_pause_ns;

	/* While a target runs, these are its thread's. It locks to change what describe() reads. */
	GMutex lock;
	struct kernel_sources sources;
	char *vmlinux;
	char *kallsyms;
	GPtrArray *kernels; /* each that the guest has run; the last is the present one */
	GPtrArray *notes;
	struct regs kernel_regs;    /* with a copy of a top-level page table that maps the kernel */
	struct running_image image; /* the last that was tried */
	uint64_t next_search_ns;
};

extern const struct target_ops target_attached;
extern const struct target_ops target_attached_perf;
extern const struct target_ops target_traced;
extern const struct target_ops target_watched;

/* @vmlinux and @map may be NULL. Adds to @notes what the user should know. */
struct guest *attachment_open(const struct attach_options *options, const char *vmlinux,
			      const char *map, GPtrArray *notes, GError **error);

/* Chooses the way to the guest, and opens it: all from @name to @memory, and the backend. */
bool attachment_reach(struct attachment *attachment, GError **error);

static inline struct attachment *attachment_of(const struct guest *guest)
{
	return (struct attachment *)guest;
}

/* Learns from KVM of the vCPUs and the memory that the guest has now. */
void attachment_survey(struct attachment *attachment);

/* While samples are of no known kernel, looks for one now and then. Returns whether it looked. */
bool attachment_follow(struct attachment *attachment, struct sampler *sampler);
