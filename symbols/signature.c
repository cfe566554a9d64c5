#include "symbols/signature.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>

#include "symbols/task.h"

#define MAX_STRING 48

static const struct {
	const char *name;
	enum gpr gpr;
} registers[] = { { "rdi", GPR_DI }, { "rsi", GPR_SI }, { "rdx", GPR_DX },
		  { "rcx", GPR_CX }, { "r8", GPR_R8 },	{ "r9", GPR_R9 } };

struct signatures {
	struct btf *btf;
	GHashTable *prototypes; /* a function's name to its type; to 0 if several have that name */
};

struct signatures *signatures_open(struct bytes data)
{
	struct signatures *signatures;
	struct btf *btf;

	libbpf_set_print(NULL);
	btf = data.size && data.size <= UINT32_MAX ? btf__new(data.data, (uint32_t)data.size) :
						     NULL;
	if (!btf)
		return NULL;
	signatures = g_new(struct signatures, 1);
	*signatures = (struct signatures){ btf, g_hash_table_new(g_str_hash, g_str_equal) };
	for (uint32_t id = 1; id < btf__type_cnt(btf); id++) {
		const struct btf_type *type = btf__type_by_id(btf, id);
		char *name =
			btf_is_func(type) ? (char *)btf__name_by_offset(btf, type->name_off) : NULL;

		if (name)
			g_hash_table_insert(signatures->prototypes, name,
					    GUINT_TO_POINTER(g_hash_table_contains(
								     signatures->prototypes, name) ?
								     0 :
								     type->type));
	}
	return signatures;
}

void signatures_free(struct signatures *signatures)
{
	if (!signatures)
		return;
	g_hash_table_unref(signatures->prototypes);
	btf__free(signatures->btf);
	g_free(signatures);
}

static const struct btf_type *resolve(const struct btf *btf, uint32_t type)
{
	int id = btf__resolve_type(btf, type);

	return id > 0 ? btf__type_by_id(btf, (uint32_t)id) : NULL;
}

/* Only a pointer to constant characters is taken for a string: others are buffers to fill. */
static enum value_type pointer_type(const struct btf *btf, const struct btf_type *pointer)
{
	const struct btf_type *qualified = btf__type_by_id(btf, pointer->type),
			      *target = resolve(btf, pointer->type);
	const char *name = target ? btf__name_by_offset(btf, target->name_off) : NULL;

	if (g_strcmp0(name, "task_struct") == 0)
		return VALUE_TASK;
	return g_strcmp0(name, "char") == 0 && qualified && btf_is_const(qualified) ? VALUE_STRING :
										      VALUE_ADDRESS;
}

static bool describe_type(const struct btf *btf, uint32_t id, struct argument *argument)
{
	const struct btf_type *type = resolve(btf, id);

	if (!type || !(btf_is_ptr(type) || ((btf_is_int(type) || btf_is_any_enum(type)) &&
					    type->size && type->size <= 8)))
		return false;
	argument->size = btf_is_ptr(type) ? 8 : type->size;
	if (btf_is_ptr(type))
		argument->type = pointer_type(btf, type);
	else if (!btf_is_int(type) || (btf_int_encoding(type) & BTF_INT_SIGNED))
		argument->type = VALUE_SIGNED;
	return true;
}

struct signature *signatures_find(const struct signatures *signatures, const char *function)
{
	uint32_t id =
		signatures ?
			GPOINTER_TO_UINT(g_hash_table_lookup(signatures->prototypes, function)) :
			0;
	const struct btf_type *prototype = id ? btf__type_by_id(signatures->btf, id) : NULL;
	struct signature *signature;

	if (!prototype || !btf_is_func_proto(prototype))
		return NULL;
	signature = g_new0(struct signature, 1);
	signature->returns_nothing = !prototype->type;
	strcpy(signature->result.name, SIGNATURE_RESULT);
	describe_type(signatures->btf, prototype->type, &signature->result);
	for (; signature->count < MIN(btf_vlen(prototype), SIGNATURE_MAX_ARGUMENTS);
	     signature->count++) {
		const struct btf_param *parameter = btf_params(prototype) + signature->count;
		struct argument *argument = &signature->arguments[signature->count];

		if (!describe_type(signatures->btf, parameter->type, argument))
			break;
		g_strlcpy(argument->name,
			  btf__name_by_offset(signatures->btf, parameter->name_off) ?: "",
			  sizeof(argument->name));
		g_strcanon(argument->name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
	}
	return signature;
}

uint64_t signature_argument(unsigned index, struct guest *guest, const struct regs *regs)
{
	if (index < G_N_ELEMENTS(registers))
		return regs->gpr[registers[index].gpr];
	/* The rest lie above the return address. */
	return paging_u64(&guest->paging,
			  regs->gpr[GPR_SP] + 8 * (index + 1 - G_N_ELEMENTS(registers)));
}

static void add_value(struct values *out, const struct argument *argument, uint64_t raw,
		      struct guest *guest)
{
	unsigned unused_bits = 64 - 8 * argument->size;
	struct value value = { argument->name, argument->type, raw << unused_bits >> unused_bits,
			       NULL };
	char text[MAX_STRING + 1];
	struct task task;

	if (value.type == VALUE_SIGNED)
		value.number = (uint64_t)((int64_t)(raw << unused_bits) >> unused_bits);
	else if (value.type == VALUE_TASK && task_read(guest, raw, &task))
		value = (struct value){ value.name, VALUE_TASK, task.tid, task.name };
	else if (value.type == VALUE_STRING && gva_is_kernel(raw) &&
		 paging_read_string(&guest->paging, raw, text, sizeof(text)))
		value.text = text;
	else if (value.type != VALUE_UNSIGNED)
		value.type = VALUE_ADDRESS;
	values_add(out, value);
}

void signature_read(const struct signature *signature, struct guest *guest, const struct regs *regs,
		    struct values *out)
{
	for (unsigned i = 0; i < signature->count; i++)
		add_value(out, &signature->arguments[i], signature_argument(i, guest, regs), guest);
}

void signature_read_result(const struct signature *signature, struct guest *guest,
			   const struct regs *regs, struct values *out)
{
	if (signature && signature->result.size)
		add_value(out, &signature->result, regs->gpr[GPR_AX], guest);
	else if (!signature || !signature->returns_nothing)
		values_add(out, (struct value){ SIGNATURE_RESULT, VALUE_ADDRESS, regs->gpr[GPR_AX],
						NULL });
}

void signature_read_registers(const struct regs *regs, struct values *out)
{
	for (size_t i = 0; i < G_N_ELEMENTS(registers); i++)
		values_add(out, (struct value){ registers[i].name, VALUE_ADDRESS,
						regs->gpr[registers[i].gpr], NULL });
}
