#include "symbols/debug/types.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>

struct btf_types {
	struct types types;
	struct btf *btf;
};

static const struct btf *btf_of(const struct types *types)
{
	return ((const struct btf_types *)types)->btf;
}

/* Looks through typedefs and qualifiers. */
static const struct btf_type *resolve(const struct btf *btf, uint64_t type)
{
	int id = btf__resolve_type(btf, (uint32_t)type);

	return id > 0 ? btf__type_by_id(btf, (uint32_t)id) : NULL;
}

static uint64_t find_struct(struct types *types, const char *name)
{
	int id = btf__find_by_name_kind(btf_of(types), name, BTF_KIND_STRUCT);

	return id > 0 ? (uint64_t)id : 0;
}

static uint64_t search(const struct btf *btf, uint64_t id, const char *name, uint64_t *offset,
		       unsigned depth, unsigned *budget)
{
	const struct btf_type *type = resolve(btf, id);

	if (!type || !btf_is_composite(type) || depth > TYPES_MAX_NESTING)
		return 0;
	for (uint32_t i = 0; i < btf_vlen(type) && *budget; i++) {
		const struct btf_member *member = btf_members(type) + i;
		const char *member_name = btf__name_by_offset(btf, member->name_off) ?: "";
		uint64_t found = strcmp(member_name, name) == 0 ? member->type : 0;

		--*budget;
		if (!*member_name)
			found = search(btf, member->type, name, offset, depth + 1, budget);
		if (found) {
			*offset += btf_member_bit_offset(type, i) / 8;
			return found;
		}
	}
	return 0;
}

static uint64_t find_member(struct types *types, uint64_t type, const char *name, uint64_t *offset)
{
	unsigned budget = 100000;

	return search(btf_of(types), type, name, offset, 0, &budget);
}

static uint64_t array_element(struct types *types, uint64_t id, uint64_t *element_size)
{
	const struct btf_type *type = resolve(btf_of(types), id);
	int64_t size;

	if (!type || !btf_is_array(type))
		return 0;
	size = btf__resolve_size(btf_of(types), btf_array(type)->type);
	*element_size = (uint64_t)size;
	return size > 0 ? btf_array(type)->type : 0;
}

static bool find_percpu(struct types *types, const char *name, uint64_t *address)
{
	const struct btf *btf = btf_of(types);
	int id = btf__find_by_name_kind(btf, ".data..percpu", BTF_KIND_DATASEC);
	const struct btf_type *section = id > 0 ? btf__type_by_id(btf, (uint32_t)id) : NULL;

	for (uint32_t i = 0; section && i < btf_vlen(section); i++) {
		const struct btf_var_secinfo *place = btf_var_secinfos(section) + i;
		const struct btf_type *variable = btf__type_by_id(btf, place->type);

		if (variable &&
		    g_strcmp0(btf__name_by_offset(btf, variable->name_off), name) == 0) {
			*address = place->offset;
			return true;
		}
	}
	return false;
}

static void free_types(struct types *types)
{
	btf__free(((struct btf_types *)types)->btf);
	g_free(types);
}

struct types *types_from_btf(struct bytes btf)
{
	struct btf_types types = {
		.types = { find_struct, find_member, array_element, find_percpu, free_types },
	};

	libbpf_set_print(NULL);
	if (btf.size && btf.size <= UINT32_MAX)
		types.btf = btf__new(btf.data, (uint32_t)btf.size);
	return types.btf ? g_memdup2(&types, sizeof(types)) : NULL;
}
