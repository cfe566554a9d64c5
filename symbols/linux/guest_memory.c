#include "symbols/linux/guest_memory.h"

#define KERNEL_IMAGE_LIMIT 0xffffffffc0000000ULL

#define MAX_LIST_LENGTH 16384

static bool search_banner(struct paging *paging, const struct kernel *kernel, uint64_t *slide)
{
	size_t size = strlen(kernel->banner);

	if (kernel->end > KERNEL_IMAGE_LIMIT)
		return false;
	for (uint64_t offset = 0; offset <= MIN(KERNEL_IMAGE_LIMIT - kernel->end, GIB);
	     offset += KERNEL_ALIGN) {
		if (paging_holds(paging, kernel->banner_address + offset, kernel->banner, size)) {
			*slide = offset;
			return true;
		}
	}
	return false;
}

bool guest_find_slide(struct paging *paging, const struct kernel *kernel, uint64_t *slide)
{
	struct paging sibling = *paging;

	return search_banner(paging, kernel, slide) ||
	       (paging_try_sibling(&sibling) && search_banner(&sibling, kernel, slide));
}

bool guest_is_running(struct guest_memory *memory)
{
	const struct kernel *kernel = memory->kernel;
	uint64_t gva = kernel->banner_address + memory->slide, gpa = 0;
	bool mapped = paging_reach_kernel(&memory->paging, kernel->data_address + memory->slide) &&
		      paging_translate(&memory->paging, gva, &gpa);

	/* After a kexec the old page tables are unchanged, so cached translations look valid. */
	if (gpa != memory->banner_gpa)
		memory->paging.lasting = 0;
	memory->banner_gpa = gpa;
	return mapped && paging_holds(&memory->paging, gva, kernel->banner, strlen(kernel->banner));
}

bool guest_has_image(const struct guest_ram *ram, const struct kernel *kernel, uint64_t image_gpa)
{
	char found[64];
	size_t size = MIN(strlen(kernel->banner), sizeof(found));

	return guest_ram_read(ram, image_gpa + (kernel->banner_address - kernel->start), found,
			      size) &&
	       memcmp(found, kernel->banner, size) == 0;
}

bool guest_find_early_code(const struct guest_ram *ram, const struct kernel *kernel, uint64_t gpa,
			   uint64_t *link_address)
{
	for (uint64_t offset = gpa % KERNEL_ALIGN;
	     offset <= gpa && offset < kernel->end - kernel->start; offset += KERNEL_ALIGN) {
		*link_address = kernel->start + offset;
		if (guest_has_image(ram, kernel, gpa - offset) &&
		    symtab_function_at(kernel->symtab, *link_address))
			return true;
	}
	return false;
}

struct guest_list guest_list_start(const struct guest_memory *memory, enum variable head,
				   enum field link, enum field last)
{
	bool is_known = guest_has_variable(memory, head) && layout_has(memory->layout, link, last);

	return guest_list_at(is_known ? guest_variable(memory, head) : 0, link);
}

bool guest_list_next(struct guest_memory *memory, struct guest_list *list)
{
	uint64_t previous = list->link_gva;

	if (!previous || ++list->steps > MAX_LIST_LENGTH)
		return false;
	list->link_gva = paging_u64(&memory->paging, previous);
	list->entry_gva = list->link_gva - memory->layout->fields[list->link];
	/* Checking the link back ends a cycle the first time that it closes. */
	return list->link_gva != list->head_gva &&
	       paging_u64(&memory->paging, list->link_gva + 8) == previous;
}

bool guest_list_holds(struct guest_memory *memory, uint64_t link_gva)
{
	uint64_t previous = paging_u64(&memory->paging, link_gva + 8);

	return previous != link_gva && paging_u64(&memory->paging, previous) == link_gva;
}
