#include "host/helpers/plugin/icount.h"

#include <sys/mman.h>

#include "host/helpers/plugin/plugin.h"

/* Both fields are in the same object as the registers, at most so many bytes before them. */
#define LOW_REACH 32
#define REST_REACH (128 << 10)

static uint64_t word_before(const struct cpu *cpu, size_t distance)
{
	return cpu_word((const struct cpu *)((const uint8_t *)cpu - distance), 0);
}

static bool is_mapped(uintptr_t address)
{
	return address % TCG_PAGE_SIZE != TCG_PAGE_SIZE - sizeof(uint64_t) ||
	       msync((void *)(address - address % TCG_PAGE_SIZE), 1, MS_ASYNC) == 0;
}

/*
 * @low starts at UINT16_MAX, and the first block has subtracted its instructions. @rest is known by
 * the field before it, icount_budget, which is @rest plus UINT16_MAX.
 */
bool icount_find(const struct cpu *cpu, size_t instructions)
{
	const size_t word = sizeof(uint64_t);

	for (size_t at = LOW_REACH; at; at -= sizeof(uint32_t))
		if ((uint16_t)word_before(cpu, at) == UINT16_MAX - instructions)
			shared->found.icount_low = at;
	for (size_t at = word; at < REST_REACH && is_mapped((uintptr_t)cpu - at - word);
	     at += word) {
		uint64_t rest = word_before(cpu, at);

		if (rest && rest < INT32_MAX && word_before(cpu, at + word) == rest + UINT16_MAX) {
			shared->found.icount_rest = at;
			return shared->found.icount_low;
		}
	}
	return false;
}

struct icount icount_of(struct cpu *cpu)
{
	return (struct icount){ (uint16_t *)((uint8_t *)cpu - shared->found.icount_low),
				(int64_t *)((uint8_t *)cpu - shared->found.icount_rest) };
}
