/*
 * What a kernel notes of its own health. Its image lies in one piece in physical memory, so this
 * needs no vCPU, and works after the machine has stopped.
 */
#pragma once

#include "symbols/image/kernel.h"
#include "x86/paging.h"

enum vital {
	VITAL_PANIC_CPU,
	VITAL_TAINTS,
	VITAL_OOPSES,
	VITAL_WARNINGS,
	VITAL_SYSTEM_STATE,
	VITAL_KEXEC,
	VITAL_COUNT,
};

struct vitals {
	const struct kernel *kernel;
	const struct guest_ram *ram;
	uint64_t end_gpa; /* no RAM lies above it */

	bool found;
	bool has_booted, is_replaced;
	uint64_t image_gpa;
	uint64_t gpas[VITAL_COUNT]; /* 0 for one that this kernel does not show */
};

enum vitals_answer {
	VITALS_UNKNOWN,
	VITALS_NO,
	VITALS_YES,
};

/*
 * Finds the kernel's image in RAM. The functions below do so on demand, but call it early: later
 * RAM may hold copies of the kernel, such as a nested guest's.
 */
void vitals_find_kernel(struct vitals *vitals);

/*
 * Whether another kernel has replaced this one, or is about to, as with kexec. Nothing is known of
 * the new one. Call it a few times a second, with @booted if the kernel is known to have started
 * init.
 */
bool vitals_replaced(struct vitals *vitals, bool booted);

enum vitals_answer vitals_panicked(struct vitals *vitals);

/* Whether it has begun to halt, power off or reboot. */
enum vitals_answer vitals_shut_down(struct vitals *vitals);

/* The count of VITAL_OOPSES or VITAL_WARNINGS. @logged stands in if the kernel keeps none. */
uint64_t vitals_count(struct vitals *vitals, enum vital which, uint64_t logged);
