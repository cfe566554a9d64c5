/* What the readers of BTF share. */
#pragma once

#include <bpf/btf.h>

#include "base/bytes.h"

/* NULL unless it is BTF. A module's builds on @base, the kernel's; else that is NULL. */
struct btf *btf_parse(struct bytes btf, struct btf *base);

/* Looks through typedefs and qualifiers. NULL for void. */
const struct btf_type *btf_resolve(const struct btf *btf, uint64_t type);

/* Its id, or 0. */
uint64_t btf_find_struct(const struct btf *btf, const char *name);
