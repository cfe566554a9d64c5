#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "host/cli/cli.h"
#include "symbols/image/kernel.h"
#include "symbols/image/locate.h"

static bool print_symbols(const struct kernel_files *files, const char *map, GError **error)
{
	OWNED(kernel) kernel = kernel_load(&(struct kernel_sources){ .image = files->image,
								     .vmlinux = files->vmlinux,
								     .map = map },
					   error);
	g_autoptr(GString) out = g_string_new(NULL);

	if (!kernel)
		return false;
	cli_say_all(kernel->notices);
	for (guint i = 0; i < kernel->symtab->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(kernel->symtab, i);
		g_autofree char *name = text_escape(symtab_name(kernel->symtab, symbol));

		g_string_append_printf(out, "%016" PRIx64 " %c %s\n", symbol->address, symbol->type,
				       name);
	}
	return cli_write(out, NULL, error);
}

static int run(const struct cli_command *command, char ***arguments)
{
	char *map = NULL, *vmlinux = NULL;
	const GOptionEntry entries[] = {
		OPTION_TEXT("map", 0, &map, "FILE",
			    "Take them from this map, once it is checked against IMAGE"),
		OPTION_TEXT("vmlinux", 0, &vmlinux, "FILE",
			    "Take them from this vmlinux of the same build"),
		G_OPTION_ENTRY_NULL,
	};
	struct kernel_files files = { 0 };
	g_autoptr(GError) error = NULL;

	if (cli_parse(command, entries, NULL, arguments, &error)) {
		if (g_strv_length(*arguments) != 1)
			(void)fail(&error, "symbols takes one kernel image\nFor example: tprof-vm "
					   "symbols bzImage");
		else if (locate_kernel(&files, (*arguments)[0], vmlinux, &error))
			print_symbols(&files, map, &error);
	}
	kernel_files_clear(&files);
	cli_free_options(entries);
	return cli_finish(error);
}

const struct cli_command cli_symbols = { "symbols", "IMAGE",
					 "Print a kernel's symbols as System.map does", run };
