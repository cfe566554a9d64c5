#include "symbols/code_user.h"

#include "symbols/debug_file.h"
#include "symbols/elf_symbols.h"

/* The guest may have put another file at that path. The first page has the build id. */
static bool is_mapped_file(struct guest *guest, const struct mapping *mapping,
			   const struct elf_file *elf)
{
	uint8_t first_page[GUEST_PAGE_SIZE];
	size_t size = MIN(sizeof(first_page), elf->bytes.size);

	if (mapping->identity.size && mapping->identity.size != elf->bytes.size)
		return false;
	if (!paging_read(&guest->paging, mapping->start_gva - mapping->file_offset, first_page,
			 size) ||
	    !elf_file_has_magic((struct bytes){ first_page, size }))
		return true;
	return memcmp(first_page, elf->bytes.data, size) == 0;
}

struct code *code_of_user_file(struct guest *guest, const struct mapping *mapping,
			       const char *guest_path, GBytes *contents, const char *host_path)
{
	g_autofree char *name = g_path_get_basename(guest_path);
	OWNED(elf_file) elf = contents ? elf_file_open(contents, NULL) : NULL;
	OWNED(elf_file) debug = NULL;
	g_autofree char *build_id = NULL;
	g_autofree char *debug_path = NULL;
	struct code *code;

	if (!elf || !is_mapped_file(guest, mapping, elf))
		return code_new(CODE_USER, name, symtab_new());
	build_id = elf_build_id_string(elf_file_build_id(elf));
	debug_path = debug_file_installed(build_id);
	debug = elf_symbols_open(debug_path);
	code = code_new(CODE_USER, name, elf_symbols_of_program(elf, debug));
	code->path = g_strdup(host_path);
	code->build_id = g_steal_pointer(&build_id);
	return code;
}
