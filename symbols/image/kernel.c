#include "symbols/image/kernel.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "symbols/image/elf_symbols.h"
#include "symbols/image/image.h"
#include "symbols/image/map.h"
#include "x86/prologue.h"

static void replace_symbols(struct kernel *kernel, struct symtab *symtab, const char *source)
{
	g_array_append_vals(symtab->text, kernel->symtab->text->data, kernel->symtab->text->len);
	symtab_finish(symtab);
	symtab_free(kernel->symtab);
	kernel->symtab = symtab;
	kernel->symbol_source = source;
}

static bool use_vmlinux(struct kernel *kernel, const char *path, GError **error)
{
	OWNED(elf_file) elf = elf_symbols_open_vmlinux(path, kernel->build_id, error);
	struct symtab *symtab;

	if (!elf)
		return false;
	if (!*kernel->build_id && !bytes_match(elf_file_at(elf, kernel->banner_address), 0,
					       kernel->banner, strlen(kernel->banner)))
		return fail(
			error,
			"the vmlinux '%s' belongs to another build: its banner differs\n"
			"Use the vmlinux that was made with this kernel, or leave --vmlinux out.",
			path);
	g_free(kernel->debug_path);
	kernel->debug_path = g_canonicalize_filename(path, NULL);
	symtab = elf_symbols_of_kernel(elf);
	if (symtab)
		replace_symbols(kernel, symtab, "vmlinux");
	else
		text_add(kernel->notices, "'%s' is stripped; symbols come from the image", path);
	return true;
}

/* Whether @symtab has @name at @address. @next moves along as the addresses asked for rise. */
static bool has_symbol(const struct symtab *symtab, guint *next, uint64_t address, const char *name)
{
	while (*next < symtab->symbols->len && symtab_symbol(symtab, *next)->address < address)
		++*next;
	for (guint i = *next; i < symtab->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(symtab, i);

		if (symbol->address != address || i - *next > 1000)
			break;
		if (strcmp(symtab_name(symtab, symbol), name) == 0)
			return true;
	}
	return false;
}

static bool check_against_symbols(const struct kernel *kernel, const struct symtab *map,
				  GError **error)
{
	const struct symtab *own = kernel->symtab;
	guint next = 0;

	for (guint i = 0; i < own->functions->len; i++) {
		const struct function *function = symtab_function(own, i);
		const char *name = symtab_function_name(own, function);

		/* The kernel's build leaves some generated names out of one list or the other. */
		if (has_symbol(map, &next, function->address, name) || strchr(name, '.') ||
		    name[0] == '_')
			continue;
		return fail(error, "it does not have %s at %" PRIx64, name, function->address);
	}
	return true;
}

/* Whether @map has fewer functions than the kernel's own list, and those in the right places. */
static bool is_part_of(const struct symtab *map, const struct symtab *own)
{
	guint next = 0, count = 0;

	for (guint i = 0; i < map->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(map, i);
		const char *name = symtab_name(map, symbol);

		if (!symbol_is_text(symbol))
			continue;
		count++;
		while (next + 1 < own->symbols->len &&
		       symtab_symbol(own, next)->address < symbol->address)
			next++;
		if (symtab_symbol(own, next)->address != symbol->address && !strchr(name, '.') &&
		    name[0] != '_')
			return false;
	}
	return count < own->functions->len;
}

/* Without symbols to compare, each function must start where ORC says that one does. */
static bool check_against_orc(const struct kernel *kernel, const struct symtab *map, GError **error)
{
	guint functions = 0, misplaced = 0;

	for (guint i = 0; kernel->orc && i < map->symbols->len; i++) {
		const struct symbol *symbol = symtab_symbol(map, i);
		const struct orc_rule *rule = orc_table_find(kernel->orc, symbol->address);

		if (!symbol_is_text(symbol) || !rule || rule->type != ORC_CALL ||
		    strchr(symtab_name(map, symbol), '.'))
			continue;
		functions++;
		misplaced += rule->sp_reg != ORC_REG_SP || rule->sp_offset != 8;
	}
	if (misplaced > functions / 100)
		return fail(error, "%u of its functions start inside others", misplaced);
	return true;
}

static bool check_against_sections(const struct kernel *kernel, const struct symtab *map,
				   GError **error)
{
	const struct {
		const char *name;
		uint64_t address;
	} landmarks[] = {
		{ "linux_banner", kernel->banner_address },
		{ "__start_orc_unwind_ip", kernel->orc_ips_address },
		{ "__stop_orc_unwind_ip",
		  kernel->orc_ips_address + bytes_of(kernel->orc_ips).size },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(landmarks); i++) {
		uint64_t address = symtab_address(map, landmarks[i].name);

		if (address && address != landmarks[i].address)
			return fail(error, "its %s is at %" PRIx64 ", not %" PRIx64,
				    landmarks[i].name, address, landmarks[i].address);
	}
	return check_against_orc(kernel, map, error);
}

static struct symtab *read_map(const struct kernel_sources *sources, GError **error)
{
	g_autofree char *text = g_strdup(sources->map_text);

	return text ? map_parse(text, sources->map, error) : map_load(sources->map, error);
}

struct symtab *kernel_read_symbols(const struct kernel_sources *sources, GError **error)
{
	g_autoptr(GBytes) file = sources->vmlinux ? file_map(sources->vmlinux, error) : NULL;
	OWNED(elf_file) elf = file ? elf_file_open(file, error) : NULL;

	if (!sources->vmlinux)
		return sources->map ? read_map(sources, error) : NULL;
	if (!elf)
		return NULL;
	return elf_symbols_of_kernel(elf) ?:
		       fail_null(error, "'%s' is stripped\nGive a file with symbols, or --map.",
				 sources->vmlinux);
}

static bool use_map(struct kernel *kernel, const struct kernel_sources *sources, GError **error)
{
	OWNED(symtab) map = read_map(sources, error);
	const char *path = sources->map;
	g_autoptr(GError) mismatch = NULL;
	uint64_t slide;

	if (!map)
		return false;
	if (!map->symbols->len) {
		text_add(kernel->notices,
			 "'%s' is only a placeholder for the real System.map; "
			 "symbols come from the image",
			 path);
		return true;
	}
	if (!symtab_find(map, "_stext"))
		return fail(error,
			    "the map '%s' is cut off, or is not of Linux: it has no "
			    "_stext\n" MAP_COPY_AGAIN,
			    path);
	if (map_remove_slide(map, kernel->stext, &slide, &mismatch) &&
	    !(kernel->symtab->functions->len ? check_against_symbols(kernel, map, &mismatch) :
					       check_against_sections(kernel, map, &mismatch)) &&
	    kernel->symtab->functions->len && is_part_of(map, kernel->symtab))
		return fail(error, "the map '%s' is cut off: %s\n" MAP_COPY_AGAIN, path,
			    mismatch->message);
	if (mismatch)
		return fail(error,
			    "the map '%s' belongs to another build: %s\n"
			    "Use the System.map that was made with this kernel.",
			    path, mismatch->message);
	replace_symbols(kernel, g_steal_pointer(&map), "map");
	return true;
}

static bool load_orc(struct kernel *kernel, GError **error)
{
	struct bytes entries = bytes_of(kernel->orc_entries);

	if (!entries.size)
		return true;
	if (orc_layout_detect(entries, &kernel->orc_layout, error))
		kernel->orc = orc_table_load(bytes_of(kernel->orc_ips), entries,
					     kernel->orc_ips_address, kernel->orc_layout, error);
	return kernel->orc;
}

void kernel_check_unwinder(struct kernel *kernel, struct bytes text)
{
	text.size = MIN(text.size, KERNEL_TEXT_SAMPLE_SIZE);
	kernel->no_unwinder = !bytes_of(kernel->orc_entries).size && !prologue_is_usual(text);
}

const char *kernel_unwinder_name(const struct kernel *kernel)
{
	if (kernel->orc)
		return "orc";
	return kernel->no_unwinder ? "none" : "frame-pointer";
}

struct kernel *kernel_new(void)
{
	struct kernel *kernel = g_new0(struct kernel, 1);

	kernel->notices = g_ptr_array_new_with_free_func(g_free);
	return kernel;
}

bool kernel_finish(struct kernel *kernel, const struct kernel_sources *sources, GError **error)
{
	const char *release = kernel->banner + strlen(KERNEL_BANNER_PREFIX);

	kernel->release = g_strndup(release, strcspn(release, " "));
	if (!load_orc(kernel, error)) {
		g_prefix_error(error,
			       "cannot use the kernel '%s': ", sources->image ?: kernel->release);
		return false;
	}
	if (kernel->no_unwinder)
		text_add(kernel->notices,
			 "this kernel has neither ORC tables nor frame pointers, so each of "
			 "its stacks is one function\nBuild it with CONFIG_UNWINDER_ORC=y, "
			 "in place of CONFIG_UNWINDER_GUESS.");
	return (!sources->vmlinux || use_vmlinux(kernel, sources->vmlinux, error)) &&
	       (!sources->map || use_map(kernel, sources, error));
}

/* Some distributions let only root read their kernels. */
static GBytes *map_image(const char *path, GError **error)
{
	g_autofree char *quoted = g_shell_quote(path);

	if (eaccess(path, R_OK) == 0 || errno != EACCES)
		return file_map(path, error);
	return fail_null(
		error,
		"cannot open '%s': %s\nMake a readable copy, with: sudo cat %s >vmlinuz.copy\n"
		"Or download the kernel's package, which needs no root, and name that.",
		path, g_strerror(EACCES), quoted);
}

struct kernel *kernel_load(const struct kernel_sources *sources, GError **error)
{
	OWNED(kernel) kernel = kernel_new();

	kernel->path = g_canonicalize_filename(sources->image, NULL);
	kernel->file = map_image(sources->image, error);
	if (!kernel->file)
		return NULL;
	if (!image_extract(kernel, sources->unpacked, error)) {
		g_prefix_error(error, "cannot use '%s' as the kernel: ", sources->image);
		return NULL;
	}
	if (elf_file_has_magic(bytes_of(kernel->file)))
		kernel->debug_path = g_strdup(kernel->path);
	if (!kernel_finish(kernel, sources, error))
		return NULL;
	if (!kernel->symtab->functions->len && !sources->agent)
		return fail_null(error,
				 "'%s' has no symbols: no kallsyms table was found in it\n"
				 "Give --vmlinux or --map, or build it with CONFIG_KALLSYMS.",
				 sources->image);
	return g_steal_pointer(&kernel);
}

void kernel_free(struct kernel *kernel)
{
	if (!kernel)
		return;
	g_free(kernel->path);
	g_bytes_unref(kernel->file);
	g_free(kernel->release);
	g_free(kernel->build_id);
	g_free(kernel->banner);
	symtab_free(kernel->symtab);
	g_bytes_unref(kernel->orc_ips);
	g_bytes_unref(kernel->orc_entries);
	orc_table_free(kernel->orc);
	g_bytes_unref(kernel->btf);
	g_free(kernel->debug_path);
	g_ptr_array_unref(kernel->notices);
	g_free(kernel);
}
