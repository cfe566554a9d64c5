/*
 * The processes that run generated code, and their files /tmp/perf-PID.map.
 *
 * A program may write its map at any time up to its exit. So the generated code of a process is
 * one object without symbols, and the writer adds the map's lines to the recording as they come.
 * It reads them from the guest's page cache while the guest runs, which needs nothing of the guest.
 */
#pragma once

#include "symbols/linux/code_user.h"

struct jit;

struct jit *jit_new(void);
void jit_free(struct jit *jit);

bool jit_is_supported(const struct layout *layout);

/*
 * The object for the process of @task_gva, which stays for the whole run; or NULL past the limit.
 * A new one goes to @announce first, which gives it its id.
 */
struct code *jit_find(struct jit *jit, struct guest_memory *memory, uint64_t task_gva,
		      void (*announce)(void *context, struct code *code), void *context);

struct jit_lines {
	uint32_t object;
	GBytes *text;
};

/*
 * The lines that are new, as struct jit_lines. Unless @is_last, a line has to be whole, and there
 * are none until some time has passed. One thread at a time may call these two.
 */
GArray *jit_read_maps(struct jit *jit, bool is_last);

/* Has all lines count as new again. */
void jit_rewind(struct jit *jit);
