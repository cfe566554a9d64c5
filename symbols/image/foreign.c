#include "symbols/image/foreign.h"

#include "base/error.h"
#include "base/text.h"
#include "symbols/image/elf_symbols.h"

#define FUNCTIONS_CHECKED 32
#define BYTES_CHECKED 16

/* A map has no sections. Its text reaches to the first other symbol after its last function. */
static void guess_text(struct symtab *symtab)
{
	uint64_t start = 0, end = 0;
	bool open = false;

	symtab_finish(symtab);
	for (guint i = 0; i < symtab->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(symtab, i);

		if (symbol_is_text(symbol)) {
			/* Start-up code may be linked far below the rest. */
			start = start && symbol->address - start < GIB ? start : symbol->address;
			end = symbol->address + GUEST_PAGE_SIZE;
			open = true;
		} else if (open) {
			end = symbol->address;
			open = false;
		}
	}
	symtab_add_text(symtab, start, end);
}

static void place(struct kernel *kernel)
{
	const struct symtab *symtab = kernel->symtab;

	for (guint i = symtab->functions->len; i-- > 0;) {
		const struct function *function = symtab_function(symtab, i);

		kernel->end = kernel->end ?: function->end;
		if (kernel->end - function->low < GIB)
			kernel->start = function->low;
	}
}

struct kernel *foreign_kernel_load(const struct kernel_sources *sources, GError **error)
{
	OWNED(elf_file) elf = elf_symbols_open(sources->vmlinux);
	OWNED(symtab) symtab = kernel_read_symbols(sources, error);
	struct kernel *kernel;

	if (!symtab && (sources->vmlinux || sources->map))
		return NULL;
	kernel = kernel_new();
	kernel->release = g_strdup("not Linux");
	kernel->build_id = elf_build_id_string(elf ? elf_file_build_id(elf) : (struct bytes){ 0 });
	if (!symtab) {
		kernel->symtab = symtab_new();
		kernel->symbol_source = "none";
		return kernel;
	}
	kernel->symtab = g_steal_pointer(&symtab);
	kernel->symbol_source = elf ? "vmlinux" : "map";
	kernel->debug_path = elf ? g_canonicalize_filename(sources->vmlinux, NULL) : NULL;
	if (elf)
		elf_symbols_add_text(elf, kernel->symtab);
	else
		guess_text(kernel->symtab);
	symtab_finish(kernel->symtab);
	place(kernel);
	return kernel;
}

bool foreign_kernel_check(struct kernel *kernel, struct paging *paging, GError **error)
{
	OWNED(elf_file) elf = elf_symbols_open(kernel->debug_path);
	guint count = kernel->symtab->functions->len, seen = 0, equal = 0;

	for (guint i = 0; elf && i < count; i += count / FUNCTIONS_CHECKED + 1) {
		uint64_t address = symtab_function(kernel->symtab, i)->address;
		uint8_t code[BYTES_CHECKED];

		if (!paging_read(paging, address, code, sizeof(code)))
			continue;
		seen++;
		equal += bytes_match(elf_file_at(elf, address), 0, code, sizeof(code));
	}
	/* A kernel may patch some of its own code, so it is enough that half is equal. */
	if (2 * equal < seen)
		return fail(error,
			    "'%s' is not the kernel that the guest runs: their code differs\n"
			    "Give the file that it booted.",
			    kernel->debug_path);
	if (count && !seen)
		text_add(kernel->notices,
			 "the symbols could not be checked against the guest's code");
	return true;
}
