/* The cache lines that moved between cores, as text and as JSON. */
#include "base/text.h"
#include "host/report/report.h"

/* Marks a member in the drawing of its line. */
static char letter_of(guint index)
{
	static const char letters[] = G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "#@";

	return letters[index % (sizeof(letters) - 1)];
}

static void append_drawing(GString *out, const struct shared_line *line)
{
	char bytes[SHARED_LINE_SIZE];

	memset(bytes, '.', sizeof(bytes));
	for (guint i = 0; i < line->members->len; i++) {
		const struct line_member *member = line->members->pdata[i];

		memset(bytes + member->byte, letter_of(i), member->size);
	}
	for (size_t word = 0; word < sizeof(bytes); word += sizeof(uint64_t))
		g_string_append_printf(out, "%s%.8s", word ? " " : "    ", bytes + word);
	g_string_append_c(out, '\n');
}

static void append_member(GString *out, const struct line_member *member, char letter,
			  uint64_t all_cycles)
{
	g_autofree char *title = line_member_title(member);

	g_string_append_printf(out, "    %c", letter);
	text_append_share(out, 8, member->cost.cycles, all_cycles);
	g_string_append_printf(out, "%9s  %s\n",
			       member->cost.cycles ? transfer_cost_kind(&member->cost) : "-",
			       title);
	for (int writes = 1; writes >= 0; writes--) {
		g_autofree char *users = line_member_users(member, writes);

		if (*users)
			g_string_append_printf(out, "%26s%s by %s\n", "",
					       writes ? "written" : "read", users);
	}
}

void sharing_text(GString *out, const struct sharing_summary *summary, unsigned limit)
{
	const GPtrArray *lines = summary->lines->rows;
	guint shown = report_shown(lines, limit);

	g_string_append_printf(
		out,
		"Cores waited ~%s cycles for lines: %.0f%% in false sharing, %.0f%% in true.\n",
		text_count(summary->cost.cycles).text,
		text_percent(summary->cost.false_cycles, summary->cost.cycles),
		text_percent(summary->cost.true_cycles, summary->cost.cycles));
	for (guint i = 0; i < shown; i++) {
		const struct shared_line *line = lines->pdata[i];
		g_autofree char *title = shared_line_title(line);
		g_autofree char *facts = shared_line_facts(line, &summary->cost);

		g_string_append_printf(out, "\n%2u. %s\n    %s\n", i + 1, title, facts);
		append_drawing(out, line);
		g_string_append(out, "      ~cycles  sharing  member\n");
		for (guint j = 0; j < line->members->len; j++)
			append_member(out, line->members->pdata[j], letter_of(j),
				      summary->cost.cycles);
	}
	g_string_append(out, lines->len > shown ? "\n" : "");
	report_more(out, 4, lines->len - shown);
}

static void add_cost(json_object *object, const struct transfer_cost *cost)
{
	json_set_string(object, "sharing", transfer_cost_kind(cost));
	json_set_number(object, "transfers", cost->transfers);
	json_set_number(object, "cycles", cost->cycles);
	json_set_number(object, "true_cycles", cost->true_cycles);
	json_set_number(object, "false_cycles", cost->false_cycles);
	json_set_number(object, "far_cycles", cost->far_cycles);
}

static void add_member(json_object *object, const struct line_member *member)
{
	json_object *readers, *writers;

	json_set_string(object, "name", member->name);
	json_set_string(object, "place", member->place);
	json_set_number(object, "byte", member->byte);
	json_set_number(object, "size", member->size);
	add_cost(object, &member->cost);
	readers = json_add_array(object, "readers");
	writers = json_add_array(object, "writers");
	for (guint i = 0; i < member->users->rows->len; i++) {
		const struct line_user *user = member->users->rows->pdata[i];
		json_object *row = json_append_object(user->writes ? writers : readers);

		json_set_string(row, "function", user->function);
		json_set_number(row, "cycles", user->cycles);
	}
}

void sharing_json(json_object *root, const struct sharing_summary *summary)
{
	json_object *lines;

	add_cost(root, &summary->cost);
	lines = json_add_array(root, "lines");
	for (guint i = 0; i < summary->lines->rows->len; i++) {
		const struct shared_line *line = summary->lines->rows->pdata[i];
		json_object *object = json_append_object(lines), *members;

		json_set_string(object, "name", line->anchor.holder);
		json_object_object_add(object, "start", json_object_new_int64(line->anchor.start));
		json_set_string(object, "cache", line->anchor.cache);
		json_set_number(object, "addresses", line->copies);
		json_set_number(object, "vcpus", shared_line_vcpus(line));
		add_cost(object, &line->cost);
		members = json_add_array(object, "members");
		for (guint j = 0; j < line->members->len; j++)
			add_member(json_append_object(members), line->members->pdata[j]);
	}
}
