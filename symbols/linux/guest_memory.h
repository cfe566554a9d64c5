/* A running kernel, seen through one stopped vCPU. Other vCPUs run on, so nothing holds still. */
#pragma once

#include "symbols/linux/layout.h"
#include "x86/paging.h"

struct guest_memory {
	struct paging paging;
	const struct kernel *kernel;
	const struct layout *layout;
	uint64_t slide;
	uint64_t banner_gpa; /* at the last guest_is_running(), or 0 */
};

/* The word in @field of the struct at @gva; 0 if there is none to read. */
static inline uint64_t guest_field(struct guest_memory *memory, uint64_t gva, enum field field)
{
	uint64_t offset = memory->layout->fields[field];

	return offset != LAYOUT_UNKNOWN && gva ? paging_u64(&memory->paging, gva + offset) : 0;
}

/* Where @variable is in this boot, before any per-CPU base is added. */
static inline uint64_t guest_variable(const struct guest_memory *memory, enum variable variable)
{
	uint64_t address = memory->layout->variables[variable];

	return gva_is_kernel(address) ? address + memory->slide : address;
}

static inline bool guest_has_variable(const struct guest_memory *memory, enum variable variable)
{
	return memory->layout->variables[variable] != LAYOUT_UNKNOWN;
}

#define KERNEL_ALIGN (2 * MIB) /* the least CONFIG_PHYSICAL_ALIGN, and so KASLR's least step */

/* Whether the kernel's image starts at @image_gpa, going by its banner. */
bool guest_has_image(const struct guest_ram *ram, const struct kernel *kernel, uint64_t image_gpa);

/* Finds the KASLR slide by looking for the banner at each place that the kernel can be. */
bool guest_find_slide(struct paging *paging, const struct kernel *kernel, uint64_t *slide);

/* Whether the kernel is still where the slide says: after a reboot or a kexec it may not be. */
bool guest_is_running(struct guest_memory *memory);

/* The kernel's first instructions run at their physical address. Gives the link address of one. */
bool guest_find_early_code(const struct guest_ram *ram, const struct kernel *kernel, uint64_t gpa,
			   uint64_t *link_address);

/* Steps through a list_head, and stops at a broken link or after too many. */
struct guest_list {
	uint64_t head_gva;
	uint64_t link_gva;
	uint64_t entry_gva; /* the struct that has that link */
	enum field link;
	unsigned steps;
};

/* Its entries are chained by their field @link. An hlist also links back, so it will do. */
static inline struct guest_list guest_list_at(uint64_t head_gva, enum field link)
{
	return (struct guest_list){ .head_gva = head_gva, .link_gva = head_gva, .link = link };
}

/* The list in the variable @head. It is empty unless the fields from @link to @last are known. */
struct guest_list guest_list_start(const struct guest_memory *memory, enum variable head,
				   enum field link, enum field last);
bool guest_list_next(struct guest_memory *memory, struct guest_list *list);

/* Whether the list_head at @link_gva is still on a list. */
bool guest_list_holds(struct guest_memory *memory, uint64_t link_gva);
