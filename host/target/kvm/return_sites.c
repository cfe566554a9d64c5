#include "host/target/kvm/return_sites.h"

#include "host/probe/instructions.h"
#include "x86/disasm.h"

#define MAX_TAIL_CALLS 64
#define MAX_STATIC_CALLS (1U << 20)
#define STATIC_CALL_SIZE 8 /* struct static_call_site starts with a relative address */

#define COLD ".cold"
#define ON_EMULATOR "; --accel tcg sees every return"
#define COMPUTED "it may end in a static call, or in a jump that cannot be followed" ON_EMULATOR
#define PADDED_RET "\xc3\xcc\xcc\xcc\xcc"

static GHashTable *list_static_calls(struct guest_memory *memory)
{
	const struct symtab *symtab = memory->kernel->symtab;
	uint64_t start = symtab_address(symtab, "__start_static_call_sites");
	uint64_t count =
		(symtab_address(symtab, "__stop_static_call_sites") - start) / STATIC_CALL_SIZE;
	GHashTable *calls = g_hash_table_new(NULL, NULL);

	for (uint64_t i = 0; start && i < MIN(count, MAX_STATIC_CALLS); i++) {
		uint64_t gva = start + memory->slide + i * STATIC_CALL_SIZE;

		gva += (uint64_t)(int32_t)paging_u32(&memory->paging, gva);
		g_hash_table_add(calls, GSIZE_TO_POINTER(gva));
	}
	return calls;
}

struct search {
	struct sampler_vcpu *vcpu;
	struct return_sites *known;
	GArray *found;
	unsigned count;
	struct return_site functions[MAX_TAIL_CALLS]; /* only which they are */
};

static struct return_site function_at(struct search *search, uint64_t gva)
{
	const struct unwind_region *region;
	struct code *code = (struct code *)codemap_find(&search->vcpu->view, gva, &region);

	return (struct return_site){
		.code = code,
		.function = code ? symtab_function_at(code->symtab, gva - code->region.bias) : NULL
	};
}

static const char *add_function(struct search *search, struct return_site place)
{
	if (!place.function || (place.code->kind != CODE_KERNEL && place.code->kind != CODE_MODULE))
		return COMPUTED;
	for (unsigned i = 0; i < search->count; i++)
		if (search->functions[i].function == place.function)
			return NULL;
	if (search->count == MAX_TAIL_CALLS)
		return "it ends in jumps to too many functions" ON_EMULATOR;
	search->functions[search->count++] = place;
	return NULL;
}

static const char *add_site(struct search *search, struct return_site site,
			    const struct disasm_insn *insn)
{
	bool is_ret = insn->kind == INSN_RETURN;

	site.gva = insn->address;
	site.thunk_gva = insn->target;
	site.size = is_ret ? PATCH_SIZE : insn->size;
	if (site.size > PATCH_MAX_SIZE ||
	    (!is_ret && insn->kind != INSN_JUMP && insn->kind != INSN_JUMP_INDIRECT))
		return "it has a conditional return or jump that cannot be patched" ON_EMULATOR;
	if (!paging_read(&search->vcpu->memory.paging, site.gva, site.bytes, site.size))
		return INSTRUCTIONS_UNREADABLE;
	if (is_ret && memcmp(site.bytes, PADDED_RET, site.size) != 0)
		return "it has a return with no room for a patch" ON_EMULATOR;
	if (g_hash_table_contains(search->known->static_calls, GSIZE_TO_POINTER(site.gva)))
		return COMPUTED;
	g_array_append_val(search->found, site);
	return NULL;
}

/* The name of a retpoline ends with the register that it jumps through. */
static enum gpr register_of_thunk(const char *name)
{
	static const char *const names[GPR_COUNT] = { "rax", "rcx", "rdx", "rbx", "rsp", "rbp",
						      "rsi", "rdi", "r8",  "r9",  "r10", "r11",
						      "r12", "r13", "r14", "r15" };
	const char *suffix = strstr(name, "_thunk_");
	enum gpr gpr = 0;

	/* The first of them shares its address with the whole array. */
	if (suffix && strcmp(suffix, "_thunk_array") == 0)
		return GPR_AX;
	while (gpr < GPR_COUNT && (!suffix || strcmp(suffix + strlen("_thunk_"), names[gpr]) != 0))
		gpr++;
	return gpr;
}

static const char *follow_jump(struct search *search, struct return_site from,
			       const struct disasm_insn *insn)
{
	struct return_site to =
		insn->target ? function_at(search, insn->target) : (struct return_site){ 0 };
	const char *name = to.function ? symtab_function_name(to.code->symtab, to.function) : "";
	bool to_thunk = !to.function || strstr(name, "x86_indirect_");
	struct insn jump;

	if (strstr(name, "return_thunk") || strstr(name, "x86_return_"))
		return add_site(search, from, insn);
	if (!to_thunk)
		return g_str_has_prefix(name, "__SCT__") ? COMPUTED : add_function(search, to);
	from.is_jump = true;
	jump = insn_read(&search->vcpu->memory.paging, insn->target ?: insn->address);
	from.through = insn_jump_register(&jump);
	if (from.through == GPR_COUNT)
		from.through = register_of_thunk(name);
	return from.through == GPR_COUNT ? COMPUTED : add_site(search, from, insn);
}

static const GPtrArray *list_cold_parts(struct return_sites *known, struct code *code)
{
	GPtrArray *parts = g_hash_table_lookup(known->cold_parts, code);

	if (parts)
		return parts;
	g_hash_table_insert(known->cold_parts, code_ref(code), parts = g_ptr_array_new());
	for (guint i = 0; i < code->symtab->functions->len; i++) {
		const struct function *function = symtab_function(code->symtab, i);

		if (strstr(symtab_function_name(code->symtab, function), COLD))
			g_ptr_array_add(parts, (void *)function);
	}
	return parts;
}

/* GCC moves unlikely code to NAME.cold. A static key that is off has no jump there yet. */
static const char *add_cold_parts(struct search *search, struct return_site place)
{
	const struct symtab *symtab = place.code->symtab;
	const GPtrArray *parts = list_cold_parts(search->known, place.code);
	g_autofree char *prefix =
		g_strconcat(symtab_function_name(symtab, place.function), COLD, NULL);
	const char *unsupported = NULL;

	for (guint i = 0; !unsupported && i < parts->len; i++) {
		place.function = parts->pdata[i];
		if (g_str_has_prefix(symtab_function_name(symtab, place.function), prefix))
			unsupported = add_function(search, place);
	}
	return unsupported;
}

static const char *search_function(struct search *search, struct return_site place)
{
	g_autoptr(GArray) listing =
		instructions_list(&search->vcpu->memory, place.code, place.function);
	const char *unsupported = listing ? add_cold_parts(search, place) : INSTRUCTIONS_UNREADABLE;

	for (guint i = 0; !unsupported && i < listing->len; i++) {
		const struct disasm_insn *insn = &g_array_index(listing, struct disasm_insn, i);

		/* What follows it could be misread, and a patch there would be fatal. */
		if (!insn->is_known)
			unsupported = "it has an instruction that is not known" ON_EMULATOR;
		else if (insn->kind == INSN_RETURN)
			unsupported = add_site(search, place, insn);
		else if (insn->is_jump)
			unsupported = follow_jump(search, place, insn);
	}
	return unsupported;
}

void return_sites_clear(struct return_sites *known)
{
	g_clear_pointer(&known->static_calls, g_hash_table_unref);
	g_clear_pointer(&known->cold_parts, g_hash_table_unref);
}

const char *return_sites_find(struct return_sites *known, struct sampler_vcpu *vcpu, uint64_t gva,
			      GArray *found)
{
	struct search search = { .vcpu = vcpu, .known = known, .found = found };
	const char *unsupported = add_function(&search, function_at(&search, gva));

	if (!known->static_calls) {
		known->static_calls = list_static_calls(&vcpu->memory);
		known->cold_parts = g_hash_table_new_full(NULL, NULL, (GDestroyNotify)code_unref,
							  (GDestroyNotify)g_ptr_array_unref);
	}
	for (unsigned i = 0; !unsupported && i < search.count; i++)
		unsupported = search_function(&search, search.functions[i]);
	return unsupported;
}
