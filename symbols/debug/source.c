#include "symbols/debug/source.h"

#include <dwarf.h>

#include "base/sorted.h"
#include "symbols/debug/debug_cache.h"

struct source {
	const struct code *code;
	char *path;
	struct units *units;
	struct source_texts *texts; /* NULL until one is wanted */
	GHashTable *functions; /* for all but the kernel: name to a sorted GArray of addresses */
	GHashTable *children;  /* a DIE's address to a GArray of the functions with code in it */
};

static int compare_addresses(const void *left, const void *right)
{
	return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static void index_functions(struct source *source)
{
	int count = dwfl_module_getsymtab(source->units->module);

	for (int i = 1; i < count; i++) {
		GElf_Addr address;
		GElf_Sym symbol;
		const char *name = dwfl_module_getsym_info(source->units->module, i, &symbol,
							   &address, NULL, NULL, NULL);
		GArray *addresses;

		if (!name || GELF_ST_TYPE(symbol.st_info) == STT_OBJECT ||
		    symbol.st_shndx == SHN_UNDEF)
			continue;
		addresses = g_hash_table_lookup(source->functions, name);
		if (!addresses) {
			addresses = g_array_new(false, false, sizeof(uint64_t));
			g_hash_table_insert(source->functions, (char *)name, addresses);
		}
		g_array_append_val(addresses, address);
		g_array_sort(addresses, compare_addresses);
	}
}

struct source *source_open(const struct code *code, const struct debug_search *search)
{
	g_autofree char *path = NULL;
	struct units *units = debug_file_open(code, search, &path);
	struct source *source;

	if (!units)
		return NULL;
	source = g_new0(struct source, 1);
	source->code = code;
	source->path = g_steal_pointer(&path);
	source->units = units;
	source->functions =
		g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_array_unref);
	source->children = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	if (code->kind != CODE_KERNEL)
		index_functions(source);
	return source;
}

void source_free(struct source *source)
{
	if (!source)
		return;
	g_hash_table_unref(source->functions);
	g_hash_table_unref(source->children);
	g_clear_pointer(&source->texts, source_texts_free);
	units_free(source->units);
	g_free(source->path);
	g_free(source);
}

/* A module's sections are laid out afresh at each load, so an address is found by its function. */
static bool file_address(const struct source *source, uint64_t address, Dwarf_Addr *result)
{
	const struct symtab *symtab = source->code->symtab;
	const struct function *function = symtab_function_at(symtab, address);
	const char *name = function ? symtab_function_name(symtab, function) : "";
	const GArray *candidates = g_hash_table_lookup(source->functions, name);
	guint namesakes = 0;

	*result = address;
	if (source->code->kind == CODE_KERNEL)
		return true;
	if (!candidates || !function)
		return false;
	for (size_t i = 0; candidates->len > 1 && i < symtab_function_index(symtab, function); i++)
		namesakes +=
			strcmp(symtab_function_name(symtab, symtab_function(symtab, i)), name) == 0;
	if (namesakes >= candidates->len)
		return false;
	*result = g_array_index(candidates, uint64_t, namesakes) + (address - function->address);
	return true;
}

static void add_children(GArray *children, Dwarf_Die *scope, unsigned depth)
{
	Dwarf_Addr base, start, end;

	for (Dwarf_Die die = { 0 }; depth < SOURCE_MAX_INLINED && unit_next_child(scope, &die);) {
		int tag = dwarf_tag(&die);

		if ((tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine) &&
		    dwarf_ranges(&die, 0, &base, &start, &end) > 0)
			g_array_append_val(children, die);
		/* A block's own ranges need not cover all that is inlined inside it. */
		if (tag == DW_TAG_lexical_block || tag == DW_TAG_namespace)
			add_children(children, &die, depth + 1);
	}
}

/* A kernel's unit has thousands of types for each function, so it is walked only once. */
static bool find_child(struct source *source, Dwarf_Die *scope, Dwarf_Addr pc, Dwarf_Die *child)
{
	GArray *children = g_hash_table_lookup(source->children, scope->addr);

	if (!children) {
		children = g_array_new(false, false, sizeof(Dwarf_Die));
		add_children(children, scope, 0);
		g_hash_table_insert(source->children, scope->addr, children);
	}
	for (guint i = 0; i < children->len; i++) {
		*child = g_array_index(children, Dwarf_Die, i);
		if (dwarf_haspc(child, pc) > 0)
			return true;
	}
	return false;
}

static bool find_unit(struct source *source, uint64_t address, Dwarf_Die *unit, Dwarf_Addr *pc)
{
	if (!file_address(source, address, pc))
		return false;
	*pc -= source->units->bias;
	return units_find(source->units, *pc, unit);
}

bool source_find_function(struct source *source, uint64_t address, Dwarf_Die *function,
			  Dwarf_Addr *pc)
{
	Dwarf_Die unit;

	if (!find_unit(source, address, &unit, pc))
		return false;
	unit = unit_contents(&unit);
	return find_child(source, &unit, *pc, function);
}

const struct units *source_units(const struct source *source)
{
	return source->units;
}

static void set_call_site(struct source_frame *frame, Dwarf_Die *unit, Dwarf_Die *inlined)
{
	Dwarf_Files *files;

	frame->line = (int)unit_number(inlined, DW_AT_call_line);
	frame->file =
		dwarf_getsrcfiles(unit, &files, NULL) == 0 ?
			dwarf_filesrc(files, unit_number(inlined, DW_AT_call_file), NULL, NULL) :
			NULL;
}

unsigned source_lookup(struct source *source, uint64_t address,
		       struct source_frame frames[SOURCE_MAX_INLINED])
{
	Dwarf_Die scopes[SOURCE_MAX_INLINED], unit, contents;
	unsigned depth = 0;
	Dwarf_Line *line;
	Dwarf_Addr pc;

	if (!find_unit(source, address, &unit, &pc))
		return 0;
	/* Clang may leave the start of a function without a line, and still say what is inlined. */
	line = dwarf_getsrc_die(&unit, pc);
	frames[0] = (struct source_frame){
		.file = dwarf_linesrc(line, NULL, NULL),
		.directory = unit_string(&unit, DW_AT_comp_dir),
		.lost_split = unit_lacks_contents(&unit) ? unit_split_name(&unit) : NULL,
		.unit = dwarf_dieoffset(&unit),
	};
	dwarf_lineno(line, &frames[0].line);
	contents = unit_contents(&unit);
	while (depth < SOURCE_MAX_INLINED &&
	       find_child(source, depth ? &scopes[depth - 1] : &contents, pc, &scopes[depth]))
		depth++;
	for (unsigned i = 0; i < depth; i++) {
		if (i) {
			frames[i] = frames[0];
			set_call_site(&frames[i], &unit, &scopes[depth - i]);
		}
		frames[i].function = dwarf_diename(&scopes[depth - 1 - i]);
	}
	return line || depth > 1 ? MAX(depth, 1) : 0;
}

static struct source_texts *open_texts(const struct source *source)
{
	g_autofree char *copy = debug_cache_path(source->code, DEBUG_CACHE_FILE);
	g_autofree char *archive = debug_cache_path(source->code, DEBUG_CACHE_SOURCES);

	return source_texts_new(source->units, source->path,
				g_strcmp0(source->path, copy) == 0 ? ORIGIN_CACHE : ORIGIN_BUILD,
				archive);
}

const char *source_text(struct source *source, const struct source_frame *frame, const char *tree,
			struct source_change *change)
{
	Dwarf_Die unit;

	if (!frame->file || !dwarf_offdie(source->units->dwarf, frame->unit, &unit))
		return NULL;
	source->texts = source->texts ?: open_texts(source);
	return source_texts_line(source->texts, &unit, frame->file, frame->line, tree, change);
}
