#include "symbols/debug/btf_parse.h"

#include <bpf/libbpf.h>

#include "base/file.h"

/* libbpf before 1.4 declares btf__new_split(), but does not export it. */
static struct btf *parse_split(struct bytes btf, struct btf *base)
{
	OWNED_FD fd = file_in_memory("btf", btf, NULL);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);

	return btf__parse_raw_split(path, base);
}

struct btf *btf_parse(struct bytes btf, struct btf *base)
{
	libbpf_set_print(NULL);
	if (!btf.size || btf.size > UINT32_MAX)
		return NULL;
	return base ? parse_split(btf, base) : btf__new(btf.data, (uint32_t)btf.size);
}

const struct btf_type *btf_resolve(const struct btf *btf, uint64_t type)
{
	int id = btf__resolve_type(btf, (uint32_t)type);

	return id > 0 ? btf__type_by_id(btf, (uint32_t)id) : NULL;
}

uint64_t btf_find_struct(const struct btf *btf, const char *name)
{
	int id = btf__find_by_name_kind(btf, name, BTF_KIND_STRUCT);

	return id > 0 ? (uint64_t)id : 0;
}
