/*
 * What the guest agent supplies where guest memory cannot be read without help. Samples note what
 * they missed, the agent asks for those notes, and later samples have the answer. Thread-safe.
 */
#pragma once

#include "guest-agent/protocol.h"
#include "symbols/linux/code_loaded.h"
#include "symbols/linux/mapping.h"

struct supplied;

struct supplied *supplied_new(void);
void supplied_free(struct supplied *supplied);

/* For samples. Each returns NULL, and asks the agent, if it has nothing for @gva yet. */
struct code *supplied_module(struct supplied *supplied, struct guest_memory *memory, uint64_t gva);

/* Returns the file's path. @root_gpa tells a process from what it was before an exec. */
char *supplied_mapping(struct supplied *supplied, uint32_t pid, uint64_t root_gpa, uint64_t gva,
		       struct mapping *mapping);

/* For the agent. These change @text as they parse it. */
struct agent_wants supplied_take_wants(struct supplied *supplied);
void supplied_set_modules(struct supplied *supplied, char *text);
void supplied_set_maps(struct supplied *supplied, uint32_t pid, char *text);

/* The kernel's own code, from the guest's /proc/kallsyms. */
struct code *supplied_core(const struct kernel *kernel, char *text, GError **error);
