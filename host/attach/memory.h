/* A running guest's RAM: read from its process where that is allowed, else through the stub. */
#pragma once

#include "host/attach/domain.h"
#include "x86/paging.h"

/* An address that is no RAM in any machine, at which memory_keep_page() shows its copy. */
#define MEMORY_KEPT_GPA (1ULL << 51)

struct memory;

struct memory_range {
	uint64_t gpa;
	uint64_t size;
	uint64_t host_address;
};

/* It has no RAM until it is given some. */
struct memory *memory_of_process(pid_t pid);

/* Takes over @ranges, of struct memory_range. Returns the sum of their sizes. */
uint64_t memory_set_ranges(struct memory *memory, GArray *ranges);

/* Asks the monitor where the RAM is. */
struct memory *memory_open(struct domain *domain, GError **error);
void memory_free(struct memory *memory);

/* Why QEMU's process cannot be read, or NULL if it can. */
const char *memory_unsupported_reason(const struct memory *memory);

/* Its pages are copies, which last until memory_forget(). Through the stub it needs a stop. */
struct guest_ram memory_pages(struct memory *memory);
void memory_forget(struct memory *memory);

void memory_keep_page(struct memory *memory, uint64_t gpa);

/* For a running_reader: while the guest runs. Through the stub it takes many short stops. */
bool memory_read(void *memory, uint64_t gpa, uint8_t *out, size_t size);
