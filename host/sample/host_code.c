#include "host/sample/host_code.h"

#include "base/error.h"

#define FIRST_ADDRESS 4096

/* Modules lie above the kernel, and nothing says where the last function of all ends. */
#define LAST_FUNCTION_SIZE 4096

/* "ffffffffc0a01000 t vcpu_run\t[kvm]". Returns the address of a function, or 0. */
static uint64_t parse_line(char *line, char *type, const char **name)
{
	uint64_t address = g_ascii_strtoull(line, &line, 16);

	if (line[0] != ' ' || !line[1] || !strchr("tTwW", line[1]) || line[2] != ' ')
		return 0;
	*type = line[1];
	*name = line + 3;
	line[3 + strcspn(*name, "\t")] = '\0';
	return address;
}

struct code *host_code_load(const char *path, GError **error)
{
	OWNED(symtab) symtab = symtab_new();
	g_autofree char *text = NULL;
	uint64_t first = 0, last = 0;
	struct code *code;

	if (!g_file_get_contents(path, &text, NULL, error))
		return NULL;
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		const char *name;
		char type;
		uint64_t address = parse_line(line, &type, &name);

		first = first ?: address;
		last = MAX(last, address);
		if (address && address >= first)
			symtab_add(symtab, address - first + FIRST_ADDRESS, 0, type, name);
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
