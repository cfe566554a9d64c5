#include "symbols/signature.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <inttypes.h>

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
static enum argument_kind pointer_kind(const struct btf *btf, const struct btf_type *pointer)
{
	const struct btf_type *qualified = btf__type_by_id(btf, pointer->type),
			      *target = resolve(btf, pointer->type);
	const char *name = target ? btf__name_by_offset(btf, target->name_off) : NULL;

	if (g_strcmp0(name, "task_struct") == 0)
		return ARGUMENT_TASK;
	return g_strcmp0(name, "char") == 0 && qualified && btf_is_const(qualified) ?
		       ARGUMENT_STRING :
		       ARGUMENT_POINTER;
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
	for (; signature->count < MIN(btf_vlen(prototype), SIGNATURE_MAX_ARGUMENTS);
	     signature->count++) {
		const struct btf_param *parameter = btf_params(prototype) + signature->count;
		const struct btf_type *type = resolve(signatures->btf, parameter->type);
		struct argument *argument = &signature->arguments[signature->count];

		if (!type || !(btf_is_ptr(type) || ((btf_is_int(type) || btf_is_any_enum(type)) &&
						    type->size && type->size <= 8)))
			break;
		g_strlcpy(argument->name,
			  btf__name_by_offset(signatures->btf, parameter->name_off) ?: "",
			  sizeof(argument->name));
		g_strcanon(argument->name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
		argument->size = btf_is_ptr(type) ? 8 : type->size;
		if (btf_is_ptr(type))
			argument->kind = pointer_kind(signatures->btf, type);
		else if (btf_is_int(type) && !(btf_int_encoding(type) & BTF_INT_SIGNED))
			argument->kind = ARGUMENT_UNSIGNED;
	}
	return signature;
}

static void append_text(GString *out, const char *text)
{
	for (; *text; text++) {
		if (g_ascii_isprint(*text))
			g_string_append_c(out, *text);
		else
			g_string_append_printf(out, "\\x%02x", (uint8_t)*text);
	}
}

static void append_value(GString *out, const struct argument *argument, uint64_t value,
			 struct guest *guest)
{
	unsigned unused_bits = 64 - 8 * argument->size;
	char text[MAX_STRING + 1];
	struct task task;

	if (argument->kind == ARGUMENT_SIGNED) {
		g_string_append_printf(out, "%" PRId64,
				       (int64_t)(value << unused_bits) >> unused_bits);
	} else if (argument->kind == ARGUMENT_UNSIGNED) {
		value = value << unused_bits >> unused_bits;
		g_string_append_printf(out, value >> 32 ? "0x%" PRIx64 : "%" PRIu64, value);
	} else if (argument->kind == ARGUMENT_TASK && task_read(guest, value, &task)) {
		append_text(out, task.name);
		g_string_append_printf(out, "/%u", task.tid);
	} else if (argument->kind == ARGUMENT_STRING && gva_is_kernel(value) &&
		   paging_read_string(&guest->paging, value, text, sizeof(text))) {
		g_string_append_c(out, '"');
		append_text(out, text);
		g_string_append_c(out, '"');
	} else {
		g_string_append_printf(out, "0x%" PRIx64, value);
	}
}

void signature_describe(const struct signature *signature, unsigned first, struct guest *guest,
			const struct regs *regs, GString *out)
{
	for (size_t i = first; i < signature->count; i++) {
		/* The rest lie above the return address. */
		uint64_t value = i < G_N_ELEMENTS(registers) ?
					 regs->gpr[registers[i].gpr] :
					 paging_u64(&guest->paging,
						    regs->gpr[GPR_SP] +
							    8 * (i + 1 - G_N_ELEMENTS(registers)));

		g_string_append_printf(out, "%s=", signature->arguments[i].name);
		append_value(out, &signature->arguments[i], value, guest);
		g_string_append_c(out, '\t');
	}
}

void signature_describe_registers(const struct regs *regs, GString *out)
{
	for (size_t i = 0; i < G_N_ELEMENTS(registers); i++)
		g_string_append_printf(out, "%s=0x%" PRIx64 "\t", registers[i].name,
				       regs->gpr[registers[i].gpr]);
}
