/*
 * BTF, through libbpf, as a source of data_types.h. It knows the arguments of functions, and of the
 * variables only those that are per CPU.
 */
#include <bpf/btf.h>

#include "symbols/debug/btf_parse.h"
#include "symbols/debug/data_types.h"
#include "symbols/debug/prototypes.h"

struct btf_data {
	struct data_types types;
	const struct symtab *symtab;
	struct btf *btf;
	GHashTable *functions, *variables; /* by name, their types */
};

static struct btf_data *self(void *types)
{
	return types;
}

static struct shape shape_of(struct data_types *types, uint64_t id)
{
	const struct btf *btf = self(types)->btf;
	const struct btf_type *type = btf_resolve(btf, id);
	int64_t size = type ? btf__resolve_size(btf, (uint32_t)id) : -1;
	struct shape shape = { SHAPE_OTHER, .size = (uint64_t)MAX(size, 0) };

	if (size >= 0 && btf_is_composite(type)) {
		uint32_t name = type->name_off ?: btf__type_by_id(btf, (uint32_t)id)->name_off;

		shape.kind = SHAPE_STRUCT;
		shape.name = name ? btf__name_by_offset(btf, name) : NULL;
	} else if (size >= 0 && (btf_is_array(type) || btf_is_ptr(type))) {
		shape.kind = btf_is_array(type) ? SHAPE_ARRAY : SHAPE_POINTER;
		shape.target = btf_is_array(type) ? btf_array(type)->type : type->type;
	}
	return shape;
}

static bool next_member(struct data_types *types, uint64_t id, struct member *member)
{
	const struct btf *btf = self(types)->btf;
	const struct btf_type *type = btf_resolve(btf, id);
	uint32_t index = (uint32_t)member->position;
	const struct btf_member *next;

	if (!type || !btf_is_composite(type) || index >= btf_vlen(type))
		return false;
	next = btf_members(type) + index;
	*member = (struct member){ index + 1,
				   next->name_off ? btf__name_by_offset(btf, next->name_off) : NULL,
				   next->type, btf_member_bit_offset(type, index),
				   btf_member_bitfield_size(type, index) };
	return true;
}

static uint64_t find_struct(struct data_types *types, const char *name)
{
	return btf_find_struct(self(types)->btf, name);
}

static uint64_t find_variable(struct data_types *types, const char *name)
{
	return GPOINTER_TO_SIZE(g_hash_table_lookup(self(types)->variables, name));
}

/* A copy such as f.isra.0 has other arguments, and is not found under its name. */
static const struct btf_type *prototype_of(struct data_types *types, const char *function)
{
	uint32_t id = GPOINTER_TO_UINT(g_hash_table_lookup(self(types)->functions, function));
	const struct btf_type *type = id ? btf__type_by_id(self(types)->btf, id) : NULL;

	return type && btf_is_func_proto(type) ? type : NULL;
}

static uint64_t find_result(struct data_types *types, const char *function)
{
	const struct btf_type *prototype = prototype_of(types, function);

	return prototype ? prototype->type : 0;
}

/* Up to the first that may take other than one register. */
static void list_registers(struct data_types *types, const struct function *function, GArray *uses)
{
	const struct btf_type *prototype =
		prototype_of(types, symtab_function_name(self(types)->symtab, function));

	if (!prototype || shape_of(types, prototype->type).size > sizeof(uint64_t))
		return;
	for (unsigned i = 0; i < MIN(btf_vlen(prototype), GPR_ARGUMENT_COUNT); i++) {
		const struct register_use use = { 0, 1, gpr_of_argument(i),
						  btf_params(prototype)[i].type };
		uint64_t size = shape_of(types, use.type).size;

		if (!size || size > sizeof(uint64_t))
			return;
		g_array_append_val(uses, use);
	}
}

static void free_data(void *types)
{
	g_hash_table_unref(self(types)->functions);
	g_hash_table_unref(self(types)->variables);
	btf__free(self(types)->btf);
	g_free(types);
}

/* Of several functions with one name, BTF may have only one, and does not say which. */
static void drop_namesakes(struct btf_data *data)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);

	for (guint i = 0; i < data->symtab->functions->len; i++) {
		const char *name =
			symtab_function_name(data->symtab, symtab_function(data->symtab, i));

		if (!g_hash_table_add(seen, (char *)name))
			g_hash_table_remove(data->functions, name);
	}
}

struct data_types *data_types_from_btf(const struct code *code, struct bytes bytes,
				       struct data_types *kernel)
{
	struct btf *base = kernel ? self(kernel)->btf : NULL, *btf = btf_parse(bytes, base);
	struct btf_data *data;

	if (!btf)
		return NULL;
	data = g_new(struct btf_data, 1);
	*data = (struct btf_data){
		{ shape_of, next_member, find_struct, find_variable, find_result, list_registers,
		  free_data },
		code->symtab,
		btf,
		g_hash_table_new(g_str_hash, g_str_equal),
		g_hash_table_new(g_str_hash, g_str_equal),
	};
	for (uint32_t id = base ? btf__type_cnt(base) : 1; id < btf__type_cnt(btf); id++) {
		const struct btf_type *type = btf__type_by_id(btf, id);
		const char *name = btf__name_by_offset(btf, type->name_off);

		if (name && (btf_is_func(type) || btf_is_var(type)))
			prototypes_index(btf_is_func(type) ? data->functions : data->variables,
					 name, type->type);
	}
	drop_namesakes(data);
	return &data->types;
}
