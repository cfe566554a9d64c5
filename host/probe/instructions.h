/* The instructions of a function, by the bytes that the guest has for it now. */
#pragma once

#include "host/sample/sampler.h"

#define INSTRUCTIONS_UNREADABLE "its code cannot be read"

/* Of struct disasm_insn; NULL if they cannot be read. */
GArray *instructions_list(struct guest_memory *memory, const struct code *code,
			  const struct function *function);

/* Why no instruction starts @offset bytes into @function, or NULL if one does. */
const char *instructions_check_offset(struct guest_memory *memory, const struct code *code,
				      const struct function *function, uint64_t offset);

/* Whether they start with the NOP or call of ftrace, and so would be in ftrace's graph. */
bool instructions_are_traceable(struct guest_memory *memory, uint64_t gva);
