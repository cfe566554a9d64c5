#include "symbols/image/map.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/file.h"
#include "base/number.h"
#include "x86/regs.h"

#define MAX_FILE_SIZE (128 * MIB)
#define BLANKS " \t\r\n"

/* A title, a prompt or column heads may come first. */
#define MAX_TITLE_LINES 20

static bool parse_hex(const char *word, uint64_t *value)
{
	/* A single letter, such as "b" or "d", is a symbol's type and not a number. */
	return word && word[1] && number_parse_whole(word, 16, 0, UINT64_MAX, value);
}

bool map_parse_line(char *line, struct map_line *parsed)
{
	char *rest, *word;

	*parsed = (struct map_line){ 0 };
	if (!parse_hex(strtok_r(line, BLANKS, &rest), &parsed->address))
		return false;
	word = strtok_r(NULL, BLANKS, &rest);
	if (parse_hex(word, &parsed->size)) /* nm -S */
		word = strtok_r(NULL, BLANKS, &rest);
	if (!word || word[1] || !symbol_is_type(word[0]))
		return false;
	parsed->type = word[0];
	parsed->name = strtok_r(NULL, BLANKS, &rest);
	word = strtok_r(NULL, BLANKS, &rest);
	if (word && word[0] == '[' && g_str_has_suffix(word, "]")) {
		word[strlen(word) - 1] = '\0';
		parsed->module = word + 1;
	}
	return parsed->name;
}

/* What is no symbol, yet belongs in a map: blank rows, comments, and nm's undefined symbols. */
static bool is_ignorable(const char *line)
{
	line += strspn(line, BLANKS);
	return !*line || *line == '#' || (strchr("Uwv", *line) && line[1] == ' ');
}

/* A line that starts with an address and a type is a damaged symbol, and never a title. */
static bool starts_as_symbol(const char *line)
{
	return g_regex_match_simple(
		"^\\s*(\\d|[[:xdigit:]]{8})\\S*\\s+([[:xdigit:]]+\\s+)?[A-Za-z]\\s", line,
		G_REGEX_RAW, 0);
}

static bool parse_lines(char *text, const char *path, struct symtab *symtab, GError **error)
{
	unsigned titles = 0;
	bool ends_mid_line = *text && !strchr("\r\n", text[strlen(text) - 1]);

	for (unsigned number = 1; *text; number++) {
		char *line = file_take_line(&text);
		bool may_be_title = !symtab->symbols->len && !starts_as_symbol(line);
		struct map_line parsed;

		if (is_ignorable(line))
			continue;
		if (!map_parse_line(line, &parsed)) {
			if (may_be_title && ++titles <= MAX_TITLE_LINES)
				continue;
			if (!*text && ends_mid_line)
				return fail(error,
					    "the map '%s' is cut off in line %u\n" MAP_COPY_AGAIN,
					    path, number);
			return fail(
				error,
				"line %u of the map '%s' is not 'ADDRESS TYPE NAME'\n"
				"Use System.map, the output of nm, or a copy of /proc/kallsyms.",
				number, path);
		}
		if (!parsed.module &&
		    !symtab_add(symtab, parsed.address, 0, parsed.type, parsed.name))
			return fail(error, "the map '%s' has more than %u symbols", path,
				    SYMTAB_MAX_SYMBOLS);
	}
	return true;
}

static bool has_addresses(const struct symtab *symtab)
{
	for (guint i = 0; i < symtab->symbols->len; i++)
		if (symtab_symbol(symtab, i)->address)
			return true;
	return false;
}

struct symtab *map_parse(char *text, const char *path, GError **error)
{
	OWNED(symtab) symtab = symtab_new();

	if (strlen(text) < 1024 && strstr(text, "The real System.map is in"))
		return g_steal_pointer(&symtab);
	if (!parse_lines(text, path, symtab, error))
		return NULL;
	if (!symtab->symbols->len)
		return fail_null(error,
				 "the map '%s' has no symbols\n"
				 "Use System.map, the output of nm, or a copy of /proc/kallsyms.",
				 path);
	if (!has_addresses(symtab))
		return fail_null(error,
				 "every address in the map '%s' is zero: kptr_restrict hid them\n"
				 "Copy /proc/kallsyms as root with 'sysctl "
				 "kernel.kptr_restrict=1', or leave --map out.",
				 path);
	return g_steal_pointer(&symtab);
}

/* Linux has a symbol at each end of these sections, so a map with only the start is cut off. */
static bool check_whole(const struct symtab *map, const char *path, GError **error)
{
	static const char *const bounds[][2] = { { "_stext", "_etext" },
						 { "_sinittext", "_einittext" },
						 { "__start_rodata", "_end" } };

	for (size_t i = 0; i < G_N_ELEMENTS(bounds); i++)
		if (symtab_find(map, bounds[i][0]) && !symtab_find(map, bounds[i][1]))
			return fail(
				error,
				"the map '%s' is cut off: it has %s, but no %s\n" MAP_COPY_AGAIN,
				path, bounds[i][0], bounds[i][1]);
	return true;
}

struct symtab *map_load(const char *path, GError **error)
{
	g_autofree char *text = file_read_text(path, MAX_FILE_SIZE, error);
	OWNED(symtab) map = text ? map_parse(text, path, error) : NULL;

	return map && check_whole(map, path, error) ? g_steal_pointer(&map) : NULL;
}

bool map_remove_slide(struct symtab *map, uint64_t stext, uint64_t *slide, GError **error)
{
	uint64_t own_stext = symtab_address(map, "_stext");

	*slide = own_stext - stext;
	if (!own_stext)
		return fail(error, "it has no _stext, so it is not the map of a whole kernel");
	if (*slide % (2 * MIB))
		return fail(error, "its _stext is at %" PRIx64 ", not %" PRIx64, own_stext, stext);
	for (guint i = 0; i < map->symbols->len; i++) {
		struct symbol *symbol = &g_array_index(map->symbols, struct symbol, i);

		if (gva_is_kernel(symbol->address))
			symbol->address -= *slide;
	}
	symtab_finish(map);
	return true;
}
