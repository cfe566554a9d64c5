/* BTF, through libbpf, as a source of types (types.h) and of prototypes (prototypes.h). */
#include <bpf/libbpf.h>

#include "symbols/debug/btf_parse.h"
#include "symbols/debug/prototypes.h"
#include "symbols/debug/types.h"

struct btf_reader {
	union {
		struct types types;
		struct prototypes prototypes;
	};
	struct btf *btf;
	GHashTable *index; /* for prototypes: a function's name to its type */
};

static struct btf_reader *self(void *source)
{
	return source;
}

static uint64_t find_struct(struct types *types, const char *name)
{
	return btf_find_struct(self(types)->btf, name);
}

static uint64_t find_member(struct types *types, uint64_t id, struct member_search *search,
			    unsigned depth)
{
	const struct btf *btf = self(types)->btf;
	const struct btf_type *type = btf_resolve(btf, id);

	if (!type || !btf_is_composite(type) || depth > TYPES_MAX_NESTING)
		return 0;
	for (uint32_t i = 0; i < btf_vlen(type) && search->budget; i++) {
		const struct btf_member *member = btf_members(type) + i;
		const char *member_name = btf__name_by_offset(btf, member->name_off) ?: "";
		uint64_t found = strcmp(member_name, search->name) == 0 ? member->type : 0;

		search->budget--;
		if (!*member_name)
			found = find_member(types, member->type, search, depth + 1);
		/* A bit field has no offset in bytes. */
		if (found && !btf_member_bitfield_size(type, i)) {
			search->offset += btf_member_bit_offset(type, i) / 8;
			return found;
		}
	}
	return 0;
}

static uint64_t array_element(struct types *types, uint64_t id, uint64_t *element_size)
{
	const struct btf_type *type = btf_resolve(self(types)->btf, id);
	int64_t size;

	if (!type || !btf_is_array(type))
		return 0;
	size = btf__resolve_size(self(types)->btf, btf_array(type)->type);
	*element_size = (uint64_t)size;
	return size > 0 ? btf_array(type)->type : 0;
}

static bool find_percpu(struct types *types, const char *name, uint64_t *address)
{
	const struct btf *btf = self(types)->btf;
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

static void free_reader(void *source)
{
	g_clear_pointer(&self(source)->index, g_hash_table_unref);
	btf__free(self(source)->btf);
	g_free(source);
}

/* Takes @btf over, which may be NULL. */
static struct types *types_of(struct btf *btf)
{
	struct btf_reader reader = {
		.types = { find_struct, find_member, array_element, find_percpu, free_reader },
		.btf = btf,
	};

	return btf ? g_memdup2(&reader, sizeof(reader)) : NULL;
}

struct types *types_from_btf(struct bytes btf)
{
	return types_of(btf_parse(btf, NULL));
}

struct types *types_from_btf_file(const char *path, struct types *kernel)
{
	libbpf_set_print(NULL);
	return types_of(btf__parse_raw_split(path, kernel ? self(kernel)->btf : NULL));
}

GStrv types_btf_members(struct types *types, uint64_t type)
{
	g_autoptr(GStrvBuilder) names = g_strv_builder_new();
	const struct btf *btf = type ? self(types)->btf : NULL;
	const struct btf_type *found = btf ? btf_resolve(btf, type) : NULL;

	for (uint32_t i = 0; found && i < btf_vlen(found); i++)
		g_strv_builder_add(names, btf__name_by_offset(btf, btf_members(found)[i].name_off));
	return g_strv_builder_end(names);
}

static bool has_unaligned_member(const struct btf *btf, const struct btf_type *composite)
{
	for (uint32_t i = 0; i < btf_vlen(composite); i++) {
		const struct btf_type *member = btf_resolve(btf, btf_members(composite)[i].type);
		int64_t size = btf__resolve_size(btf, btf_members(composite)[i].type);

		if (member && !btf_is_composite(member) && !btf_is_array(member) && size > 0 &&
		    !btf_member_bitfield_size(composite, i) &&
		    btf_member_bit_offset(composite, i) / 8 % size)
			return true;
	}
	return false;
}

static struct parameter describe_pointer(const struct btf *btf, const struct btf_type *pointer)
{
	const struct btf_type *qualified = btf__type_by_id(btf, pointer->type),
			      *target = btf_resolve(btf, pointer->type);

	/* clang keeps "__user" as a tag, which comes before the qualifier. */
	if (qualified && btf_is_type_tag(qualified))
		qualified = btf__type_by_id(btf, qualified->type);
	return (struct parameter){
		.kind = PARAMETER_POINTER,
		.size = sizeof(uint64_t),
		.target = target ? btf__name_by_offset(btf, target->name_off) : NULL,
		.target_is_const = qualified && btf_is_const(qualified),
	};
}

static struct parameter describe(const struct btf *btf, uint32_t id)
{
	const struct btf_type *type = btf_resolve(btf, id);
	struct parameter parameter = { .size = type ? type->size : 0 };

	if (!type)
		parameter.kind = id ? PARAMETER_UNKNOWN : PARAMETER_VOID;
	else if (btf_is_ptr(type))
		return describe_pointer(btf, type);
	else if (btf_is_composite(type))
		parameter.kind = PARAMETER_STRUCT;
	else if (btf_is_int(type) && !(btf_int_encoding(type) & BTF_INT_SIGNED))
		parameter.kind = PARAMETER_UNSIGNED;
	else if (btf_is_int(type) || btf_is_any_enum(type))
		parameter.kind = PARAMETER_SIGNED;
	parameter.is_unaligned =
		parameter.kind == PARAMETER_STRUCT && has_unaligned_member(btf, type);
	return parameter;
}

static bool find_prototype(struct prototypes *prototypes, const char *function,
			   struct prototype *prototype)
{
	const struct btf *btf = self(prototypes)->btf;
	uint32_t id = GPOINTER_TO_UINT(g_hash_table_lookup(self(prototypes)->index, function));
	const struct btf_type *type = id ? btf__type_by_id(btf, id) : NULL;

	if (!type || !btf_is_func_proto(type))
		return false;
	prototype->result = describe(btf, type->type);
	prototype->count = MIN(btf_vlen(type), PROTOTYPE_MAX_PARAMETERS);
	for (unsigned i = 0; i < prototype->count; i++) {
		prototype->parameters[i] = describe(btf, btf_params(type)[i].type);
		prototype->parameters[i].name =
			btf__name_by_offset(btf, btf_params(type)[i].name_off);
	}
	return true;
}

/* Takes @btf over, which may be NULL. */
static struct prototypes *index_functions(struct btf *btf, uint32_t first_id)
{
	struct btf_reader reader = { .prototypes = { find_prototype, free_reader }, .btf = btf };

	if (!btf)
		return NULL;
	reader.index = g_hash_table_new(g_str_hash, g_str_equal);
	for (uint32_t id = first_id; id < btf__type_cnt(btf); id++) {
		const struct btf_type *type = btf__type_by_id(btf, id);
		const char *name =
			btf_is_func(type) ? btf__name_by_offset(btf, type->name_off) : NULL;

		if (name)
			prototypes_index(reader.index, name, type->type);
	}
	return g_memdup2(&reader, sizeof(reader));
}

struct prototypes *prototypes_from_btf(struct bytes btf)
{
	return index_functions(btf_parse(btf, NULL), 1);
}

struct prototypes *prototypes_from_module_btf(struct prototypes *kernel, struct bytes btf)
{
	return index_functions(btf_parse(btf, self(kernel)->btf), btf__type_cnt(self(kernel)->btf));
}
