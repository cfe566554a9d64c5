#include "symbols/linux/signature.h"

#include "symbols/debug/demangle.h"
#include "symbols/linux/code_loaded.h"
#include "symbols/linux/task.h"

static const char *const registers[GPR_ARGUMENT_COUNT] = { "rdi", "rsi", "rdx", "rcx", "r8", "r9" };

struct signatures {
	const struct kernel *kernel;
	const struct debug_search *search;
	struct prototypes *btf; /* the kernel's, read along with the first code; or NULL */
	/* Functions are asked for code by code, so only the last one's types are kept. */
	const struct code *code;
	struct prototypes *of_code; /* or NULL */
};

struct signatures *signatures_new(const struct kernel *kernel, const struct debug_search *search)
{
	struct signatures *signatures = g_new(struct signatures, 1);

	*signatures = (struct signatures){ .kernel = kernel, .search = search };
	return signatures;
}

static void forget_code(struct signatures *signatures)
{
	if (signatures->of_code && signatures->of_code != signatures->btf)
		signatures->of_code->free(signatures->of_code);
}

void signatures_free(struct signatures *signatures)
{
	if (!signatures)
		return;
	forget_code(signatures);
	if (signatures->btf)
		signatures->btf->free(signatures->btf);
	g_free(signatures);
}

static struct prototypes *read_module_btf(struct prototypes *kernel, const struct code *module,
					  struct guest_memory *memory)
{
	g_autoptr(GBytes) btf = code_read_module_btf(module, memory);

	return prototypes_from_module_btf(kernel, bytes_of(btf));
}

static void turn_to(struct signatures *signatures, const struct code *code,
		    struct guest_memory *memory)
{
	struct prototypes *btf;

	forget_code(signatures);
	if (!signatures->code)
		signatures->btf = prototypes_from_btf(bytes_of(signatures->kernel->btf));
	btf = signatures->btf;
	if (btf && code->kind != CODE_KERNEL)
		btf = read_module_btf(btf, code, memory);
	signatures->code = code;
	signatures->of_code = btf ?: prototypes_from_dwarf(code, signatures->search);
}

/* Of size 0 unless it fits into one word. */
static struct argument argument_of(const struct parameter *parameter, const char *name)
{
	struct argument argument = {
		.type = parameter->kind == PARAMETER_SIGNED ? VALUE_SIGNED : VALUE_UNSIGNED,
		.size = parameter->size <= sizeof(uint64_t) ? (unsigned)parameter->size : 0,
	};

	g_strlcpy(argument.name, name ?: "", sizeof(argument.name));
	g_strcanon(argument.name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
	if (parameter->kind != PARAMETER_POINTER)
		return argument;
	argument.type =
		g_strcmp0(parameter->target, "task_struct") == 0 ? VALUE_TASK : VALUE_ADDRESS;
	if (g_strcmp0(parameter->target, "char") == 0)
		argument.string = string_field_use(argument.name, parameter->target_is_const);
	return argument;
}

static bool goes_in_memory(const struct parameter *parameter)
{
	return parameter->size > PROTOTYPE_MAX_IN_REGISTERS || parameter->is_unaligned;
}

/*
 * By the System V ABI, an argument that does not fit into the remaining registers goes on the
 * stack, and later arguments may still take those registers.
 */
static void place_arguments(struct signature *signature, const struct prototype *prototype)
{
	const unsigned register_count = G_N_ELEMENTS(registers);
	/* If the result is returned in memory, the first register holds its address. */
	unsigned in_registers = goes_in_memory(&prototype->result), on_stack = 0;

	for (unsigned i = 0; i < prototype->count; i++) {
		const struct parameter *parameter = &prototype->parameters[i];
		struct argument argument = argument_of(parameter, parameter->name);
		unsigned words = (unsigned)((parameter->size + 7) / 8);

		if (parameter->kind == PARAMETER_UNKNOWN || parameter->kind == PARAMETER_VOID)
			return;
		if (!goes_in_memory(parameter) && in_registers + words <= register_count) {
			argument.slot = in_registers;
			in_registers += words;
		} else {
			/* An __int128 is aligned to its size. */
			on_stack +=
				parameter->kind != PARAMETER_STRUCT && words == 2 && on_stack % 2;
			argument.slot = register_count + on_stack;
			on_stack += words;
		}
		if (argument.size)
			signature->arguments[signature->count++] = argument;
	}
}

struct signature *signature_new(const struct prototype *prototype)
{
	struct signature *signature = g_new0(struct signature, 1);
	const struct parameter *result = prototype ? &prototype->result : NULL;

	if (!result || result->kind == PARAMETER_UNKNOWN || result->size > sizeof(uint64_t) ||
	    result->is_unaligned)
		signature->result = (struct argument){ .name = SIGNATURE_RESULT,
						       .type = VALUE_UNTYPED,
						       .size = sizeof(uint64_t) };
	else
		signature->result = argument_of(result, SIGNATURE_RESULT);
	if (prototype)
		place_arguments(signature, prototype);
	return signature;
}

struct signature *signatures_find(struct signatures *signatures, const struct code *code,
				  const char *symbol, struct guest_memory *memory)
{
	g_autofree char *function = g_strndup(symbol, demangle_stem_length(symbol));
	const char *suffix = symbol + strlen(function);
	struct prototype prototype;

	if (signatures->code != code)
		turn_to(signatures, code, memory);
	if (!signatures->of_code ||
	    !signatures->of_code->find(signatures->of_code, function, &prototype))
		return signature_new(NULL);
	/* LLVM's suffix only makes a name unique. Other copies have other arguments. */
	if (*suffix && !g_str_has_prefix(suffix, ".llvm."))
		prototype.count = 0;
	return signature_new(&prototype);
}

uint64_t signature_argument(unsigned slot, struct guest_memory *memory, const struct regs *regs)
{
	if (slot < G_N_ELEMENTS(registers))
		return regs->gpr[gpr_of_argument(slot)];
	/* Arguments after the sixth lie on the stack, above the return address. */
	return paging_u64(&memory->paging,
			  regs->gpr[GPR_SP] + 8 * (slot + 1 - G_N_ELEMENTS(registers)));
}

static void add_value(struct values *out, const struct argument *argument, uint64_t raw,
		      struct guest_memory *memory)
{
	struct value value = value_of_number(argument->name, argument->type, raw, argument->size);
	struct task task;

	if (argument->string)
		return string_field_add(out, argument->name, argument->string, memory, raw);
	if (value.type == VALUE_TASK && task_read(memory, raw, &task))
		value = (struct value){ value.name, VALUE_TASK, task.tid, task.name };
	else if (value.type == VALUE_TASK)
		value.type = VALUE_ADDRESS;
	values_add(out, value);
}

void signature_read(const struct signature *signature, struct guest_memory *memory,
		    const struct regs *regs, struct values *out)
{
	for (unsigned i = 0; i < signature->count; i++) {
		const struct argument *argument = &signature->arguments[i];

		add_value(out, argument, signature_argument(argument->slot, memory, regs), memory);
	}
}

void signature_read_result(const struct signature *signature, struct guest_memory *memory,
			   const struct regs *regs, struct values *out)
{
	if (signature->result.size)
		add_value(out, &signature->result, regs->gpr[GPR_AX], memory);
}

void signature_read_registers(const struct regs *regs, struct values *out)
{
	for (size_t i = 0; i < G_N_ELEMENTS(registers); i++)
		values_add(out, (struct value){ registers[i], VALUE_ADDRESS,
						regs->gpr[gpr_of_argument(i)], NULL });
}
