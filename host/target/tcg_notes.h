/*
 * What our QEMU plugin notes for each vCPU, in memory shared with us.
 *
 * TCG stops a vCPU only between two blocks, so the registers show the block that is about to run,
 * not the one that used the time. The note says which one that was.
 */
#pragma once

#include <stdint.h>

#define TCG_NOTES_MAX_VCPUS 256

/* The vCPU's thread writes it, and we read it only while the guest is stopped. */
struct tcg_note {
	_Alignas(64) uint64_t last_insn; /* of the last block that began to run; see below */
	uint64_t halts;
};

/* One word holds the instruction's size and, above that, its address without the sign bits. */
#define TCG_NOTE_SIZE_BITS 4

static inline uint64_t tcg_note_pack(uint64_t gva, uint64_t size)
{
	return gva << TCG_NOTE_SIZE_BITS | size;
}

static inline uint64_t tcg_note_gva(uint64_t packed)
{
	return (uint64_t)((int64_t)packed >> TCG_NOTE_SIZE_BITS);
}

static inline unsigned tcg_note_size(uint64_t packed)
{
	return packed & ((1U << TCG_NOTE_SIZE_BITS) - 1);
}
