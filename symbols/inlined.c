#include "symbols/inlined.h"

#include <elfutils/libdw.h>

#include "symbols/elf_symbols.h"

static bool unit_inlines(Dwarf_Die *unit, const char *function)
{
	Dwarf_Die die;

	for (int end = dwarf_child(unit, &die); !end; end = dwarf_siblingof(&die, &die))
		if (dwarf_func_inline(&die) > 0 && g_strcmp0(dwarf_diename(&die), function) == 0)
			return true;
	return false;
}

bool inlined_in(const char *vmlinux_path, const char *function)
{
	OWNED(elf_file) elf = elf_symbols_open(vmlinux_path);
	struct elf_section strings =
		elf ? elf_file_section(elf, ".debug_str") : (struct elf_section){ 0 };
	bool found = false;
	Dwarf_Die unit;
	Dwarf *dwarf;

	/* Reading every unit takes seconds, which a misspelt name need not cost. */
	if (!strings.bytes.size ||
	    (!(strings.header.sh_flags & SHF_COMPRESSED) &&
	     !memmem(strings.bytes.data, strings.bytes.size, function, strlen(function) + 1)))
		return false;
	dwarf = dwarf_begin_elf(elf->elf, DWARF_C_READ, NULL);
	for (Dwarf_CU *last = NULL;
	     dwarf && !found && dwarf_get_units(dwarf, last, &last, NULL, NULL, &unit, NULL) == 0;)
		found = unit_inlines(&unit, function);
	dwarf_end(dwarf);
	return found;
}
