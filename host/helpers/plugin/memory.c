#include "host/helpers/plugin/memory.h"

#include <sys/mman.h>

#include "host/helpers/plugin/plugin.h"
#include "vmm/ram.h"

#define TLB_GENERATION (1ULL << 52) /* one step; its bits are above any page number */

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
	memory->tlb_generations[0] += TLB_GENERATION;
	memory->tlb_generations[1] += all ? TLB_GENERATION : 0;
	if (memory->tlb_generations[0])
		return;
	memset(memory->slots, 0, sizeof(memory->slots));
	memory->tlb_generations[0] = memory->tlb_generations[1] = TLB_GENERATION;
}

const struct regs *memory_registers(struct memory *memory)
{
	if (!memory->has_root) {
		memory->paged = cpu_read(memory->cpu, 0, &memory->regs);
		paging_enter(&memory->paging, &reader, &memory->regs);
		memory->has_root = true;
	}
	return &memory->regs;
}

const void *memory_at(uint64_t gpa, size_t size)
{
	return ram_at(&ram, gpa, size);
}

uint64_t memory_read(struct memory *memory, uint64_t gva, size_t size)
{
	struct location at = memory_locate(memory, gva);
	const void *bytes = at.page ? memory_at(at.gpa, size) : NULL;
	uint64_t value = 0;

	if (bytes)
		memcpy(&value, bytes, size);
	return value;
}

struct location memory_walk(struct memory *memory, uint64_t gva)
{
	struct paging_page page = { .gpa = (uint32_t)gva, .size = GUEST_PAGE_SIZE };
	struct translation *slot = &memory->slots[gva / TCG_PAGE_SIZE % MEMORY_SLOTS];

	memory_registers(memory);
	if (memory->paged && !paging_query(&memory->paging, gva, &page))
		return (struct location){ 0 };
	if (!memory_at(page.gpa, 1))
		return (struct location){ gva, page.gpa, 0 };
	*slot = (struct translation){ memory_tag(memory, gva),
				      align_down(page.gpa, GUEST_PAGE_SIZE),
				      tlb_page(gva, page.size) };
	return (struct location){ gva, page.gpa, slot->page };
}
