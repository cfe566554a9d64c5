#include "symbols/debug/prototypes.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>

#include "base/file.h"

struct btf_prototypes {
	struct prototypes prototypes;
	struct btf *btf;
	GHashTable *index; /* a function's name to its type */
};

static struct btf_prototypes *self(struct prototypes *prototypes)
{
	return (struct btf_prototypes *)prototypes;
}

static const struct btf_type *resolve(const struct btf *btf, uint32_t type)
{
	int id = btf__resolve_type(btf, type);

	return id > 0 ? btf__type_by_id(btf, (uint32_t)id) : NULL;
}

static bool has_unaligned_member(const struct btf *btf, const struct btf_type *composite)
{
	for (uint32_t i = 0; i < btf_vlen(composite); i++) {
		const struct btf_type *member = resolve(btf, btf_members(composite)[i].type);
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
			      *target = resolve(btf, pointer->type);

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
	const struct btf_type *type = resolve(btf, id);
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

static bool find(struct prototypes *prototypes, const char *function, struct prototype *prototype)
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

static void free_prototypes(struct prototypes *prototypes)
{
	g_hash_table_unref(self(prototypes)->index);
	btf__free(self(prototypes)->btf);
	g_free(prototypes);
}

/* Takes @btf over, which may be NULL. */
static struct prototypes *index_functions(struct btf *btf, uint32_t first_id)
{
	struct btf_prototypes *prototypes;

	if (!btf)
		return NULL;
	prototypes = g_new(struct btf_prototypes, 1);
	*prototypes = (struct btf_prototypes){ { find, free_prototypes },
					       btf,
					       g_hash_table_new(g_str_hash, g_str_equal) };
	for (uint32_t id = first_id; id < btf__type_cnt(btf); id++) {
		const struct btf_type *type = btf__type_by_id(btf, id);
		const char *name =
			btf_is_func(type) ? btf__name_by_offset(btf, type->name_off) : NULL;

		if (name)
			prototypes_index(prototypes->index, name, type->type);
	}
	return &prototypes->prototypes;
}

struct prototypes *prototypes_from_btf(struct bytes btf)
{
	libbpf_set_print(NULL);
	if (!btf.size || btf.size > UINT32_MAX)
		return NULL;
	return index_functions(btf__new(btf.data, (uint32_t)btf.size), 1);
}

struct prototypes *prototypes_from_module_btf(struct prototypes *kernel, struct bytes btf)
{
	/* libbpf before 1.4 declares btf__new_split(), but does not export it. */
	OWNED_FD fd = file_in_memory("btf", btf, NULL);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);

	return index_functions(btf__parse_raw_split(path, self(kernel)->btf),
			       btf__type_cnt(self(kernel)->btf));
}
