#include "symbols/linux/code_user.h"

#include "symbols/debug/debug_file.h"
#include "symbols/debug/perf_map.h"
#include "symbols/debug/program_file.h"
#include "symbols/debug/program_symbols.h"

/* The most files that are opened, among those that have the size of the one that is sought. */
#define MAX_CANDIDATES 64

/* The guest may have put another file at that path. The first page has the build id. */
static bool is_mapped_file(const struct elf_file *file, const struct mapping *mapping, GBytes *head)
{
	struct bytes first = bytes_of(head);

	return file && (!mapping->identity.size || mapping->identity.size == file->bytes.size) &&
	       (!head ||
		bytes_match(file->bytes, 0, first.data, MIN(first.size, file->bytes.size)));
}

static struct elf_file *find_by_path(const struct file_resolver *files,
				     const struct mapping *mapping, const char *guest_path,
				     GBytes *head, char **host_path)
{
	g_autofree char *path = NULL;
	g_autoptr(GBytes) contents = files->read && guest_path[0] == '/' ?
					     files->read(files->context, guest_path, &path) :
					     NULL;
	OWNED(elf_file) file = contents ? elf_file_open_program(contents) : NULL;

	if (!is_mapped_file(file, mapping, head))
		return NULL;
	*host_path = g_steal_pointer(&path);
	return g_steal_pointer(&file);
}

/* The guest may have copied or moved a file that it was given. */
static struct elf_file *find_by_build_id(const struct file_resolver *files,
					 const struct mapping *mapping,
					 const struct debug_program *program, char **host_path)
{
	g_autoptr(GPtrArray) paths =
		files->of_size ? files->of_size(files->context, mapping->identity.size) : NULL;

	for (guint i = 0; paths && i < MIN(paths->len, MAX_CANDIDATES); i++) {
		OWNED(elf_file) file = program_file_open(paths->pdata[i]);

		if (program_file_has_build_id(file, program->build_id)) {
			*host_path = g_strdup(paths->pdata[i]);
			return g_steal_pointer(&file);
		}
	}
	return debug_file_with_code(program, host_path);
}

/* With only the headers of a file, a report can still name its code from debug data. */
static struct code *code_of(const struct elf_file *headers, const struct debug_program *program)
{
	g_autofree char *name = g_path_get_basename(program->guest_path);
	OWNED(elf_file) debug = elf_file_section(headers, ".symtab").bytes.size ?
					NULL :
					debug_file_with_symbols(program);
	struct code *code = code_new(CODE_USER, name, program_symbols_read(headers, debug));

	code->path = g_strdup(program->host_path);
	code->build_id = g_strdup(program->build_id);
	code->region.is_32bit = elf_file_is_32bit(headers);
	if (program->file)
		code->region.cfi = code->owned_cfi = cfi_table_load(program->file);
	return code;
}

struct code *code_of_user_file(const struct file_resolver *files, const struct mapping *mapping,
			       const char *guest_path, GBytes *head)
{
	g_autofree char *name = g_path_get_basename(guest_path), *host_path = NULL;
	OWNED(elf_file) in_guest = head ? elf_file_open_program(head) : NULL;
	OWNED(elf_file) file = find_by_path(files, mapping, guest_path, head, &host_path);
	struct debug_program program = { .guest_path = guest_path, .places = files->debug_places };
	g_autofree char *build_id = NULL;

	if (!file && !in_guest)
		return code_new(CODE_USER, name, symtab_new());
	program.build_id = build_id = elf_build_id_string(elf_file_build_id(file ?: in_guest));
	if (!file && bytes_of(head).size == mapping->identity.size)
		file = g_steal_pointer(&in_guest);
	else if (!file && *build_id)
		file = find_by_build_id(files, mapping, &program, &host_path);
	program.file = file;
	program.host_path = host_path;
	return code_of(file ?: in_guest, &program);
}

void code_name_jit(struct code *code, struct bytes perf_map)
{
	symtab_free(code->owned_symtab);
	g_free(code->captured);
	code->symtab = code->owned_symtab = perf_map_parse(perf_map);
	code->captured = g_new0(atomic_bool, code->symtab->functions->len + 1);
}

struct code *code_with_debug_file(const struct code *code, const char *path)
{
	OWNED(elf_file) debug = program_file_open(path);
	struct symtab *symtab = debug ? program_symbols_extend(code->symtab, debug) : NULL;
	struct code *named = symtab ? code_new(CODE_USER, code->name, symtab) : NULL;

	if (!named)
		return NULL;
	named->path = g_strdup(code->path);
	named->build_id = g_strdup(code->build_id);
	named->region.object = code->region.object;
	named->region.is_32bit = code->region.is_32bit;
	return named;
}
