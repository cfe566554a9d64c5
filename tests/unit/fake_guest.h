/* Guest memory with real page tables, and a kernel with a few functions, made by hand. */
#pragma once

#include "host/sample/sample.h"
#include "vmm/ram.h"

#define FAKE_TEXT 0xffffffff81000000ULL
#define FAKE_FUNCTION_SIZE 0x100
#define FAKE_DATA (FAKE_TEXT + 0x4000)
#define FAKE_STACK 0xffffc90000004000ULL
#define FAKE_HEAP 0xffff888000100000ULL

struct fake_guest {
	struct ram ram;
	struct guest_ram reader;
	uint64_t next_gpa;
	struct regs regs;
	struct kernel kernel;
	struct layout layout;
	struct guest_clock clock;
};

/* Its functions are "f0" to "f15". */
struct fake_guest *fake_guest_new(unsigned levels);
void fake_guest_free(struct fake_guest *fake);
DEFINE_OWNED(fake_guest);

static inline uint64_t fake_function(unsigned index)
{
	return FAKE_TEXT + (uint64_t)index * FAKE_FUNCTION_SIZE;
}

/* Maps one page: of 4 KiB at @level 1, of 2 MiB at 2, of 1 GiB at 3. */
void fake_map(struct fake_guest *fake, uint64_t gva, uint64_t gpa, unsigned level);

/* These map pages as they need them. */
void fake_write(struct fake_guest *fake, uint64_t gva, const void *data, size_t size);
void fake_write_u64(struct fake_guest *fake, uint64_t gva, uint64_t value);

/* The guest as a sample would see it now. */
struct guest_memory fake_enter(struct fake_guest *fake);

/* With one vCPU. Of @config, only what is optional is used. */
struct sampler *fake_sampler(struct fake_guest *fake, struct sampler_config config);

/* Captures the stack at the guest's registers. */
void fake_capture(struct fake_guest *fake, struct sampler *sampler, struct sample *sample);

/* Takes the oldest sample off the ring. False if there is none. */
bool fake_next_sample(struct sampler *sampler, struct sample *sample);
