#include "host/launch/unpacked.h"

#include "symbols/image/image.h"
#include "x86/bzimage.h"

#define KERNEL_MAP_GVA 0xffffffff80000000ULL /* __START_KERNEL_map */
#define KERNEL_MAP_SIZE GIB		     /* KERNEL_IMAGE_SIZE, with KASLR */
#define FIRMWARE_ROOM (16 * MIB)	     /* at the top of low memory, beside the initrd */

/* These tell the decompressor where it may put the kernel, or how to page. */
#define DECOMPRESSOR_PARAMETERS "mem=|memmap=|hugepages|no5lvl"

/* The lists that arch/x86/tools/relocs appends to the ELF file, each after a zero. */
struct relocations {
	struct bytes wide, inverse, narrow;
};

struct placement {
	uint64_t link_gpa, size;
	uint64_t gpa, slide;
	bool random;
};

/* Whether a word of the command line starts with the regular expression @pattern. */
static bool has_parameter(const struct machine *machine, const char *pattern)
{
	g_autofree char *word = g_strconcat("(^|[ \t\n])(", pattern, ")", NULL);

	return g_regex_match_simple(word, machine->command_line, G_REGEX_RAW, 0);
}

static struct bytes appended_to(const struct elf_file *elf)
{
	uint64_t end = elf->header.e_shoff + (uint64_t)elf->header.e_shnum * sizeof(Elf64_Shdr);

	return bytes_slice(elf->bytes, end, elf->bytes.size - end);
}

/* Newer kernels have no inverse list. Fails on anything else, such as a place outside the image. */
static bool split_relocations(struct bytes all, const struct placement *place,
			      struct relocations *found)
{
	struct bytes lists[3];
	size_t count = 0;

	if (all.size % 4)
		return false;
	for (size_t at = 0; at < all.size; at += 4) {
		uint64_t gva = (uint64_t)(int32_t)bytes_uint(all, at, 4);

		if (!gva && count < G_N_ELEMENTS(lists))
			lists[count++] = (struct bytes){ all.data + at + 4, 0 };
		else if (count && gva - KERNEL_MAP_GVA - place->link_gpa <= place->size - 8)
			lists[count - 1].size += 4;
		else
			return false;
	}
	if (count < 2)
		return false;
	*found = (struct relocations){ lists[0], count == 3 ? lists[1] : (struct bytes){ 0 },
				       lists[count - 1] };
	return true;
}

static void relocate(uint8_t *image, uint64_t link_gpa, struct bytes list, size_t width,
		     uint64_t addend)
{
	for (size_t at = 0; at < list.size; at += 4) {
		uint64_t gva = (uint64_t)(int32_t)bytes_uint(list, at, 4), value = 0;
		uint8_t *site = image + (gva - KERNEL_MAP_GVA - link_gpa);

		memcpy(&value, site, width);
		value += addend;
		memcpy(site, &value, width);
	}
}

static bool measure(const struct elf_file *elf, uint64_t limit, struct placement *place)
{
	uint64_t start = UINT64_MAX, end = 0;

	for (guint i = 0; i < elf->segments->len; i++) {
		const GElf_Phdr *segment = elf_file_segment(elf, i);

		if (segment->p_type != PT_LOAD)
			continue;
		if (segment->p_paddr > limit || segment->p_memsz > limit - segment->p_paddr ||
		    segment->p_filesz > segment->p_memsz)
			return false;
		start = MIN(start, segment->p_paddr);
		end = MAX(end, segment->p_paddr + segment->p_memsz);
	}
	*place = (struct placement){ start, align_up(end - start, 2 * MIB), .gpa = start };
	return start >= 2 * MIB && elf->header.e_entry >= start && elf->header.e_entry < end &&
	       start + place->size <= MIN(limit, KERNEL_MAP_SIZE);
}

static uint64_t random_step(uint64_t room, uint64_t alignment)
{
	return alignment * (uint64_t)g_random_int_range(0, (int32_t)(room / alignment) + 1);
}

static bool randomize(struct placement *place, uint64_t alignment, uint64_t limit)
{
	uint64_t end = place->link_gpa + place->size;

	if (!alignment || alignment % (2 * MIB))
		return false;
	place->gpa += random_step(limit - end, alignment);
	place->slide = random_step(KERNEL_MAP_SIZE - end, alignment);
	place->random = true;
	return true;
}

static void copy_kernel(const struct elf_file *elf, const struct placement *place,
			const struct relocations *relocations, const struct ram *ram)
{
	uint8_t *image = ram_at(ram, place->gpa, place->size);

	for (guint i = 0; i < elf->segments->len; i++) {
		const GElf_Phdr *segment = elf_file_segment(elf, i);

		if (segment->p_type == PT_LOAD)
			memcpy(image + (segment->p_paddr - place->link_gpa),
			       elf->bytes.data + segment->p_offset, segment->p_filesz);
	}
	relocate(image, place->link_gpa, relocations->wide, 8, place->slide);
	relocate(image, place->link_gpa, relocations->inverse, 4, -place->slide);
	relocate(image, place->link_gpa, relocations->narrow, 4, place->slide);
}

bool unpacked_place(const struct machine *machine, const struct ram *ram,
		    struct boot_placed *placed)
{
	OWNED(elf_file) elf = g_steal_pointer(machine->kernel_elf);
	struct bytes file = bytes_of(machine->kernel->file);
	uint64_t taken = FIRMWARE_ROOM + (uint64_t)MAX(lseek(machine->initrd_fd, 0, SEEK_END), 0);
	uint64_t limit = ram_low_size(ram) - MIN(taken, ram_low_size(ram));
	struct relocations relocations = { 0 };
	struct placement place;
	struct bzimage original;

	if (!machine->quick_start || !bzimage_has_magic(file) ||
	    !bzimage_parse(file, &original, NULL) ||
	    has_parameter(machine, DECOMPRESSOR_PARAMETERS) ||
	    !(elf = elf ?: image_open_elf(machine->kernel->file, NULL)) ||
	    !measure(elf, limit, &place))
		return false;
	if (!has_parameter(machine, "nokaslr") &&
	    (appended_to(elf).size ||
	     symtab_find(machine->kernel->symtab, "kaslr_get_random_long")) &&
	    (!split_relocations(appended_to(elf), &place, &relocations) ||
	     !randomize(&place, original.header.kernel_alignment, limit)))
		return false;
	copy_kernel(elf, &place, &relocations, ram);
	*placed = (struct boot_placed){
		.entry_gpa = elf->header.e_entry - place.link_gpa + place.gpa,
		.end_gpa = place.gpa + place.size,
		/* By this the kernel knows to move its other regions and its modules too. */
		.load_flags = place.random ? KASLR_FLAG : 0,
		.takes_five_levels = original.header.xloadflags & XLF_5LEVEL_ENABLED,
	};
	return true;
}
