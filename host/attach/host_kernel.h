/* Reading the host kernel's own data: words by a BPF program, and their places by its BTF. */
#pragma once

#include "base/owned.h"
#include "symbols/debug/types.h"

struct host_kernel;

struct host_kernel *host_kernel_open(GError **error);
void host_kernel_free(struct host_kernel *host);
DEFINE_OWNED(host_kernel);

/* The 8 bytes at @address, or 0 if they cannot be read. Any thread may call it. */
uint64_t host_kernel_word(const struct host_kernel *host, uint64_t address);

/* The task_struct of the calling thread. */
uint64_t host_kernel_current(const struct host_kernel *host);

/* Whether KVM runs on AMD-V, and not on VT-x. */
bool host_kernel_is_amd(void);

/* The offset of "STRUCT.MEMBER.MEMBER..." in the kernel or in KVM, or TYPES_NO_OFFSET. */
uint64_t host_kernel_offset(const struct host_kernel *host, const char *path);

/* The names of the members of a struct. */
GStrv host_kernel_members(const struct host_kernel *host, const char *name);

/* Frees the types, which are large. The two functions above need them. */
void host_kernel_drop_types(struct host_kernel *host);
