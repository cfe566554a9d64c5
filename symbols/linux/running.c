/*
 * Only the live page tables say where the kernel is, and only pages that they map read-only are
 * searched. RAM also holds the kernels of earlier boots, and whatever its programs have forged.
 */
#include "symbols/linux/running.h"

#include "base/cache.h"
#include "base/error.h"
#include "symbols/image/image.h"
#include "symbols/image/kallsyms.h"
#include "symbols/image/map.h"

/* Linux maps its image in this gigabyte; the modules come after it. */
#define IMAGE_AREA 0xffffffff80000000ULL
#define MAX_IMAGE (256 * MIB)
#define RODATA_ALIGN (2 * MIB) /* X86_ALIGN_RODATA_BEGIN */

#define USUAL_PHYSICAL_START (16 * MIB)
#define BOOT_PARAMS_PREF_ADDRESS 0x258

/*
 * Linux frees the gap between its text and its read-only data, and a page of it that goes to a
 * module is made read-only here too. But the gap ends at the first aligned address after the text.
 */
static void add_page(struct running_image *image, uint64_t offset, const struct paging_page *page,
		     bool text_is_read_only)
{
	bool may_be_rodata = text_is_read_only && !page->executable && !page->writable;
	uint64_t end = offset + page->size;

	image->size = end;

	if (may_be_rodata && !image->rodata.end && (image->start_gva + offset) % RODATA_ALIGN == 0)
		image->rodata = (struct address_range){ offset, offset };
	if (may_be_rodata && image->rodata.end == offset)
		image->rodata.end = end;
	/* Freed gaps are writable too, but the last writable page is the kernel's own. */
	if (page->writable)
		image->data_offset = offset;
}

static bool measure_image(const struct paging *paging, struct running_image *image)
{
	bool text_is_read_only = false;
	struct paging_page page;

	*image = (struct running_image){ 0 };
	for (uint64_t gva = IMAGE_AREA; gva - IMAGE_AREA < GIB; gva += page.size) {
		if (!paging_query(paging, gva, &page)) {
			if (page.size >= GIB)
				break;
			continue;
		}
		if (!image->start_gva) {
			*image = (struct running_image){ .start_gva = gva, .start_gpa = page.gpa };
			text_is_read_only = !page.writable;
		}
		if (page.gpa - image->start_gpa != gva - image->start_gva ||
		    gva - image->start_gva + page.size > MAX_IMAGE)
			break;
		add_page(image, gva - image->start_gva, &page, text_is_read_only);
	}
	if (!image->rodata.end)
		image->rodata.end = image->size;
	return image->data_offset;
}

/*
 * With page table isolation, the user's table maps only some of the kernel's text, and none of its
 * data. The kernel's table, which lies beside it, is then tried.
 */
bool running_image_find(struct paging *paging, struct running_image *image)
{
	return measure_image(paging, image) ||
	       (paging_try_sibling(paging) && measure_image(paging, image));
}

struct extraction {
	const struct running_image *image;
	struct running_reader reader;
	GBytes *rodata;
	struct symtab *symtab; /* at the addresses of this boot */
};

static GBytes *read_range(const struct extraction *from, uint64_t offset, uint64_t size)
{
	const struct running_image *image = from->image;
	struct bytes rodata = bytes_of(from->rodata);
	g_autofree uint8_t *copy = NULL;

	if (offset > image->size || size > image->size - offset)
		return NULL;
	if (offset >= image->rodata.start &&
	    bytes_slice(rodata, offset - image->rodata.start, size).data)
		return g_bytes_new(rodata.data + (offset - image->rodata.start), size);
	copy = g_malloc(size);
	if (!from->reader.read(from->reader.context, image->start_gpa + offset, copy, size))
		return NULL;
	return g_bytes_new_take(g_steal_pointer(&copy), size);
}

static uint64_t offset_of(const struct extraction *from, const char *symbol)
{
	return symtab_address(from->symtab, symbol) - from->image->start_gva;
}

static GBytes *read_section(const struct extraction *from, const char *name)
{
	g_autofree char *start = g_strconcat("__start_", name, NULL);
	g_autofree char *stop = g_strconcat("__stop_", name, NULL);

	return read_range(from, offset_of(from, start),
			  offset_of(from, stop) - offset_of(from, start));
}

/* The boot protocol's header keeps CONFIG_PHYSICAL_START, which fixes the link address. */
static uint64_t find_link_start(const struct extraction *from)
{
	g_autoptr(GBytes) field = NULL;
	uint64_t start;

	if (symtab_find(from->symtab, "boot_params"))
		field = read_range(from, offset_of(from, "boot_params") + BOOT_PARAMS_PREF_ADDRESS,
				   sizeof(start));
	start = bytes_uint(bytes_of(field), 0, sizeof(start));
	if (!start || start % (2 * MIB) || start > from->image->start_gva - IMAGE_AREA)
		start = MIN(USUAL_PHYSICAL_START, from->image->start_gva - IMAGE_AREA);
	return IMAGE_AREA + start;
}

static void add_text(struct symtab *symtab, const struct symtab *marks, const char *start,
		     const char *end)
{
	if (symtab_find(marks, start))
		symtab_add_text(symtab, symtab_address(marks, start), symtab_address(marks, end));
}

/*
 * @own says that the symbols came from the kernel itself. Symbols from a file only serve to locate
 * its tables here, and are checked later.
 */
static bool extract(struct kernel *kernel, struct extraction *from, bool own, GError **error)
{
	const struct running_image *image = from->image;
	g_autoptr(GBytes) notes = read_section(from, "notes");
	g_autoptr(GBytes) text = NULL;
	uint64_t start = find_link_start(from), data = offset_of(from, "_sdata"), slide;

	kernel->start = kernel->stext = start;
	kernel->end = start + image->size;
	kernel->data_address = start + (data < image->size ? data : image->data_offset);
	kernel->banner_address -= image->start_gva - start;
	kernel->build_id = elf_build_id_string(elf_find_build_id(bytes_of(notes)));
	kernel->orc_ips_address = start + offset_of(from, "__start_orc_unwind_ip");
	kernel->orc_ips = read_section(from, "orc_unwind_ip");
	kernel->orc_entries = read_section(from, "orc_unwind");
	kernel->btf = read_section(from, "BTF");
	if (symtab_find(from->symtab, "__start_orc_unwind") &&
	    !(kernel->orc_ips && kernel->orc_entries))
		return fail(error, "cannot read the unwind tables of the guest's kernel");
	if (!kernel->orc_entries)
		text = read_range(from, 0, MIN(image->size, KERNEL_TEXT_SAMPLE_SIZE));
	kernel_check_unwinder(kernel, bytes_of(text));
	if (!map_remove_slide(from->symtab, start, &slide, error))
		return false;
	kernel->symbol_source = "memory";
	kernel->symtab = own ? from->symtab : symtab_new();
	add_text(kernel->symtab, from->symtab, "_stext", "_etext");
	add_text(kernel->symtab, from->symtab, "_sinittext", "_einittext");
	symtab_finish(kernel->symtab);
	from->symtab = own ? NULL : from->symtab;
	return true;
}

/* The kernel's build id is among those in its read-only data; the others are the vDSOs'. */
static char *cache_entry(const struct kernel *kernel, struct bytes rodata)
{
	g_autoptr(GByteArray) key = g_byte_array_new();
	struct bytes id;

	g_byte_array_append(key, (const uint8_t *)kernel->banner, (guint)strlen(kernel->banner));
	while (key->len < 4 * KIB && (id = elf_find_build_id(rodata)).size) {
		size_t next = align_up((size_t)(id.data - rodata.data) + id.size, 4);

		g_byte_array_append(key, id.data, (guint)id.size);
		rodata = bytes_slice(rodata, next, rodata.size - next);
	}
	return cache_path(IMAGE_CACHE_KIND, bytes_of_array(key));
}

static bool extract_with_help(struct kernel *kernel, struct extraction *from,
			      const struct kernel_sources *sources, GError **error)
{
	uint64_t slide;

	if (!sources->vmlinux && !sources->map)
		return fail_as(
			error, TPROF_ERROR_NO_SYMBOLS,
			"the guest runs Linux, but no kallsyms table was found in its memory\n"
			"Give --vmlinux, --map, --qemu-agent or --agent-socket.");
	from->symtab = kernel_read_symbols(sources, error);
	if (!from->symtab)
		return false;
	if (map_remove_slide(from->symtab, from->image->start_gva, &slide, error) &&
	    extract(kernel, from, false, error))
		return true;
	g_prefix_error(error,
		       "'%s' is not of the guest's kernel: ", sources->vmlinux ?: sources->map);
	return false;
}

static bool find_tables(struct kernel *kernel, struct extraction *from,
			const struct kernel_sources *sources, GError **error)
{
	const struct running_image *image = from->image;
	uint64_t rodata_gva = image->start_gva + image->rodata.start;
	g_autofree char *cached = NULL;

	if (!from->rodata)
		return fail(error, "cannot read the kernel from the guest's memory");
	if (!image_find_banner(kernel, bytes_of(from->rodata), rodata_gva))
		return fail_as(error, TPROF_ERROR_NOT_LINUX, "the guest does not run Linux");
	cached = cache_entry(kernel, bytes_of(from->rodata));
	if (image_restore(kernel, cached))
		return true;
	from->symtab = kallsyms_find(bytes_of(from->rodata), rodata_gva, image->start_gva);
	if (!from->symtab)
		return extract_with_help(kernel, from, sources, error);
	if (!extract(kernel, from, true, error))
		return false;
	/* Until the boot has made the data read-only, the tables may not be sorted. */
	if (image->rodata.start)
		image_store(kernel, cached);
	return true;
}

struct kernel *running_kernel_load(const struct running_image *image, struct running_reader reader,
				   const struct kernel_sources *sources, GError **error)
{
	struct extraction from = { .image = image, .reader = reader };
	OWNED(kernel) kernel = kernel_new();
	bool found;

	from.rodata =
		read_range(&from, image->rodata.start, image->rodata.end - image->rodata.start);
	found = find_tables(kernel, &from, sources, error) && kernel_finish(kernel, sources, error);
	g_bytes_unref(from.rodata);
	symtab_free(from.symtab);
	return found ? g_steal_pointer(&kernel) : NULL;
}
