/* What the commands that stand in for older tools share: their files carry no symbols. */
#pragma once

#include "host/cli/cli.h"
#include "symbols/linux/code_loaded.h"

struct classic_symbols {
	struct kernel *kernel;
	struct code *code;
};

/* From @map, which may be compressed; or from @image, a Linux kernel or any other in ELF. */
bool classic_symbols_load(struct classic_symbols *symbols, const char *image, const char *map,
			  GError **error);
void classic_symbols_clear(struct classic_symbols *symbols);

#define OWNED_SYMBOLS __attribute__((cleanup(classic_symbols_clear))) struct classic_symbols
