/* A program or library that a guest process has mapped. */
#pragma once

#include "symbols/linux/code_loaded.h"
#include "symbols/linux/mapping.h"

/* The generated code of one process. Its addresses are the process's own. */
#define CODE_JIT_NAME "[jit]"

static inline bool code_is_jit(const struct code *code)
{
	return code->kind == CODE_USER && strcmp(code->name, CODE_JIT_NAME) == 0;
}

/* Gives the code the names in @perf_map. It must not be shared with another thread yet. */
void code_name_jit(struct code *code, struct bytes perf_map);

/* The host's copies of the guest's files. Any member may be NULL. */
struct file_resolver {
	/* The copy of one file, and its path; NULL if there is none. */
	GBytes *(*read)(void *context, const char *guest_path, char **host_path);
	void *context;
	/* The host paths of the files of this size that the guest was given. */
	GPtrArray *(*of_size)(void *context, uint64_t size);
	char *const *debug_places;
};

/* @head is from mapping_read_head(). Only a file of the very same build gives symbols and rules. */
struct code *code_of_user_file(const struct file_resolver *files, const struct mapping *mapping,
			       const char *guest_path, GBytes *head);

/* @code with the symbols of the debug file at @path as well; NULL if that adds nothing. */
struct code *code_with_debug_file(const struct code *code, const char *path);
