#include <inttypes.h>

#include "base/text.h"
#include "host/cli/cli.h"
#include "symbols/image/kernel.h"

static bool run(struct cli_call *call, GError **error)
{
	char *map = NULL, *vmlinux = NULL;
	OWNED_OPTIONS entries[] = {
		OPTION_TEXT("map", 0, &map, "FILE",
			    "Take them from this map, once it is checked against IMAGE"),
		OPTION_TEXT("vmlinux", 0, &vmlinux, "FILE",
			    "Take them from this vmlinux of the same build"),
		G_OPTION_ENTRY_NULL,
	};
	g_autoptr(GString) out = g_string_new(NULL);
	OWNED(kernel) kernel = NULL;

	if (!cli_parse(call, entries, NULL, error))
		return false;
	if (g_strv_length(call->arguments) != 1)
		return fail(
			error,
			"symbols takes one kernel image\nFor example: tprof-vm symbols bzImage");
	kernel = cli_load_kernel(call->arguments[0], vmlinux, map, error);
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

const struct cli_command cli_symbols = { "symbols", "IMAGE",
					 "Print a kernel's symbols as System.map does", run };
