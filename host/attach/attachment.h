/* From what the user asked for to a running guest that a target can sample, and its kernel. */
#pragma once

#include "host/attach/memory.h"
#include "host/record/sampler.h"
#include "symbols/running.h"

struct attach_options {
	char *domain;
	char *uri;
	char *agent_socket;
	gboolean no_stacks;
	gboolean qemu_agent;
	bool only_threads; /* with @no_stacks: neither its memory nor its kernel is looked for */
	double max_pause;  /* a share of the time; 0 for no limit */
};

struct attachment {
	const struct attach_options *options;
	struct domain *domain;
	struct memory *memory;
	int agent_fd; /* or -1 */
	uint64_t setup_pause_ns;

	/* While a target runs, these are its thread's. */
	struct kernel_sources sources;
	char *kallsyms;
	GPtrArray *kernels; /* each that the guest has run; the last is the present one */
	GPtrArray *notes;
	struct regs kernel_regs;    /* with a copy of a top-level page table that maps the kernel */
	struct running_image image; /* the last that was tried */
	uint64_t next_search_ns;
};

/* @vmlinux and @map may be NULL. Adds to @notes what the user should know. */
struct attachment *attachment_open(const struct attach_options *options, const char *vmlinux,
				   const char *map, GPtrArray *notes, GError **error);
void attachment_free(struct attachment *attachment);
DEFINE_OWNED(attachment);

const struct kernel *attachment_kernel(const struct attachment *attachment);

/* Moves to @notes what has happened to the guest. No target may be running. */
void attachment_take_notes(struct attachment *attachment, GPtrArray *notes);

/* While samples are of no known kernel, looks for one now and then. Returns whether it looked. */
bool attachment_follow(struct attachment *attachment, struct sampler *sampler);
