/* The page's section on cache lines that moved between cores. It is markup, and needs no script. */
#include "host/profile/sharing.h"

#include "base/text.h"
#include "host/export/web/heading.h"

#define MAX_LINES 50
#define OPEN_LINES 3

static const char *style_of(const struct line_member *member)
{
	for (guint i = 0; i < member->users->rows->len; i++)
		if (((const struct line_user *)member->users->rows->pdata[i])->writes)
			return "written";
	return "read";
}

/* Each byte is a column. A member that overlaps the next is drawn up to that. */
static void append_drawing(GString *out, const struct shared_line *line)
{
	unsigned byte = 0;

	markup_append(out, "<table class=\"bytes\"><col span=\"%u\"><tr>", SHARED_LINE_SIZE);
	for (guint i = 0; i < line->members->len; i++) {
		const struct line_member *member = line->members->pdata[i];
		unsigned end = i + 1 < line->members->len ?
				       ((struct line_member *)line->members->pdata[i + 1])->byte :
				       SHARED_LINE_SIZE;
		unsigned size = MIN(member->size, end - member->byte);

		if (!size)
			continue;
		if (byte < member->byte)
			markup_append(out, "<td colspan=\"%u\"></td>", member->byte - byte);
		markup_append(out, "<td colspan=\"%u\" class=\"%s\" title=\"%s\">%u</td>", size,
			      style_of(member), member->name, member->byte);
		byte = member->byte + size;
	}
	if (byte < SHARED_LINE_SIZE)
		markup_append(out, "<td colspan=\"%u\"></td>", SHARED_LINE_SIZE - byte);
	g_string_append(out, "</tr></table>\n");
}

static void append_member(GString *out, const struct line_member *member, uint64_t all_cycles)
{
	g_autofree char *title = line_member_title(member);
	g_autofree char *writers = line_member_users(member, true);
	g_autofree char *readers = line_member_users(member, false);

	markup_append(out,
		      "<tr><td class=\"%s\">%u</td><td>%.1f%%</td><td>%s</td><td>%s</td><td>%s</td>"
		      "<td>%s</td></tr>\n",
		      style_of(member), member->byte, text_percent(member->cost.cycles, all_cycles),
		      member->cost.cycles ? transfer_cost_kind(&member->cost) : "", title, writers,
		      readers);
}

static void append_line(GString *out, const struct shared_line *line,
			const struct transfer_cost *all, bool open)
{
	g_autofree char *title = shared_line_title(line), *facts = shared_line_facts(line, all);

	markup_append(out, "<details%s><summary><b>%s</b> · %s</summary>\n", open ? " open" : "",
		      title, facts);
	append_drawing(out, line);
	g_string_append(out, "<table class=\"members\"><tr><th>Byte</th><th>~Cycles</th><th>Sharing"
			     "</th><th>Member</th><th>Written by</th><th>Read by</th></tr>\n");
	for (guint i = 0; i < line->members->len; i++)
		append_member(out, line->members->pdata[i], all->cycles);
	g_string_append(out, "</table></details>\n");
}

bool sharing_append(const struct export_job *job, GError **error)
{
	OWNED(sharing_summary) summary = NULL;
	const GPtrArray *lines;

	for (guint i = 0; i < job->recordings->len; i++)
		if (!sharing_event(job->recordings->pdata[i]))
			return true;
	if (!(summary = sharing_collect(job->recordings, &job->options->selection, error)))
		return false;
	if (!(lines = summary->lines->rows)->len)
		return true;
	g_string_append(
		job->out,
		"<section id=\"sharing\"><div class=\"bar\"><h2>Shared cache lines</h2><span "
		"class=\"hint\">Of all exported transfers, whatever is chosen below</span>"
		"<span class=\"legend end\"><span><i class=\"written\"></i>written</span>"
		"<span><i class=\"read\"></i>only read</span></span></div>\n<div>");
	for (guint i = 0; i < MIN(lines->len, MAX_LINES); i++)
		append_line(job->out, lines->pdata[i], &summary->cost, i < OPEN_LINES);
	if (lines->len > MAX_LINES)
		markup_append(job->out,
			      "<p class=\"hint\">'report --sharing -n 0' has %s more.</p>\n",
			      text_count(lines->len - MAX_LINES).text);
	g_string_append(job->out, "</div></section>\n");
	return true;
}
