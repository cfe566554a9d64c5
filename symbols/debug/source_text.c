#include "symbols/debug/source_text.h"

#include <dwarf.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/encode.h"
#include "base/file.h"
#include "symbols/debug/unit_files.h"

#define MAX_FILE_SIZE (16 * MIB)
#define MAX_ARCHIVE_SIZE (512 * MIB)
#define MAX_ARCHIVED_FILES 100000
#define MAX_LISTED_FILES (16 * MIB)  /* by all units together */
#define MAX_SUMS 16		     /* that differ, for one file */
#define MAX_LINKER_LAG_NS 1000000000 /* from its last write to its chmod() or rename() */

struct text {
	char **lines; /* NULL if there is no such file */
	guint count;
	uint8_t md5[UNIT_FILE_MD5_SIZE];
	int64_t modified_ns;
	int64_t changed_ns; /* this one also moves when an older file is put in its place */
	bool reported;
};

/* An archive has, for each file, its name, a blob of its text, and the XXH3-64 of that. */
struct source_texts {
	const struct units *units;
	enum source_origin origin;
	char *folder; /* of the debug file */
	int64_t linked_ns;
	bool is_unpacked; /* the debug file was put in its place long after it was linked */
	GBytes *archive;
	GHashTable *archived; /* a file's name to the position of its blob */
	GHashTable *read;     /* a path, or "archive:" and a name, to struct text */
	GHashTable *chosen;   /* a unit's offset and a file to one of those, or to NULL */
};

static int64_t nanoseconds(struct timespec time)
{
	return CLAMP(time.tv_sec, 0, INT64_MAX / 2000000000) * 1000000000 + time.tv_nsec;
}

static void free_text(void *pointer)
{
	struct text *text = pointer;

	g_strfreev(text->lines);
	g_free(text);
}

struct source_texts *source_texts_new(const struct units *units, const char *debug_path,
				      enum source_origin origin, const char *archive_path)
{
	struct source_texts *texts = g_new(struct source_texts, 1);
	struct stat status = { 0 };

	stat(debug_path, &status);
	*texts = (struct source_texts){
		.units = units,
		.origin = origin,
		.folder = g_canonicalize_filename(debug_path, NULL),
		.linked_ns = nanoseconds(status.st_mtim),
		.is_unpacked = nanoseconds(status.st_ctim) - nanoseconds(status.st_mtim) >
			       MAX_LINKER_LAG_NS,
		.archive = archive_path ? file_map(archive_path, NULL) : NULL,
		.archived = g_hash_table_new(g_str_hash, g_str_equal),
		.read = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_text),
		.chosen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
	};
	strrchr(texts->folder, '/')[1] = '\0';
	for (struct cursor cursor = { .bytes = bytes_of(texts->archive) }; cursor_left(&cursor);) {
		const char *name = cursor_string(&cursor);

		g_hash_table_insert(texts->archived, (char *)name,
				    GSIZE_TO_POINTER(cursor.position));
		decode_blob(&cursor);
		cursor_uint(&cursor, sizeof(XXH64_hash_t));
	}
	return texts;
}

void source_texts_free(struct source_texts *texts)
{
	g_hash_table_unref(texts->chosen);
	g_hash_table_unref(texts->read);
	g_hash_table_unref(texts->archived);
	g_bytes_unref(texts->archive);
	g_free(texts->folder);
	g_free(texts);
}

/* A unit's own directory may be relative, and is then taken to be below @root. */
static char *full_path(Dwarf_Die *unit, const char *file, const char *root)
{
	g_autofree char *base =
		g_canonicalize_filename(unit_string(unit, DW_AT_comp_dir) ?: ".", root);

	return g_canonicalize_filename(file, base);
}

/* The longest end of @path that is a file below @tree. */
static char *find_below(const char *tree, const char *path)
{
	for (const char *rest = path; rest && *rest; rest = strchr(rest + 1, '/')) {
		g_autofree char *moved = g_build_filename(tree, rest, NULL);

		if (g_file_test(moved, G_FILE_TEST_IS_REGULAR))
			return g_steal_pointer(&moved);
	}
	return NULL;
}

/* A unit may be linked long after it was compiled, and its files may be edited meanwhile. */
static int64_t compiled_ns(const struct source_texts *texts, Dwarf_Die *unit)
{
	const char *source = unit_split_name(unit) ?: unit_string(unit, DW_AT_name);
	const char *suffix = source ? strrchr(source, '.') : NULL;
	g_autofree char *name = NULL, *tree = NULL, *object = NULL;
	struct stat status;

	if (!suffix || strchr(suffix, '/') || suffix - source >= PATH_MAX)
		return texts->linked_ns;
	name = g_strdup_printf("%.*s.o", (int)(suffix - source), source);
	tree = full_path(unit, ".", texts->folder);
	object = g_canonicalize_filename(name, tree);
	/* After 'make O=' or 'cc -c src/a.c' the object file is not beside its source. */
	if (!g_file_test(object, G_FILE_TEST_EXISTS)) {
		g_free(object);
		object = find_below(tree, name);
	}
	if (!object || stat(object, &status) < 0)
		return texts->linked_ns;
	return MIN(nanoseconds(status.st_mtim), texts->linked_ns);
}

/*
 * DWARF may name any path. A file of /proc, which may block or hold secrets, has no size, and one
 * of /sys has a wrong one. The times are taken last, so that they cover a change during the read.
 */
static GBytes *read_file(const char *path, struct text *times)
{
	g_autoptr(GBytes) contents = NULL;
	struct stat status;

	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size <= 0 ||
	    (uint64_t)status.st_size > MAX_FILE_SIZE)
		return NULL;
	contents = file_read(path, (size_t)status.st_size, NULL);
	if (bytes_of(contents).size != (size_t)status.st_size || stat(path, &status) < 0)
		return NULL;
	times->modified_ns = nanoseconds(status.st_mtim);
	times->changed_ns = MAX(nanoseconds(status.st_ctim), times->modified_ns);
	return g_steal_pointer(&contents);
}

static void compute_md5(struct bytes contents, uint8_t md5[UNIT_FILE_MD5_SIZE])
{
	g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
	gsize size = UNIT_FILE_MD5_SIZE;

	g_checksum_update(sum, contents.data, (gssize)contents.size);
	g_checksum_get_digest(sum, md5, &size);
}

static void fill_text(struct text *text, struct bytes contents)
{
	g_autofree char *string = g_strndup((const char *)contents.data, contents.size);

	compute_md5(contents, text->md5);
	text->lines = g_strsplit(string, "\n", -1);
	text->count = g_strv_length(text->lines);
}

/* Returns whether @text is new, and so has to be filled. */
static bool add_text(struct source_texts *texts, const char *key, struct text **text)
{
	*text = g_hash_table_lookup(texts->read, key);
	if (*text)
		return false;
	*text = g_new0(struct text, 1);
	return g_hash_table_insert(texts->read, g_strdup(key), *text);
}

static struct text *text_on_disk(struct source_texts *texts, const char *path)
{
	g_autoptr(GBytes) contents = NULL;
	struct text *text;

	if (add_text(texts, path ?: "", &text) && path && (contents = read_file(path, text)))
		fill_text(text, bytes_of(contents));
	return text;
}

static struct text *text_in_archive(struct source_texts *texts, const char *name)
{
	g_autofree char *key = g_strconcat("archive:", name, NULL);
	size_t position = GPOINTER_TO_SIZE(g_hash_table_lookup(texts->archived, name));
	struct cursor cursor = { .bytes = bytes_of(texts->archive) };
	struct bytes contents;
	struct text *text;

	if (!add_text(texts, key, &text) || !position || !cursor_bytes(&cursor, position).data)
		return text;
	contents = decode_blob(&cursor);
	if (contents.size &&
	    cursor_uint(&cursor, sizeof(XXH64_hash_t)) == XXH3_64bits(contents.data, contents.size))
		fill_text(text, contents);
	return text;
}

static const uint8_t *find_md5(const struct source_texts *texts, Dwarf_Die *unit, const char *name)
{
	g_autoptr(GArray) files = unit_files(texts->units, unit);

	for (guint i = 0; i < files->len; i++) {
		const struct unit_file *file = &g_array_index(files, struct unit_file, i);
		g_autofree char *listed = file->md5 ? unit_file_path(file) : NULL;
		g_autofree char *full = listed ? full_path(unit, listed, "/") : NULL;

		if (g_strcmp0(full, name) == 0)
			return file->md5;
	}
	return NULL;
}

static bool is_compiled(const struct text *text, const uint8_t *md5, bool is_in_time)
{
	return text->lines && (md5 ? memcmp(text->md5, md5, sizeof(text->md5)) == 0 : is_in_time);
}

/* Unpacking or moving a tree gives its files a new ctime, so for such a tree the mtime counts. */
static bool is_older(const struct text *text, int64_t limit_ns, bool is_unpacked)
{
	return is_unpacked ? text->modified_ns <= limit_ns : text->changed_ns < limit_ns;
}

static struct text *choose(struct source_texts *texts, Dwarf_Die *unit, const char *file,
			   const char *tree, struct source_change *change)
{
	g_autofree char *name = full_path(unit, file, "/");
	g_autofree char *path = full_path(unit, file, texts->folder);
	g_autofree char *moved_path = tree ? find_below(tree, name) : NULL;
	const uint8_t *md5 = find_md5(texts, unit, name);
	struct text *text = text_in_archive(texts, name), *moved;
	int64_t limit_ns = compiled_ns(texts, unit);

	if (is_compiled(text, md5, true))
		return text;
	text = text_on_disk(texts, path);
	if (is_compiled(text, md5,
			texts->origin != ORIGIN_CACHE &&
				is_older(text, limit_ns, texts->is_unpacked)))
		return text;
	moved = text_on_disk(texts, moved_path);
	if (is_compiled(moved, md5, is_older(moved, limit_ns, true)))
		return moved;
	text = moved->lines ? moved : text;
	if (text->lines && !text->reported)
		*change =
			(struct source_change){ g_strdup(text == moved ? moved_path : path), md5 };
	text->reported = true;
	return NULL;
}

const char *source_texts_line(struct source_texts *texts, Dwarf_Die *unit, const char *file,
			      int number, const char *tree, struct source_change *change)
{
	g_autofree char *key =
		g_strdup_printf("%" G_GUINT64_FORMAT " %s", dwarf_dieoffset(unit), file);
	const struct text *text;

	if (!g_hash_table_contains(texts->chosen, key))
		g_hash_table_insert(texts->chosen, g_strdup(key),
				    choose(texts, unit, file, tree, change));
	text = g_hash_table_lookup(texts->chosen, key);
	return text && number > 0 && (guint)number <= text->count ? text->lines[number - 1] : NULL;
}

struct wanted {
	int64_t limit_ns; /* when the first unit without a sum of it was compiled */
	unsigned sum_count;
	const uint8_t *sums[MAX_SUMS]; /* that the other units give */
	char path[];
};

struct survey {
	GHashTable *by_name;
	GHashTable *by_spelling; /* a kernel lists each header thousands of times */
	GString *spelling;
	size_t listed;
};

static struct wanted *add_wanted(const struct source_texts *texts, struct survey *survey,
				 Dwarf_Die *unit, const struct unit_file *file)
{
	g_autofree char *listed = unit_file_path(file);
	g_autofree char *name = full_path(unit, listed, "/");
	struct wanted *wanted = g_hash_table_lookup(survey->by_name, name);

	if (!wanted) {
		g_autofree char *path = full_path(unit, listed, texts->folder);

		wanted = g_malloc0(sizeof(*wanted) + strlen(path) + 1);
		wanted->limit_ns = INT64_MAX;
		memcpy(wanted->path, path, strlen(path) + 1);
		g_hash_table_insert(survey->by_name, g_steal_pointer(&name), wanted);
	}
	g_hash_table_insert(survey->by_spelling, g_strdup(survey->spelling->str), wanted);
	return wanted;
}

static bool has_sum(const struct wanted *wanted, const uint8_t *md5)
{
	for (unsigned i = 0; i < wanted->sum_count; i++)
		if (memcmp(wanted->sums[i], md5, UNIT_FILE_MD5_SIZE) == 0)
			return true;
	return false;
}

/* Returns false past a limit. */
static bool survey_unit(const struct source_texts *texts, struct survey *survey, Dwarf_Die *unit)
{
	g_autoptr(GArray) files = unit_files(texts->units, unit);
	const char *directory = unit_string(unit, DW_AT_comp_dir) ?: "";
	int64_t limit_ns = compiled_ns(texts, unit);

	for (guint i = 0; i < files->len; i++) {
		const struct unit_file *file = &g_array_index(files, struct unit_file, i);
		const char *parts[] = { directory, file->directory, file->name };
		struct wanted *wanted;

		g_string_truncate(survey->spelling, 0);
		for (size_t j = 0; j < G_N_ELEMENTS(parts); j++) {
			g_string_append_len(survey->spelling, parts[j],
					    (gssize)strnlen(parts[j], PATH_MAX));
			g_string_append_c(survey->spelling, '\n');
		}
		if (survey->spelling->len >= PATH_MAX || ++survey->listed > MAX_LISTED_FILES ||
		    g_hash_table_size(survey->by_spelling) == MAX_ARCHIVED_FILES)
			return false;
		wanted = g_hash_table_lookup(survey->by_spelling, survey->spelling->str) ?:
				 add_wanted(texts, survey, unit, file);
		if (!file->md5)
			wanted->limit_ns = MIN(wanted->limit_ns, limit_ns);
		else if (wanted->sum_count < MAX_SUMS && !has_sum(wanted, file->md5))
			wanted->sums[wanted->sum_count++] = file->md5;
	}
	return true;
}

static bool matches_sums(const struct wanted *wanted, struct bytes contents)
{
	uint8_t md5[UNIT_FILE_MD5_SIZE];

	if (!wanted->sum_count)
		return true;
	compute_md5(contents, md5);
	return has_sum(wanted, md5);
}

static bool write_archive(const struct source_texts *texts, GHashTable *by_name, int fd,
			  const struct cancel *cancel)
{
	g_autoptr(GByteArray) entry = g_byte_array_new();
	GHashTableIter iterator;
	void *name, *value;
	size_t size = 0;

	g_hash_table_iter_init(&iterator, by_name);
	while (size < MAX_ARCHIVE_SIZE && g_hash_table_iter_next(&iterator, &name, &value)) {
		const struct wanted *wanted = value;
		struct text times = { 0 };
		g_autoptr(GBytes) file = read_file(wanted->path, &times);
		struct bytes contents = bytes_of(file);

		size += contents.size;
		if (cancel_is_asked(cancel))
			return false;
		if (!file || !is_older(&times, wanted->limit_ns, texts->is_unpacked) ||
		    !matches_sums(wanted, contents))
			continue;
		g_byte_array_set_size(entry, 0);
		encode_string(entry, name);
		encode_blob(entry, contents);
		encode_uint(entry, XXH3_64bits(contents.data, contents.size), sizeof(XXH64_hash_t));
		if (!fd_write_all(fd, entry->data, entry->len))
			return false;
	}
	return true;
}

bool source_texts_archive(struct source_texts *texts, int fd, const struct cancel *cancel)
{
	g_autoptr(GHashTable) by_name =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_autoptr(GHashTable) by_spelling =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GString) spelling = g_string_new(NULL);
	struct survey survey = { by_name, by_spelling, spelling, 0 };

	/* Many units include a header, so all are surveyed before any file is judged unchanged. */
	for (Dwarf_Die unit = { 0 }; units_next(texts->units, &unit);) {
		if (cancel_is_asked(cancel))
			return false;
		if (!survey_unit(texts, &survey, &unit))
			return true;
	}
	return write_archive(texts, by_name, fd, cancel);
}
