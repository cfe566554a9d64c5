#include "host/sample/supplied.h"

#include "base/clock.h"
#include "symbols/image/map.h"

#define MAX_PROCESSES 1024
#define MAX_MAPPINGS 256
#define MAX_MODULES 4096

/* An address that stays unknown must not keep the agent busy. */
#define ASK_AGAIN_NS NS_PER_S

/* The type letter of the lines that give a section's address. */
#define SECTION_TYPE 's'
#define BUILD_ID_NOTE_SIZE 36

struct mapped_file {
	struct mapping mapping;
	char *path;
};

struct process {
	uint64_t root_gpa;
	uint64_t asked_ns;
	bool wanted;
	GArray *files; /* of struct mapped_file */
};

struct supplied {
	GMutex lock;	     /* guards all */
	GHashTable *modules; /* name to a symtab of its symbols and sections, by gva */
	bool modules_wanted;
	uint64_t modules_asked_ns;
	GHashTable *processes; /* by pid */
};

static void clear_file(void *file)
{
	g_free(((struct mapped_file *)file)->path);
}

static void free_process(void *process)
{
	g_array_unref(((struct process *)process)->files);
	g_free(process);
}

struct supplied *supplied_new(void)
{
	struct supplied *supplied = g_new0(struct supplied, 1);

	supplied->modules =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)symtab_free);
	supplied->processes =
		g_hash_table_new_full(g_direct_hash, g_direct_equal, NULL, free_process);
	return supplied;
}

void supplied_free(struct supplied *supplied)
{
	if (!supplied)
		return;
	g_hash_table_unref(supplied->modules);
	g_hash_table_unref(supplied->processes);
	g_free(supplied);
}

static bool may_ask(uint64_t *asked_ns)
{
	uint64_t now = clock_now_ns();

	if (*asked_ns && now - *asked_ns < ASK_AGAIN_NS)
		return false;
	*asked_ns = now;
	return true;
}

static bool is_text_section(const struct symtab *listing, const struct symbol *symbol)
{
	const char *name = symtab_name(listing, symbol);

	return symbol->type == SECTION_TYPE && strstr(name, ".text") && !strstr(name, ".init");
}

/* Sysfs gives no sizes, so a section is taken to reach to the next one. */
static uint64_t section_end(const struct symtab *listing, uint64_t gva)
{
	for (guint i = 0; i < listing->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(listing, i);

		if (symbol->type == SECTION_TYPE && symbol->address > gva)
			return symbol->address;
	}
	return align_up(gva + 1, GUEST_PAGE_SIZE);
}

static struct address_range text_of(const struct symtab *listing)
{
	uint64_t first = 0, last = 0;

	for (guint i = 0; i < listing->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(listing, i);

		if (!first && is_text_section(listing, symbol))
			first = symbol->address;
		if (first && (is_text_section(listing, symbol) || symbol_is_text(symbol)) &&
		    symbol->address - first < CODE_MAX_SIZE &&
		    (!last || is_text_section(listing, symbol) ||
		     symbol->address < section_end(listing, last)))
			last = symbol->address;
	}
	/* Text ends on a page of its own, and another module's may lie before our next section. */
	return (struct address_range){ first, MIN(section_end(listing, last),
						  align_up(last + 1, GUEST_PAGE_SIZE)) };
}

static struct code *make_module(struct guest_memory *memory, const char *name,
				const struct symtab *listing, struct address_range text)
{
	uint64_t ips = symtab_address(listing, ".orc_unwind_ip");
	uint64_t entries = symtab_address(listing, ".orc_unwind");
	struct symtab *symtab = symtab_new();
	struct code *code;

	symtab_add_text(symtab, 0, text.end - text.start);
	for (guint i = 0; i < listing->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(listing, i);

		if (symbol_is_text(symbol))
			symtab_add(symtab, symbol->address - text.start, 0, symbol->type,
				   symtab_name(listing, symbol));
	}
	symtab_finish(symtab);
	code = code_new(CODE_MODULE, name, symtab);
	code_place(code, text.start, text.end - text.start);
	code_load_build_id(code, memory, symtab_address(listing, ".note.gnu.build-id"),
			   BUILD_ID_NOTE_SIZE);
	code_load_orc(code, memory, ips, entries,
		      MIN((section_end(listing, ips) - ips) / ORC_IP_SIZE,
			  (section_end(listing, entries) - entries) / ORC_ENTRY_SIZE));
	return code;
}

/* Another module may have taken the address since the listing. Its name is in its own struct. */
static bool is_still_there(struct code *code, struct guest_memory *memory,
			   const struct symtab *listing)
{
	const uint64_t name_offset = 24; /* after the state and the list, since Linux 2.6 */
	uint64_t name_gva = symtab_address(listing, ".gnu.linkonce.this_module") + name_offset;
	size_t size = strlen(code->name) + 1;

	code_add_fingerprint(code, memory, name_gva, size);
	return paging_holds(&memory->paging, name_gva, code->name, size);
}

struct code *supplied_module(struct supplied *supplied, struct guest_memory *memory, uint64_t gva)
{
	LOCKED(&supplied->lock);
	GHashTableIter modules;
	void *name, *listing;

	g_hash_table_iter_init(&modules, supplied->modules);
	while (g_hash_table_iter_next(&modules, &name, &listing)) {
		struct address_range text = text_of(listing);
		OWNED(code) code = NULL;

		if (!text.start || gva < text.start || gva >= text.end)
			continue;
		code = make_module(memory, name, listing, text);
		if (is_still_there(code, memory, listing)) {
			/* A listing serves once, as the next load may be of another build. */
			g_hash_table_iter_remove(&modules);
			return g_steal_pointer(&code);
		}
	}
	supplied->modules_wanted |= may_ask(&supplied->modules_asked_ns);
	return NULL;
}

void supplied_set_modules(struct supplied *supplied, char *text)
{
	LOCKED(&supplied->lock);
	GHashTableIter modules;
	struct map_line parsed;
	void *listing;

	g_hash_table_remove_all(supplied->modules);
	for (char *line; (line = strsep(&text, "\n"));) {
		if (!map_parse_line(line, &parsed) || !parsed.module)
			continue;
		listing = g_hash_table_lookup(supplied->modules, parsed.module);
		if (!listing && g_hash_table_size(supplied->modules) < MAX_MODULES)
			g_hash_table_insert(supplied->modules, g_strdup(parsed.module),
					    listing = symtab_new());
		if (listing)
			symtab_add(listing, parsed.address, 0, parsed.type, parsed.name);
	}
	g_hash_table_iter_init(&modules, supplied->modules);
	while (g_hash_table_iter_next(&modules, NULL, &listing))
		symtab_finish(listing);
}

static struct process *find_process(struct supplied *supplied, uint32_t pid, uint64_t root_gpa)
{
	struct process *process = g_hash_table_lookup(supplied->processes, GUINT_TO_POINTER(pid));

	if (process && process->root_gpa == root_gpa)
		return process;
	if (g_hash_table_size(supplied->processes) == MAX_PROCESSES)
		g_hash_table_remove_all(supplied->processes);
	process = g_new0(struct process, 1);
	process->root_gpa = root_gpa;
	process->files = g_array_new(false, false, sizeof(struct mapped_file));
	g_array_set_clear_func(process->files, clear_file);
	g_hash_table_insert(supplied->processes, GUINT_TO_POINTER(pid), process);
	return process;
}

char *supplied_mapping(struct supplied *supplied, uint32_t pid, uint64_t root_gpa, uint64_t gva,
		       struct mapping *mapping)
{
	LOCKED(&supplied->lock);
	struct process *process = find_process(supplied, pid, root_gpa);

	for (guint i = 0; i < process->files->len; i++) {
		const struct mapped_file *file =
			&g_array_index(process->files, struct mapped_file, i);

		if (gva >= file->mapping.start_gva && gva < file->mapping.end_gva) {
			*mapping = file->mapping;
			return g_strdup(file->path);
		}
	}
	process->wanted |= may_ask(&process->asked_ns);
	return NULL;
}

/* "START-END PERMISSIONS OFFSET DEVICE INODE   PATH" */
static bool parse_mapping(char *line, struct mapped_file *file)
{
	char *words[6] = { 0 };

	for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
		words[i] = strsep(&line, i ? " " : "-");
	if (!line || !*g_strchug(line))
		return false;
	file->mapping = (struct mapping){
		.start_gva = g_ascii_strtoull(words[0], NULL, 16),
		.end_gva = g_ascii_strtoull(words[1], NULL, 16),
		.file_offset = g_ascii_strtoull(words[3], NULL, 16),
	};
	file->path = g_strndup(line, PATH_MAX);
	return true;
}

void supplied_set_maps(struct supplied *supplied, uint32_t pid, char *text)
{
	LOCKED(&supplied->lock);
	struct process *process = g_hash_table_lookup(supplied->processes, GUINT_TO_POINTER(pid));
	struct mapped_file file;

	if (!process)
		return;
	g_array_set_size(process->files, 0);
	for (char *line; (line = strsep(&text, "\n")) && process->files->len < MAX_MAPPINGS;)
		if (parse_mapping(line, &file))
			g_array_append_val(process->files, file);
}

struct agent_wants supplied_take_wants(struct supplied *supplied)
{
	LOCKED(&supplied->lock);
	struct agent_wants wants = { .flags = supplied->modules_wanted ? AGENT_WANT_MODULES : 0 };
	GHashTableIter processes;
	void *pid, *value;

	supplied->modules_wanted = false;
	g_hash_table_iter_init(&processes, supplied->processes);
	while (!wants.maps_pid && g_hash_table_iter_next(&processes, &pid, &value)) {
		struct process *process = value;

		wants.maps_pid = process->wanted ? GPOINTER_TO_UINT(pid) : 0;
		process->wanted = false;
	}
	return wants;
}

struct code *supplied_core(const struct kernel *kernel, char *text, GError **error)
{
	OWNED(symtab) symtab = map_parse(text, "/proc/kallsyms of the guest", error);
	struct kernel named = *kernel;
	struct code *core;
	uint64_t slide;

	if (!symtab || !map_remove_slide(symtab, kernel->stext, &slide, error))
		return NULL;
	g_array_append_vals(symtab->text, kernel->symtab->text->data, kernel->symtab->text->len);
	symtab_finish(symtab);
	named.symtab = symtab;
	core = code_of_kernel(&named, slide);
	core->owned_symtab = g_steal_pointer(&symtab);
	return core;
}
