#include "host/sample/host_code.h"

#include "base/error.h"
#include "symbols/image/map.h"

#define FIRST_ADDRESS 4096

/* Modules lie above the kernel, and nothing says where the last function of all ends. */
#define LAST_FUNCTION_SIZE 4096

struct code *host_code_load(const char *path, GError **error)
{
	OWNED(symtab) symtab = symtab_new();
	g_autofree char *text = NULL;
	uint64_t first = 0, last = 0;
	struct map_line symbol;
	struct code *code;

	if (!g_file_get_contents(path, &text, NULL, error))
		return NULL;
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		if (!map_parse_line(line, &symbol) || !strchr("tTwW", symbol.type) ||
		    !symbol.address)
			continue;
		first = first ?: symbol.address;
		last = MAX(last, symbol.address);
		if (symbol.address >= first)
			symtab_add(symtab, symbol.address - first + FIRST_ADDRESS, 0, symbol.type,
				   symbol.name);
	}
	if (!first)
		return fail_null(
			error,
			"--host-stacks needs the addresses in %s, which this user is not "
			"shown\nRun as root, with the sysctl kernel.kptr_restrict below 2.",
			path);
	symtab_add(symtab, HOST_CODE_VMM_ADDRESS, 1, 't', "[vmm]");
	symtab_add_text(symtab, HOST_CODE_VMM_ADDRESS, HOST_CODE_VMM_ADDRESS + 1);
	symtab_add_text(symtab, FIRST_ADDRESS, last - first + FIRST_ADDRESS + LAST_FUNCTION_SIZE);
	symtab_finish(symtab);
	code = code_new(CODE_MODULE, "host", g_steal_pointer(&symtab));
	code->region.bias = first - FIRST_ADDRESS;
	return code;
}
