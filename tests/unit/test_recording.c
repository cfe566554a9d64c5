/* From samples through a file to each view. */
#include <utime.h>

#include "base/cache.h"
#include "base/file.h"
#include "host/export/export.h"
#include "host/report/report.h"
#include "host/sample/encoder.h"
#include "host/sample/output.h"
#include "tests/unit/unit.h"

#define ODD_NAME "a;b c\033[2J\xff"

static const char *const names[] = { "root", "heavy", "light", ODD_NAME, "heavy" };

struct file {
	int fd;
	char path[32];
	struct encoder *encoder;
};

static struct file open_file(struct bytes contents)
{
	struct file file = { .fd = file_in_memory("test", contents, NULL) };

	g_snprintf(file.path, sizeof(file.path), "/proc/self/fd/%d", file.fd);
	return file;
}

static struct file start_file(const char *event)
{
	struct file file =
		open_file((struct bytes){ (const uint8_t *)FORMAT_MAGIC "\1\0\0\0", 12 });
	g_autoptr(json_object) info = json_object_new_object();
	struct symtab *symtab = symtab_new();
	OWNED(code) code = NULL;

	symtab_add_text(symtab, 0, 0x1000);
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		symtab_add(symtab, 0x100 * i, 0, 't', names[i]);
	symtab_finish(symtab);
	code = code_new(CODE_KERNEL, "vmlinux", symtab);
	code->region.object = 1;
	json_set_string(json_append_object(json_add_array(info, "events")), "used", event);
	file.encoder = encoder_new(file.fd);
	encoder_write_info(file.encoder, info);
	encoder_write_object(file.encoder, code);
	return file;
}

/* @path is the digits of the functions, outermost first. */
static void add_sample(const struct file *file, const char *path, uint64_t period)
{
	const struct sample_row sample = { .period = period, .stop = UNWIND_END_OF_STACK };
	struct frame frames[8];
	size_t depth = strlen(path);

	for (size_t i = 0; i < depth; i++)
		frames[depth - 1 - i] =
			(struct frame){ 0x100 * (uint64_t)(path[i] - '0') + 8, 1, 0 };
	encoder_add_sample(file->encoder, &sample, NULL, frames, depth);
}

static void end_file(struct file *file)
{
	encoder_flush(file->encoder);
	encoder_write_end(file->encoder);
	encoder_free(file->encoder);
}

static struct profile *read_profile(const char *path, GError **error)
{
	OWNED(recording) recording = recording_open(path, error);
	OWNED(profile) profile = profile_new();

	if (!recording || !profile_add(profile, recording, &(struct profile_options){ 0 }, error))
		return NULL;
	profile_finish(profile);
	return g_steal_pointer(&profile);
}

/* Every view, one after the other. */
static char *all_views(struct file *file)
{
	const struct report_options options = { .flat = true, .tree = true, .callers = "heavy" };
	OWNED(profile) profile = NULL;
	GString *out = g_string_new(NULL);

	end_file(file);
	profile = read_profile(file->path, NULL);
	report_text(out, profile, &options);
	report_json(out, profile, &options);
	assert_true(export_folded(&(struct export_job){ .profile = profile, .out = out }, NULL));
	close(file->fd);
	return g_string_free(out, false);
}

TEST(shares_are_of_periods_not_of_samples_in_every_view)
{
	struct file file = start_file("cycles");
	g_autofree char *views = NULL;

	add_sample(&file, "01", 900);
	for (unsigned i = 0; i < 9; i++)
		add_sample(&file, "02", 100);
	views = all_views(&file);
	assert_contains(views,
			"  50.0%   50.0%         -  heavy\n  50.0%   50.0%         -  light\n");
	assert_contains(views, "  50.0%   50.0%    ├ heavy\n  50.0%   50.0%    └ light\n");
	assert_contains(views, "  50.0%  └ heavy\n  50.0%    root\n");
	assert_contains(views,
			"\"heavy\", \"module\": \"vmlinux\", \"self\": 1, \"self_weight\": 900");
	assert_contains(views,
			"\"light\", \"module\": \"vmlinux\", \"self\": 9, \"self_weight\": 900");
	assert_contains(views, "root;heavy 900\nroot;light 900\n");
}

TEST(recursion_counts_once_and_namesakes_stay_apart)
{
	struct file file = start_file("cycles");
	g_autofree char *views = NULL;

	add_sample(&file, "01211", 3);
	add_sample(&file, "04", 1);
	views = all_views(&file);
	assert_contains(views,
			"  75.0%   75.0%         -  heavy\n  25.0%   25.0%         -  heavy\n");
}

TEST(a_name_from_the_guest_stays_text)
{
	struct file file = start_file("cycles");
	g_autofree char *views = NULL;

	add_sample(&file, "13", 5);
	views = all_views(&file);
	assert_null(strchr(views, '\033'));
	assert_true(g_utf8_validate(views, -1, NULL));
	assert_contains(views, "heavy;a\\x3bb\\x20c\\x1b[2J\\xff 5\n");
}

/* Five chunks of ten samples, of weight 7. */
static GBytes *make_long_file(void)
{
	struct file file = start_file("cycles");
	GBytes *contents;

	for (unsigned i = 1; i <= 50; i++) {
		add_sample(&file, i % 2 ? "01" : "0212", 7);
		if (i % 10 == 0)
			encoder_flush(file.encoder);
	}
	end_file(&file);
	contents = file_read(file.path, MIB, NULL);
	close(file.fd);
	return contents;
}

static void assert_whole_chunks_and_a_warning(struct bytes contents, uint64_t *most)
{
	struct file file = open_file(contents);
	OWNED(profile) profile = read_profile(file.path, NULL);

	close(file.fd);
	if (!profile)
		return;
	assert_int_equal(profile->warnings->len, 1);
	assert_int_equal(profile->all.samples % 10, 0);
	assert_int_equal(profile->all.weight, 7 * profile->all.samples);
	*most = MAX(*most, profile->all.samples);
}

TEST(a_file_cut_at_any_byte_or_with_any_bit_flipped_gives_what_is_whole)
{
	g_autoptr(GBytes) contents = make_long_file();
	struct bytes whole = bytes_of(contents);
	g_autofree uint8_t *copy = g_memdup2(whole.data, whole.size);
	uint64_t most_cut = 0, most_flipped = 0;

	for (size_t i = 0; i < whole.size; i++) {
		assert_whole_chunks_and_a_warning(bytes_slice(whole, 0, i), &most_cut);
		copy[i] ^= (uint8_t)(1U << i % 8);
		assert_whole_chunks_and_a_warning((struct bytes){ copy, whole.size },
						  &most_flipped);
		copy[i] = whole.data[i];
	}
	assert_int_equal(most_cut, 50);
	assert_int_equal(most_flipped, 50);
}

TEST(well_checksummed_nonsense_is_refused_or_read_within_bounds)
{
	unsigned refused = 0;
	SEEDED(random);

	for (unsigned round = 0; round < 3000; round++) {
		struct file file = start_file("cycles");
		OWNED(profile) profile = NULL;
		uint8_t noise[40];

		add_sample(&file, "012", 1);
		encoder_flush(file.encoder);
		for (size_t i = 0; i < sizeof(noise); i++)
			noise[i] = (uint8_t)below(random, round % 3 ? 3 : 256);
		output_write_chunk(file.fd, CHUNK_INFO + round % (CHUNK_END - 1),
				   (struct bytes){ noise, below(random, sizeof(noise)) });
		end_file(&file);
		profile = read_profile(file.path, NULL);
		refused += !profile;
		close(file.fd);
	}
	assert_in_range(refused, 1, 2999);
}

TEST(a_newer_version_and_an_unknown_required_chunk_are_refused_by_name)
{
	struct file newer =
		open_file((struct bytes){ (const uint8_t *)FORMAT_MAGIC "\x63\0\0\0", 12 });
	struct file file = start_file("cycles");
	g_autoptr(GError) version = NULL;
	g_autoptr(GError) chunk = NULL;

	assert_null(read_profile(newer.path, &version));
	assert_contains(version->message, "format version 99");
	output_write_chunk(file.fd, 77, (struct bytes){ 0 });
	end_file(&file);
	assert_null(read_profile(file.path, &chunk));
	assert_contains(chunk->message, "chunk of type 77");
}

TEST(recordings_add_up_unless_their_events_differ)
{
	const char *const events[] = { "cycles", "cycles", "timer" };
	OWNED(profile) profile = profile_new();

	for (size_t i = 0; i < G_N_ELEMENTS(events); i++) {
		struct file file = start_file(events[i]);
		OWNED(recording) recording = NULL;

		add_sample(&file, "01", 4);
		end_file(&file);
		recording = recording_open(file.path, NULL);
		assert_int_equal(
			profile_add(profile, recording, &(struct profile_options){ 0 }, NULL),
			i < 2);
	}
	profile_finish(profile);
	assert_int_equal(((struct profile_function *)profile->functions->pdata[0])->self.weight, 8);
}

TEST(copies_of_debug_data_are_dropped_from_the_oldest_until_the_rest_fit)
{
	g_autofree char *cache = g_dir_make_tmp(NULL, NULL);
	g_autofree uint32_t *noise = g_malloc(MIB);
	char folders[4][PATH_MAX];

	for (size_t i = 0; i < MIB / sizeof(*noise); i++)
		noise[i] = g_random_int();
	for (unsigned i = 0; i < G_N_ELEMENTS(folders); i++) {
		g_autofree char *file = g_strdup_printf("%s/%u/debug", cache, i);

		g_snprintf(folders[i], PATH_MAX, "%s/%u", cache, i);
		assert_int_equal(g_mkdir_with_parents(folders[i], 0700), 0);
		assert_true(g_file_set_contents_full(file, (char *)noise, MIB,
						     G_FILE_SET_CONTENTS_DURABLE, 0600, NULL));
		assert_int_equal(utime(folders[i], &(struct utimbuf){ i, i }), 0);
	}
	cache_trim(folders[0], G_N_ELEMENTS(folders), 5 * MIB / 2);
	for (unsigned i = 0; i < G_N_ELEMENTS(folders); i++)
		assert_int_equal(g_file_test(folders[i], G_FILE_TEST_IS_DIR), i == 0 || i == 3);
	file_remove_tree(cache);
}

RUN_TESTS(T(copies_of_debug_data_are_dropped_from_the_oldest_until_the_rest_fit),
	  T(shares_are_of_periods_not_of_samples_in_every_view),
	  T(recursion_counts_once_and_namesakes_stay_apart), T(a_name_from_the_guest_stays_text),
	  T(a_file_cut_at_any_byte_or_with_any_bit_flipped_gives_what_is_whole),
	  T(well_checksummed_nonsense_is_refused_or_read_within_bounds),
	  T(a_newer_version_and_an_unknown_required_chunk_are_refused_by_name),
	  T(recordings_add_up_unless_their_events_differ))
