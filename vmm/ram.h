/* Guest RAM: one host mapping, shown to the guest in two parts around the hole for devices. */
#pragma once

#include "x86/paging.h"

#define RAM_LOW_LIMIT (2 * GIB)
#define RAM_HIGH_GPA (4 * GIB)

struct ram {
	uint8_t *host;
	uint64_t size;
	int fd;		    /* -1 unless other processes can map it too */
	GThread *populator; /* or NULL */
};

bool ram_create(struct ram *ram, uint64_t size, bool shared, GError **error);
void ram_destroy(struct ram *ram);

static inline uint64_t ram_low_size(const struct ram *ram)
{
	return MIN(ram->size, RAM_LOW_LIMIT);
}

/* The host address of @size bytes at @gpa, or NULL unless they are all RAM. */
void *ram_at(const struct ram *ram, uint64_t gpa, uint64_t size);

/* Has the host allocate every page, in huge pages where it can. The guest may run meanwhile. */
void ram_start_populating(struct ram *ram);
/* Waits for that. Returns whether it had been started, and not yet waited for. */
bool ram_finish_populating(struct ram *ram);

struct guest_ram ram_reader(struct ram *ram);
