#include "host/target/tcg/plugin/memory.h"

#include <sys/mman.h>

#include "host/target/tcg/plugin/plugin.h"
#include "vmm/ram.h"

#define ERA (1ULL << 52) /* above the number of any page */

static struct ram ram;
static struct guest_ram reader;

uint64_t memory_open(void)
{
	ram.size = (uint64_t)lseek(plugin_ram_fd, 0, SEEK_END);
	ram.host = mmap(NULL, ram.size, PROT_READ, MAP_SHARED, plugin_ram_fd, 0);
	if (ram.host == MAP_FAILED)
		return 0;
	reader = ram_reader(&ram);
	return ram.size > RAM_LOW_LIMIT ? RAM_HIGH_GPA + ram.size - RAM_LOW_LIMIT : ram.size;
}

void memory_forget(struct memory *memory, bool all)
{
	memory->has_root = false;
	memory->eras[0] += ERA;
	memory->eras[1] += all ? ERA : 0;
	if (memory->eras[0])
		return;
	memset(memory->slots, 0, sizeof(memory->slots));
	memory->eras[0] = memory->eras[1] = ERA;
}

struct location memory_walk(struct memory *memory, uint64_t gva)
{
	struct paging_page page = { .gpa = (uint32_t)gva, .size = GUEST_PAGE_SIZE };
	struct location at;
	struct regs regs;

	if (!memory->has_root) {
		memory->paged = cpu_read(memory->cpu, 0, &regs);
		paging_enter(&memory->paging, &reader, &regs);
		memory->has_root = true;
	}
	if ((memory->paged && !paging_query(&memory->paging, gva, &page)) ||
	    !ram_at(&ram, page.gpa, 1))
		return (struct location){ 0 };
	/* A real TLB tells address spaces apart by a tag, and keeps them across a switch. */
	at.gpa = align_down(page.gpa, GUEST_PAGE_SIZE);
	at.page = (uint32_t)(gva / page.size % (1U << 12) | page.gpa / page.size << 12 | 1U << 31);
	memory->slots[gva / TCG_PAGE_SIZE % MEMORY_SLOTS] =
		(struct translation){ memory_tag(memory, gva), at };
	return (struct location){ page.gpa, at.page };
}
