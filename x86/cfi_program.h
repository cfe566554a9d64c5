/*
 * The instructions of one function's entry in .eh_frame, run as far as one address.
 *
 * libdw can run them too, but allocates as much as they ask for: a few bytes that name a high
 * register cost it 2 GiB. Here the state has a fixed size.
 */
#pragma once

#include <elfutils/libdw.h>

#include "x86/cfi.h"

struct cfi_program {
	const Dwarf_CIE *common;
	struct bytes instructions;
	uint64_t start; /* the link address of the function */
	bool is_32bit;
	bool signal;
};

void cfi_program_run(const struct cfi_program *program, uint64_t link_address,
		     struct cfi_rule *rule);
