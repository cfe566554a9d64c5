#include "host/probe/formats.h"
#include "host/profile/filter.h"
#include "tests/unit/unit.h"

static bool passes(const char *text)
{
	OWNED(filter) filter = filter_parse(text, NULL);
	struct values fields = { .size = 0 };

	assert_non_null(filter);
	values_add(&fields, (struct value){ "size", VALUE_UNSIGNED, 12, NULL });
	values_add(&fields, (struct value){ "huge", VALUE_UNSIGNED, UINT64_MAX, NULL });
	values_add(&fields, (struct value){ "ret", VALUE_SIGNED, (uint64_t)-2, NULL });
	values_add(&fields, (struct value){ "comm", VALUE_TEXT, 0, "kworker/0:1" });
	values_add(&fields, (struct value){ "site", VALUE_ADDRESS, 0x1010, "vfs_read+0x10" });
	return filter_passes(filter, values_bytes(&fields));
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
		format = format_parse("a:x", text, &error);
		assert_true(!format != !error);
		assert_true(i % 4 || (format && format->id == 7 && format->fields->len == 3));
		if (format)
			format_free(format);
	}
}

RUN_TESTS(T(a_filter_compares_by_the_type_of_the_field), T(any_text_is_a_filter_or_an_error),
	  T(a_damaged_format_is_parsed_or_refused))
