/* A queue of records from one producer to one consumer. The producer never waits. */
#pragma once

#include <stdatomic.h>

#include "base/bytes.h"

#define RING_MAX_RECORD (64 * KIB)
#define RING_PARTS 3

struct ring {
	uint8_t *data;
	size_t size;			    /* a power of two */
	_Alignas(64) _Atomic uint64_t head; /* written by the producer alone */
	_Alignas(64) _Atomic uint64_t tail; /* written by the consumer alone */
};

void ring_init(struct ring *ring, size_t size);
void ring_clear(struct ring *ring);

/* Adds one record made of @parts. Returns false if there is no room. */
bool ring_push(struct ring *ring, const struct bytes parts[RING_PARTS]);

/* Moves the oldest record to @out, which has room for RING_MAX_RECORD. Returns its size, or 0. */
size_t ring_pop(struct ring *ring, void *out);
