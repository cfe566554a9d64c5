#include "symbols/image/tracepoints.h"

#include "base/error.h"
#include "base/sorted.h"
#include "symbols/image/image.h"
#include "x86/paging.h"

/* In struct trace_event_call, since Linux 3.15. The class and the tracepoint start with a name. */
#define CALL_CLASS 16
#define CALL_TRACEPOINT 24

/* In struct trace_event_class and struct trace_event_fields, since Linux 5.6. */
#define CLASS_FIELDS 32
#define FIELD_NAME 8
#define OLD_FIELD_SIZE 32
#define FIELD_SIZE 40

/* Each tracepoint has a function whose name is this, followed by the tracepoint's. */
#define TRACEPOINT_ITERATOR "__traceiter_"

#define MAX_TRACEPOINTS 65536
#define MAX_FIELDS 128

static uint64_t word_at(const struct elf_file *elf, uint64_t address)
{
	return bytes_uint(elf_file_at(elf, address), 0, sizeof(uint64_t));
}

/* The string that the pointer at @address points to. */
static const char *string_at(const struct elf_file *elf, uint64_t address)
{
	return cursor_string(&(struct cursor){ .bytes = elf_file_at(elf, word_at(elf, address)) });
}

static char *describe(const struct elf_file *elf, uint64_t call, const char *system,
		      const char *name)
{
	uint64_t field = word_at(elf, word_at(elf, call + CALL_CLASS) + CLASS_FIELDS);
	/*
	 * In the old layout, this word is the second field's pointer to its type. In the new one it
	 * is the first field's length, which is no kernel address.
	 */
	size_t size =
		gva_is_kernel(word_at(elf, field + OLD_FIELD_SIZE)) ? OLD_FIELD_SIZE : FIELD_SIZE;
	GString *text = g_string_new(NULL);

	g_string_printf(text, "%.64s:%s", system, name);
	g_string_append_c(text, '\0');
	for (unsigned i = 0; i < MAX_FIELDS && gva_is_kernel(word_at(elf, field));
	     i++, field += size)
		g_string_append_printf(text, "%s%.64s", i ? ", " : "",
				       string_at(elf, field + FIELD_NAME));
	return g_string_free(text, false);
}

GPtrArray *tracepoints_list(const struct kernel *kernel, GError **error)
{
	const struct symtab *symtab = kernel->symtab;
	uint64_t start = symtab_address(symtab, "__start_ftrace_events");
	uint64_t count =
		(symtab_address(symtab, "__stop_ftrace_events") - start) / sizeof(uint64_t);
	g_autoptr(GHashTable) iterated = g_hash_table_new(g_str_hash, g_str_equal);
	OWNED(elf_file) elf = image_open_elf(kernel->file, error);
	GPtrArray *names;

	if (!elf)
		return NULL;
	for (guint i = 0; i < symtab->symbols->len; i++) {
		const char *name = symtab_name(symtab, symtab_symbol(symtab, i));

		if (g_str_has_prefix(name, TRACEPOINT_ITERATOR))
			g_hash_table_add(iterated, (char *)name + strlen(TRACEPOINT_ITERATOR));
	}
	if (!start || !g_hash_table_size(iterated))
		return fail_null(error, "this kernel has no tracepoints that can be probed\n"
					"They need CONFIG_EVENT_TRACING, and Linux 5.10 or later.");
	names = g_ptr_array_new_with_free_func(g_free);
	for (uint64_t i = 0; i < MIN(count, MAX_TRACEPOINTS); i++) {
		uint64_t call = word_at(elf, start + i * sizeof(uint64_t));
		const char *system = string_at(elf, word_at(elf, call + CALL_CLASS)),
			   *name = string_at(elf, word_at(elf, call + CALL_TRACEPOINT));

		if (*system && g_hash_table_contains(iterated, name))
			g_ptr_array_add(names, describe(elf, call, system, name));
	}
	g_ptr_array_sort(names, sorted_compare_strings);
	return names;
}
