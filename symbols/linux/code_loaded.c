#include "symbols/linux/code_loaded.h"

#include "symbols/linux/hooks.h"

static bool is_thunk(const char *name)
{
	return g_str_has_prefix(name, "__x86_indirect_") || g_str_has_prefix(name, "__SCT__") ||
	       (strstr(name, "_ret") &&
		(g_str_has_suffix(name, "_return_thunk") || g_str_has_suffix(name, "_safe_ret") ||
		 g_str_has_suffix(name, "_untrain_ret")));
}

/* The linker keeps the thunks together, so a few ranges cover them all. */
static void find_thunks(struct code *code)
{
	struct unwind_span *span = code->traits.thunks, *end = span + UNWIND_THUNK_SPANS;

	for (guint i = 0; i < code->symtab->functions->len && span < end; i++) {
		const struct function *function = symtab_function(code->symtab, i);
		const char *name = symtab_function_name(code->symtab, function);

		if (is_thunk(name)) {
			span->gva = span->gva ?: function->low + code->region.bias;
			span->size = function->end + code->region.bias - span->gva;
		} else if (span->size) {
			span++;
		}
	}
}

struct code *code_of_kernel(const struct kernel *kernel, uint64_t slide)
{
	struct code *code = code_new(CODE_KERNEL, "vmlinux", kernel->symtab);

	code->owned_symtab = NULL; /* it stays the kernel's */
	code->path = g_strdup(kernel->debug_path);
	code->build_id = g_strdup(kernel->build_id);
	code->region = (struct unwind_region){
		.start_gva = kernel->start + slide,
		.end_gva = kernel->end + slide,
		.bias = slide,
		.orc = kernel->orc,
		.orc_bias = slide,
	};
	find_thunks(code);
	hooks_find_trampolines(kernel->symtab, slide, code->traits.trampolines);
	code->traits.no_unwinder = kernel->no_unwinder;
	return code;
}

void code_add_fingerprint(struct code *code, struct guest_memory *memory, uint64_t gva, size_t size)
{
	struct code_fingerprint fingerprint = { .gva = gva,
						.size = MIN(size, sizeof(fingerprint.bytes)) };

	if (code->fingerprint_count < CODE_MAX_FINGERPRINTS &&
	    paging_read(&memory->paging, gva, fingerprint.bytes, fingerprint.size))
		code->fingerprints[code->fingerprint_count++] = fingerprint;
}

bool code_is_loaded(const struct code *code, struct guest_memory *memory)
{
	/* Freed memory can keep its contents for long, but not its place on a list. */
	if (code->link_gva && !guest_list_holds(memory, code->link_gva))
		return false;
	for (unsigned i = 0; i < code->fingerprint_count; i++) {
		const struct code_fingerprint *fingerprint = &code->fingerprints[i];

		if (!paging_holds(&memory->paging, fingerprint->gva, fingerprint->bytes,
				  fingerprint->size))
			return false;
	}
	return true;
}
