#include "host/probe/formats.h"
#include "host/profile/filter.h"
#include "symbols/linux/signature.h"
#include "tests/unit/unit.h"

/* Sets @error if the comparison cannot work. */
static bool try_filter(const char *text, GError **error)
{
	const struct value values[] = {
		{ "size", VALUE_UNSIGNED, 12, NULL },
		{ "huge", VALUE_UNSIGNED, UINT64_MAX, NULL },
		{ "uid", VALUE_UNSIGNED, UINT32_MAX, NULL },
		{ "ret", VALUE_SIGNED, (uint64_t)-2, NULL },
		{ "comm", VALUE_TEXT, 0, "kworker/0:1" },
		{ "site", VALUE_ADDRESS, 0x1010, "vfs_read+0x10" },
		{ "copy", VALUE_ADDRESS, 0x2010, "fdput.isra.0+0x10" },
		{ "path", VALUE_STRING, 0x7000, "/etc/foo" },
		{ "unread", VALUE_ADDRESS, 0x8000, NULL },
		{ "null", VALUE_ADDRESS, 0, NULL },
		{ "clear", VALUE_UNTYPED, (uint64_t)-10, NULL },
		{ "unclear", VALUE_UNTYPED, (uint32_t)-10, NULL },
	};
	g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
	OWNED(filter) filter = filter_parse(text, NULL);
	struct values fields = { .size = 0 };
	bool passed;

	assert_non_null(filter);
	for (size_t i = 0; i < G_N_ELEMENTS(values); i++) {
		values_add(&fields, values[i]);
		g_hash_table_add(names, (char *)values[i].name);
	}
	passed = filter_passes(filter, values_bytes(&fields));
	filter_check(filter, names, error);
	return passed;
}

static bool passes(const char *text)
{
	return try_filter(text, NULL);
}

TEST(a_comparison_is_right_or_an_error)
{
	static const char *const true_ones[] = {
		"uid == -1",
		"huge == -1",
		"path ~ *foo",
		"path.ustring == /etc/foo",
		"path != 0",
		"null != foo",
		"copy == fdput",
		"site.function == vfs_read",
		"clear < 0",
		"clear == -10",
		"unclear != 0",
		"unclear & 0x80000000",
		"unclear == 0xfffffff6",
	};
	static const char *const errors[] = {
		"size < 0",    "size >= 0",	 "size > -1",	"size ~ 1*",
		"size == big", "comm < 1",	 "comm & 1",	"unread ~ *a",
		"unclear < 0", "unclear == -10", "unclear > 0",
	};

	for (size_t i = 0; i < G_N_ELEMENTS(true_ones); i++) {
		GError *error = NULL;

		assert_true(try_filter(true_ones[i], &error));
		assert_null(error);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(errors); i++) {
		g_autoptr(GError) error = NULL;

		try_filter(errors[i], &error);
		assert_non_null(error);
		assert_non_null(strstr(error->message, "cannot tell whether"));
	}
}

TEST(long_texts_leave_room_for_the_fields_after_them)
{
	g_autofree char *text = g_strnfill(VALUE_MAX_TEXT - 1, 'x');
	struct values fields = { .size = 0 };
	struct value value;

	for (unsigned i = 0; i < 8; i++)
		values_add(&fields, (struct value){ "text", VALUE_TEXT, 0, text });
	values_add(&fields, (struct value){ "last", VALUE_SIGNED, 7, NULL });
	assert_true(value_find(values_bytes(&fields), "text", &value));
	assert_string_equal(value.text, text);
	assert_true(value_find(values_bytes(&fields), "last", &value));
}

/* By section 3.2.3 of the System V ABI for x86-64. */
TEST(a_large_result_and_a_packed_struct_move_the_arguments)
{
	const struct prototype prototype = {
		.count = 4,
		.result = { .kind = PARAMETER_STRUCT, .size = 24 },
		.parameters = {
			{ .name = "packed", .kind = PARAMETER_STRUCT, .size = 5, .is_unaligned = true },
			{ .name = "empty", .kind = PARAMETER_STRUCT },
			{ .name = "wide", .kind = PARAMETER_UNSIGNED, .size = 16 },
			{ .name = "last", .kind = PARAMETER_SIGNED, .size = 4 },
		},
	};
	g_autofree struct signature *signature = signature_new(&prototype);

	assert_int_equal(signature->count, 2);
	assert_int_equal(signature->arguments[0].slot, 6);
	assert_string_equal(signature->arguments[1].name, "last");
	assert_int_equal(signature->arguments[1].slot, 3);
}

TEST(a_filter_compares_by_the_type_of_the_field)
{
	static const char *const true_ones[] = {
		"size==12",
		"size <= 0xc",
		"size >= 12",
		"size & 4",
		"huge > 1",
		"ret < 0",
		"ret > -3",
		"comm ~ \"kworker/[0-3]*\"",
		"comm == 'kworker/0:1'",
		"comm != 0",
		"site == vfs_read",
		"site == 0x1010",
		"size == 12 || ret == 0 && huge == 0",
		"!(size == 1) && !!ret != 0",
		"absent == 1",
	};
	static const char *const false_ones[] = {
		"size != 12",
		"size < 12",
		"size > 12",
		"size & 3",
		"huge < 1",
		"ret >= 0",
		"comm == kworker",
		"comm < 1",
		"site == vfs_rea",
		"(size == 12 || ret == 0) && huge == 0",
		"size == 12 && absent != 1",
	};

	for (size_t i = 0; i < G_N_ELEMENTS(true_ones); i++)
		assert_true(passes(true_ones[i]));
	for (size_t i = 0; i < G_N_ELEMENTS(false_ones); i++)
		assert_false(passes(false_ones[i]));
}

TEST(any_text_is_a_filter_or_an_error)
{
	static const char *const words[] = { "a",  "1", "==", "<", "~",	 "&", "&&",
					     "||", "!", "(",  ")", "\"", " ", "a==1" };
	SEEDED(random);

	for (unsigned i = 0; i < 20000; i++) {
		g_autoptr(GString) text = g_string_new(NULL);
		g_autoptr(GError) error = NULL;
		OWNED(filter) filter = NULL;

		for (unsigned left = below(random, 8); left; left--)
			g_string_append(text, words[below(random, G_N_ELEMENTS(words))]);
		filter = filter_parse(text->str, &error);
		assert_true(!filter != !error);
	}
}

/* libtraceevent leaks a token of a format that it refuses, and that refusal ends a run. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:libtraceevent.so";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#define FORMAT                                                                   \
	"name: x\nID: 7\nformat:\n"                                              \
	"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n" \
	"\tfield:char comm[16];\toffset:8;\tsize:16;\tsigned:0;\n"               \
	"\tfield:__data_loc char[] path;\toffset:24;\tsize:4;\tsigned:0;\n"      \
	"\tfield:const void * ptr;\toffset:32;\tsize:8;\tsigned:0;\n\n"

TEST(a_damaged_format_is_parsed_or_refused)
{
	SEEDED(random);

	for (unsigned i = 0; i < 5000; i++) {
		g_autoptr(GError) error = NULL;
		char text[] = FORMAT;
		struct format *format;

		for (unsigned left = i % 4; left; left--)
			text[below(random, sizeof(text) - 1)] = FORMAT[below(random, sizeof(text))];
		format = format_parse("a:x", text, NULL, &error);
		assert_true(!format != !error);
		assert_true(i % 4 || (format && format->id == 7 && format->count == 3));
		if (format)
			format_free(format);
	}
}

RUN_TESTS(T(a_comparison_is_right_or_an_error), T(long_texts_leave_room_for_the_fields_after_them),
	  T(a_large_result_and_a_packed_struct_move_the_arguments),
	  T(a_filter_compares_by_the_type_of_the_field), T(any_text_is_a_filter_or_an_error),
	  T(a_damaged_format_is_parsed_or_refused))
