#include "host/cli/classic.h"

#include "symbols/image/elf_symbols.h"
#include "symbols/image/foreign.h"

static struct kernel *load_image(const char *image, const char *map, GError **error)
{
	g_autoptr(GError) not_linux = NULL;
	struct kernel *kernel = cli_load_kernel(image, NULL, map, &not_linux);
	OWNED(elf_file) elf = NULL;

	if (kernel)
		return kernel;
	elf = map ? NULL : elf_symbols_open(image);
	return elf ? foreign_kernel_load(&(struct kernel_sources){ .vmlinux = image }, error) :
		     fail_null(error, "%s", not_linux->message);
}

bool classic_symbols_load(struct classic_symbols *symbols, const char *image, const char *map,
			  GError **error)
{
	symbols->kernel =
		image ? load_image(image, map, error) :
			foreign_kernel_load(&(struct kernel_sources){ .map = map }, error);
	if (!symbols->kernel)
		return false;
	if (!symbols->kernel->symtab->functions->len)
		return fail(error,
			    "'%s' has no functions; Debian's System.map is only a placeholder\n"
			    "Give the kernel's image with --kernel, or a copy of /proc/kallsyms as "
			    "the map.",
			    image ?: map);
	cli_say_all(symbols->kernel->notices);
	symbols->code = code_of_kernel(symbols->kernel, 0);
	return true;
}

void classic_symbols_clear(struct classic_symbols *symbols)
{
	code_unref(symbols->code);
	kernel_free(symbols->kernel);
}
