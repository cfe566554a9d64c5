/*
 * What our QEMU plugin notes for each vCPU, in memory shared with us.
 *
 * TCG stops a vCPU only between two blocks, so the registers show the block that is about to run,
 * not the one that used the time. The note says which one that was.
 */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/target/tcg_state.h"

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

/* In place of an instruction: the vCPU has just waited for a probe. */
#define TCG_NOTE_PROBE UINT64_MAX

enum tcg_turn {
	TCG_TURN_GUEST,
	TCG_TURN_HOST,
	TCG_TURN_END,
	TCG_TURN_SLEEPER = 4, /* added by the side that waits in the kernel */
};

/* A vCPU at a probed site. The side whose turn it is owns the rest. */
struct tcg_hit {
	_Alignas(64) _Atomic uint32_t turn;
	uint64_t gva;
	uint64_t waited_ns; /* for all its hits */
	uint8_t state[TCG_STATE_SIZE];
};

#define TCG_SITE_SLOTS (1U << 18) /* of which at most half are used */

struct tcg_shared {
	struct tcg_note notes[TCG_NOTES_MAX_VCPUS];
	struct tcg_hit hits[TCG_NOTES_MAX_VCPUS];
	atomic_bool probing;
	atomic_bool stale_code; /* a site is new since QEMU translated */
	_Atomic uint64_t sites[TCG_SITE_SLOTS];
};

static inline size_t tcg_site_slot(uint64_t gva)
{
	return (gva * 0x9e3779b97f4a7c15ULL >> 32) % TCG_SITE_SLOTS;
}

/* The slot that has @gva, or the free one for it. */
static inline _Atomic uint64_t *tcg_site_find(struct tcg_shared *shared, uint64_t gva)
{
	size_t slot = tcg_site_slot(gva);

	while (shared->sites[slot] && shared->sites[slot] != gva)
		slot = (slot + 1) % TCG_SITE_SLOTS;
	return &shared->sites[slot];
}

/* Returns whose turn it was. */
static inline enum tcg_turn tcg_turn_pass(_Atomic uint32_t *turn, enum tcg_turn to)
{
	uint32_t before = atomic_exchange(turn, to);

	if (before & TCG_TURN_SLEEPER)
		syscall(SYS_futex, turn, FUTEX_WAKE, 1, NULL, NULL, 0);
	return before & ~(uint32_t)TCG_TURN_SLEEPER;
}

/* Waits until it is no longer the turn of @other. Most waits are shorter than a sleep would be. */
static inline enum tcg_turn tcg_turn_await(_Atomic uint32_t *turn, enum tcg_turn other)
{
	const unsigned spins = 2000;
	uint32_t now;

	for (unsigned tries = 0; ((now = *turn) & ~(uint32_t)TCG_TURN_SLEEPER) == other; tries++) {
		if (tries < spins)
			__builtin_ia32_pause();
		else if (atomic_compare_exchange_strong(turn, &now, now | TCG_TURN_SLEEPER))
			syscall(SYS_futex, turn, FUTEX_WAIT, now | TCG_TURN_SLEEPER, NULL, NULL, 0);
	}
	return now & ~(uint32_t)TCG_TURN_SLEEPER;
}
