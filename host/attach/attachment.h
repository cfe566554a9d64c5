/* A guest that is already running: the ways to its vCPUs and memory, and its kernels. */
#pragma once

#include "host/attach/tracer_client.h"
#include "host/guest/guest.h"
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
	struct domain *domain;	      /* NULL unless a monitor is needed */
	struct process *process;      /* NULL unless KVM's own state is read */
	struct tracer_client *tracer; /* NULL unless its vCPUs are traced */
	struct memory *memory;

	/* These depend on the target, and are set by whoever chooses that. */
	const char *mode;      /* as the recording names it */
	double max_pause;      /* the limit that the recording states, or 0 */
	struct pauses *pauses; /* those that we cause */
	uint64_t memory_size;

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

/* Connects to the agent, but not yet to the guest. @vmlinux and @map may be NULL. */
struct attachment *attachment_new(const struct attach_options *options, const char *vmlinux,
				  const char *map, GError **error);

/* Once the guest has been reached: finds and loads the kernel that it runs. */
bool attachment_find_kernel(struct attachment *attachment, GError **error);

/* Moves what the user should know to @notes. */
void attachment_take_notes(struct attachment *attachment, GPtrArray *notes);

static inline struct attachment *attachment_of(const struct guest *guest)
{
	return (struct attachment *)guest;
}

/* Learns from KVM of the vCPUs and the memory that the guest has now. */
void attachment_survey(struct attachment *attachment);

/* While samples are of no known kernel, looks for one now and then. Returns whether it looked. */
bool attachment_follow(struct attachment *attachment, struct sampler *sampler);
