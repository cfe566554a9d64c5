#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "host/cli/cli.h"
#include "symbols/image/kernel.h"

static bool print_symbols(const char *path, const char *vmlinux, const char *map, GError **error)
{
	OWNED(kernel) kernel = cli_load_kernel(path, vmlinux, map, error);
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
	g_autoptr(GError) error = NULL;

	if (cli_parse(command, entries, NULL, arguments, &error)) {
		if (g_strv_length(*arguments) != 1)
			(void)fail(&error, "symbols takes one kernel image\nFor example: tprof-vm "
					   "symbols bzImage");
		else
			print_symbols((*arguments)[0], vmlinux, map, &error);
	}
	cli_free_options(entries);
	return cli_finish(error);
}

const struct cli_command cli_symbols = { "symbols", "IMAGE",
					 "Print a kernel's symbols as System.map does", run };
