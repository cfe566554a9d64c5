#include "symbols/image/image.h"

#include "base/cache.h"
#include "base/decompress.h"
#include "base/encode.h"
#include "base/error.h"
#include "symbols/image/elf_symbols.h"
#include "symbols/image/kallsyms.h"
#include "x86/bzimage.h"
#include "x86/regs.h"

#define MAX_BANNER 512

static GBytes *unpack_bzimage(struct bytes file, GError **error)
{
	g_autoptr(GBytes) unpacked = NULL;
	struct bzimage image;

	if (!bzimage_parse(file, &image, error))
		return NULL;
	if (image.unpacked_size > KERNEL_MAX_UNPACKED_SIZE)
		return fail_null(error, "it claims to unpack to %u MiB, over the limit of %u MiB",
				 (unsigned)(image.unpacked_size / MIB),
				 (unsigned)(KERNEL_MAX_UNPACKED_SIZE / MIB));
	unpacked = decompress(image.payload, image.unpacked_size, error);
	if (!unpacked || g_bytes_get_size(unpacked) == image.unpacked_size)
		return g_steal_pointer(&unpacked);
	return fail_null(error, "its payload is shorter than it claims\nCopy or build it again.");
}

static bool check_is_bzimage(struct bytes file, GError **error)
{
	if (bzimage_has_magic(file))
		return true;
	/* An arm64 Image, and the EFI program that unpacks one. */
	if (bytes_match(file, 0x38, "ARM\x64", 4) || bytes_match(file, 4, "zimg", 4))
		return fail(error,
			    "it is for arm64 or another architecture\nUse one built for x86-64.");
	if (decompress_format(file))
		return fail(error,
			    "it is a %s file, as an initrd or an arm64 kernel is\n"
			    "Use an x86-64 bzImage, such as /boot/vmlinuz-*, or a vmlinux.",
			    decompress_format(file));
	return fail(error, "it is neither a bzImage nor an ELF vmlinux\n"
			   "Use a file such as /boot/vmlinuz-* or arch/x86/boot/bzImage.");
}

struct elf_file *image_open_elf(GBytes *file, GError **error)
{
	g_autoptr(GBytes) unpacked = NULL;

	if (elf_file_has_magic(bytes_of(file)))
		return elf_file_open(file, error);
	if (check_is_bzimage(bytes_of(file), error))
		unpacked = unpack_bzimage(bytes_of(file), error);
	return unpacked ? elf_file_open(unpacked, error) : NULL;
}

static bool find_extent(struct kernel *kernel, const struct elf_file *elf, GError **error)
{
	uint64_t low_paddr = UINT64_MAX, high_paddr = 0;

	kernel->stext = elf_file_section(elf, ".text").header.sh_addr;
	kernel->data_address = elf_file_section(elf, ".data").header.sh_addr;
	/* By physical address, as the per-CPU segment is linked at zero. */
	for (guint i = 0; i < elf->segments->len; i++) {
		const GElf_Phdr *segment = elf_file_segment(elf, i);

		if (segment->p_type != PT_LOAD)
			continue;
		if (segment->p_paddr < low_paddr) {
			low_paddr = segment->p_paddr;
			kernel->start = segment->p_vaddr;
		}
		high_paddr = MAX(high_paddr, segment->p_paddr + segment->p_memsz);
	}
	kernel->end = kernel->start + (high_paddr - low_paddr);
	if (!gva_is_kernel(kernel->start) || !gva_is_kernel(kernel->stext) ||
	    kernel->end <= kernel->start || kernel->end - kernel->start > GIB)
		return fail(error, "it is an ELF file, but not a kernel\n"
				   "Use a vmlinux, or a bzImage such as /boot/vmlinuz-*.");
	return true;
}

/* Newer builds link a draft of the banner too. The final one comes last, and has a number. */
bool image_find_banner(struct kernel *kernel, struct bytes rodata, uint64_t address)
{
	struct cursor cursor = { .bytes = rodata };
	const size_t prefix = strlen(KERNEL_BANNER_PREFIX);
	const uint8_t *hit;

	while (cursor_left(&cursor) &&
	       (hit = memmem(cursor.bytes.data + cursor.position, cursor_left(&cursor),
			     KERNEL_BANNER_PREFIX, prefix))) {
		size_t offset = cursor.position = (size_t)(hit - cursor.bytes.data);
		const char *banner = cursor_string(&cursor);

		if (cursor.failed || !g_ascii_isdigit(banner[prefix]) ||
		    (kernel->banner && strstr(banner, ") # ")))
			continue;
		g_free(kernel->banner);
		kernel->banner = g_strndup(banner, MAX_BANNER);
		kernel->banner_address = address + offset;
	}
	return kernel->banner;
}

/* The count of jiffies starts five minutes before its low half wraps. */
static unsigned find_hz(struct bytes data)
{
	static const unsigned choices[] = { 100, 250, 300, 1000 };
	unsigned found = 0, count = 0;

	for (size_t i = 0; data.size && i < G_N_ELEMENTS(choices); i++) {
		uint64_t initial = (uint32_t)(-300 * choices[i]);

		if (memmem(data.data, data.size, &initial, sizeof(initial))) {
			found = choices[i];
			count++;
		}
	}
	return count == 1 ? found : 0;
}

static GBytes *copy_section(const struct elf_file *elf, const char *name)
{
	struct bytes bytes = elf_file_section(elf, name).bytes;

	return g_bytes_new(bytes.data, bytes.size);
}

static bool extract(struct kernel *kernel, struct elf_file **unpacked, GError **error)
{
	OWNED(elf_file) elf = image_open_elf(kernel->file, error);
	struct elf_section rodata;

	if (!elf || !find_extent(kernel, elf, error))
		return false;
	rodata = elf_file_section(elf, ".rodata");
	if (!image_find_banner(kernel, rodata.bytes, rodata.header.sh_addr))
		return fail(error,
			    "it has no 'Linux version' banner\n"
			    "Use a Linux kernel that can boot, not a file of debug data alone.");
	kernel->build_id = elf_build_id_string(elf_file_build_id(elf));
	kernel->orc_ips_address = elf_file_section(elf, ".orc_unwind_ip").header.sh_addr;
	kernel->orc_ips = copy_section(elf, ".orc_unwind_ip");
	kernel->orc_entries = copy_section(elf, ".orc_unwind");
	kernel->btf = copy_section(elf, ".BTF");
	kernel->hz = find_hz(elf_file_section(elf, ".data").bytes);
	kernel_check_unwinder(kernel, elf_file_section(elf, ".text").bytes);

	kernel->symtab = elf_symbols_of_kernel(elf);
	kernel->symbol_source = kernel->symtab ? "vmlinux" : "kallsyms";
	if (!kernel->symtab)
		kernel->symtab = kallsyms_find(rodata.bytes, rodata.header.sh_addr, kernel->stext);
	if (!kernel->symtab)
		kernel->symtab = symtab_new();
	elf_symbols_add_text(elf, kernel->symtab);
	symtab_finish(kernel->symtab);
	if (unpacked)
		*unpacked = g_steal_pointer(&elf);
	return true;
}

void image_store(const struct kernel *kernel, const char *path)
{
	g_autoptr(GByteArray) out = g_byte_array_new();

	encode_varint(out, kernel->start);
	encode_varint(out, kernel->end);
	encode_varint(out, kernel->stext);
	encode_varint(out, kernel->data_address);
	encode_varint(out, kernel->banner_address);
	encode_varint(out, kernel->orc_ips_address);
	encode_varint(out, kernel->no_unwinder);
	encode_varint(out, kernel->hz);
	encode_string(out, kernel->banner);
	encode_string(out, kernel->build_id);
	encode_string(out, kernel->symbol_source);
	encode_blob(out, bytes_of(kernel->orc_ips));
	encode_blob(out, bytes_of(kernel->orc_entries));
	encode_blob(out, bytes_of(kernel->btf));
	symtab_encode(kernel->symtab, false, out);
	cache_store(path, bytes_of_array(out));
}

static GBytes *share(GBytes *entry, struct bytes part)
{
	return g_bytes_new_with_free_func(part.data, part.size, (GDestroyNotify)g_bytes_unref,
					  g_bytes_ref(entry));
}

bool image_restore(struct kernel *kernel, const char *path)
{
	g_autoptr(GBytes) entry = cache_load(path);
	struct cursor cursor = { .bytes = bytes_of(entry) };
	struct bytes orc_ips, orc_entries, btf;
	const char *banner, *build_id, *source;

	if (!entry)
		return false;

	kernel->start = cursor_varint(&cursor);
	kernel->end = cursor_varint(&cursor);
	kernel->stext = cursor_varint(&cursor);
	kernel->data_address = cursor_varint(&cursor);
	kernel->banner_address = cursor_varint(&cursor);
	kernel->orc_ips_address = cursor_varint(&cursor);
	kernel->no_unwinder = cursor_varint(&cursor);
	kernel->hz = (unsigned)cursor_varint(&cursor);
	banner = cursor_string(&cursor);
	build_id = cursor_string(&cursor);
	source = cursor_string(&cursor);
	orc_ips = decode_blob(&cursor);
	orc_entries = decode_blob(&cursor);
	btf = decode_blob(&cursor);
	cursor.failed |= !g_str_has_prefix(banner, KERNEL_BANNER_PREFIX);
	kernel->symtab = symtab_decode(&cursor);
	if (!kernel->symtab)
		return false;
	g_free(kernel->banner);
	kernel->banner = g_strdup(banner);
	kernel->build_id = g_strdup(build_id);
	kernel->symbol_source = g_intern_string(source);
	kernel->orc_ips = share(entry, orc_ips);
	kernel->orc_entries = share(entry, orc_entries);
	kernel->btf = share(entry, btf);
	return true;
}

bool image_extract(struct kernel *kernel, struct elf_file **unpacked, GError **error)
{
	struct bytes file = bytes_of(kernel->file);
	/* A vmlinux is quicker to read again than to hash. */
	g_autofree char *cached =
		bzimage_has_magic(file) ? cache_path(IMAGE_CACHE_KIND, file) : NULL;

	if (cached && image_restore(kernel, cached))
		return true;
	if (!extract(kernel, unpacked, error))
		return false;
	if (cached)
		image_store(kernel, cached);
	return true;
}
