#include "host/profile/sharing.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/sorted.h"
#include "base/text.h"
#include "host/profile/data.h"

#define MAX_USERS_NAMED 4
#define MAX_MEMBERS 1024 /* of a line; only a damaged recording has more */

/* One core's access, as the fields of a sample tell it. */
struct touch {
	unsigned byte, size;
	bool writes, is_typed, anchors_by_type;
	uint64_t object; /* with a type: the byte of the line at which that starts */
	const char *name, *place;
	struct line_anchor anchor, by_place;
	const char *where; /* the place without its offset */
};

/* A line at one address. Its samples add up even if only some of them have a type. */
struct seen_line {
	uint64_t gva;
	uint64_t pid;			 /* in user space */
	struct touch first, first_typed; /* by their bytes */
	int64_t typed_lead;		 /* how many more samples have a type than lack one */
	bool was_reused; /* its memory was used again, so each sample speaks for itself */
	bool is_counted;
};

struct collector {
	struct sharing_summary *summary;
	const struct recording *recording;
	struct row_table *seen;
	uint32_t pid; /* of the present sample */
};

struct touch_fields {
	const char *address, *member, *offset, *size, *access;
};

#define TOUCH_FIELDS(prefix)                                                                   \
	{                                                                                      \
		prefix DATA_ADDRESS, prefix DATA_MEMBER, prefix DATA_OFFSET, prefix DATA_SIZE, \
			prefix DATA_ACCESS                                                     \
	}

static const struct touch_fields own_fields = TOUCH_FIELDS(""),
				 other_fields = TOUCH_FIELDS(DATA_OTHER);

/* Equal texts are then the same pointer. */
static const char *keep(const struct collector *collector, const char *text, size_t length)
{
	g_autofree char *part = g_strndup(text, length), *escaped = text_escape(part);

	return g_string_chunk_insert_const(collector->summary->texts, escaped);
}

static struct value field_of(struct bytes fields, const char *name)
{
	struct value value;

	return value_find(fields, name, &value) ? value : (struct value){ .text = "" };
}

/* An offset in a page or a stack says nothing of what is there. */
static struct line_anchor anchor_of_place(const struct collector *collector, struct value address)
{
	const char *plus = strrchr(address.text, '+');
	uint64_t gva = align_down(address.number, SHARED_LINE_SIZE);
	g_autofree char *hexadecimal = NULL;

	if (plus && (*address.text != '[' || g_str_has_prefix(address.text, "[percpu]")))
		return (struct line_anchor){
			keep(collector, address.text, (size_t)(plus - address.text)),
			.start = (int64_t)(g_ascii_strtoull(plus + 1, NULL, 16) -
					   address.number % SHARED_LINE_SIZE),
		};
	if (*address.text || gva_is_kernel(gva) || !collector->pid)
		hexadecimal = g_strdup_printf("%.*s%s0x%" PRIx64, (int)strcspn(address.text, "+"),
					      address.text, *address.text ? " " : "", gva);
	else
		hexadecimal = g_strdup_printf("0x%" PRIx64 " of process %u", gva, collector->pid);
	return (struct line_anchor){ keep(collector, hexadecimal, strlen(hexadecimal)),
				     .is_address = true };
}

static bool is_in_variable(const char *place)
{
	return *place != '[' && !g_str_has_prefix(place, "slab:") && !g_str_has_prefix(place, "0x");
}

/* Several variables can lie in one line, so theirs is never counted under a type. */
static bool read_touch(const struct collector *collector, struct bytes fields,
		       const struct touch_fields *called, struct touch *touch)
{
	const struct value address = field_of(fields, called->address);
	const char *member = field_of(fields, called->member).text;
	g_autoptr(GString) place = g_string_new(NULL);

	if (address.type != VALUE_ADDRESS)
		return false;
	value_format(place, &address);
	if (is_in_variable(place->str) && g_str_has_suffix(place->str, "+0x0"))
		g_string_truncate(place, place->len - strlen("+0x0"));
	*touch = (struct touch){
		.byte = address.number % SHARED_LINE_SIZE,
		.writes = strcmp(field_of(fields, called->access).text, DATA_WRITE) == 0,
		.is_typed = *member,
		.anchors_by_type = *member && !is_in_variable(place->str),
		.place = keep(collector, place->str, place->len),
		.by_place = anchor_of_place(collector, address),
		.where = keep(collector, address.text, strcspn(address.text, "+")),
	};
	touch->anchor = touch->by_place;
	touch->size = (unsigned)CLAMP(field_of(fields, called->size).number, 1,
				      SHARED_LINE_SIZE - touch->byte);
	touch->object = touch->byte - field_of(fields, called->offset).number;
	touch->name = *member ? keep(collector, member, strlen(member)) : touch->place;
	if (touch->anchors_by_type)
		touch->anchor = (struct line_anchor){
			keep(collector, member, strcspn(member, ".")),
			(int64_t)-touch->object,
			.cache =
				g_str_has_prefix(place->str, "slab:") ? touch->anchor.holder : NULL,
		};
	return true;
}

static struct seen_line *seen_line_of(const struct collector *collector, struct bytes fields)
{
	uint64_t gva = align_down(field_of(fields, DATA_ADDRESS).number, SHARED_LINE_SIZE);

	return row_table_get(
		collector->seen,
		&(struct seen_line){ gva, .pid = gva_is_kernel(gva) ? 0 : collector->pid });
}

static void see_touch(struct seen_line *seen, const struct touch *touch)
{
	struct touch *typed = &seen->first_typed;

	seen->was_reused |= seen->first.name && !is_in_variable(touch->place) &&
			    seen->first.where != touch->where;
	if (!seen->first.name || touch->byte < seen->first.byte)
		seen->first = *touch;
	seen->typed_lead += touch->anchors_by_type ? 1 : -1;
	if (!touch->anchors_by_type)
		return;
	seen->was_reused |= typed->name && typed->anchor.holder != touch->anchor.holder;
	if (!typed->name || touch->byte < typed->byte)
		*typed = *touch;
}

/* If most samples of an address lack a type, all are counted under its place. */
static const struct line_anchor *anchor_of(const struct seen_line *seen, const struct touch *touch)
{
	if (seen->was_reused)
		return &touch->anchor;
	return seen->typed_lead >= 0 ? &seen->first_typed.anchor : &seen->first.by_place;
}

/* Returns the fields of @sample. */
static struct bytes enter_sample(struct collector *collector, const struct sample_row *sample)
{
	const struct task *task = recording_task(collector->recording, sample->task);

	collector->pid = task ? task->pid : 0;
	return recording_fields(collector->recording, sample).bytes;
}

static void see_sample(void *context, const struct sample_row *sample)
{
	struct collector *collector = context;
	struct bytes fields = enter_sample(collector, sample);
	struct touch touch;

	if (read_touch(collector, fields, &own_fields, &touch))
		see_touch(seen_line_of(collector, fields), &touch);
	if (read_touch(collector, fields, &other_fields, &touch))
		see_touch(seen_line_of(collector, fields), &touch);
}

/* Code may use some bytes of a member alone, as to test a flag. */
static bool is_of(const struct touch *touch, const struct line_member *member)
{
	if (touch->is_typed)
		return member->name == touch->name && member->object == touch->object;
	return !member->is_typed && member->byte == touch->byte;
}

static struct line_member *member_at(struct shared_line *line, const struct touch *touch)
{
	struct line_member *member = NULL;
	unsigned end;

	for (guint i = 0; !member && i < line->members->len; i++)
		if (is_of(touch, line->members->pdata[i]) || i + 1 == MAX_MEMBERS)
			member = line->members->pdata[i];
	if (!member) {
		member = g_new(struct line_member, 1);
		*member = (struct line_member){ touch->byte,
						.name = touch->name,
						touch->place,
						touch->where,
						touch->is_typed,
						touch->object,
						.users = ROW_TABLE_NEW(struct line_user, cycles) };
		g_ptr_array_add(line->members, member);
	}
	end = MAX(member->byte + member->size, touch->byte + touch->size);
	member->place = touch->byte < member->byte ? touch->place : member->place;
	member->byte = MIN(member->byte, touch->byte);
	member->size = end - member->byte;
	return member;
}

static void free_member(void *member)
{
	g_clear_pointer(&((struct line_member *)member)->blamed, g_hash_table_unref);
	row_table_free(((struct line_member *)member)->users);
	g_free(member);
}

static struct line_member *add_touch(const struct collector *collector, struct shared_line *line,
				     const struct touch *touch, const char *function,
				     const struct transfer_cost *cost)
{
	const struct line_user key = { keep(collector, function, strlen(function)), touch->writes,
				       0 };
	struct line_member *member = member_at(line, touch);

	((struct line_user *)row_table_get(member->users, &key))->cycles += cost->cycles;
	transfer_cost_add(&member->cost, cost);
	return member;
}

static void blame(struct line_member *member, const struct line_member *other, uint64_t cycles)
{
	uint64_t sum;

	if (!cycles || other == member)
		return;
	member->blamed = member->blamed ?: g_hash_table_new(NULL, NULL);
	sum = GPOINTER_TO_SIZE(g_hash_table_lookup(member->blamed, other)) + cycles;
	g_hash_table_insert(member->blamed, (void *)other, GSIZE_TO_POINTER(sum));
	if (sum > GPOINTER_TO_SIZE(g_hash_table_lookup(member->blamed, member->rival)))
		member->rival = other;
}

static struct transfer_cost cost_of(const struct sample_row *sample, struct bytes fields)
{
	uint64_t cycles = sample->period * field_of(fields, DATA_CYCLES).number;
	const char *kind = field_of(fields, DATA_SHARING).text;

	return (struct transfer_cost){
		sample->period,
		cycles,
		strcmp(kind, DATA_TRUE) == 0 ? cycles : 0,
		strcmp(kind, DATA_FALSE) == 0 ? cycles : 0,
		strcmp(field_of(fields, DATA_FROM).text, DATA_FAR) == 0 ? cycles : 0,
		(double)cycles * (double)cycles,
	};
}

static void count_sample(void *context, const struct sample_row *sample)
{
	struct collector *collector = context;
	struct bytes fields = enter_sample(collector, sample);
	const struct transfer_cost cost = cost_of(sample, fields);
	struct line_member *member;
	struct shared_line *line;
	struct seen_line *seen;
	struct touch touch;

	transfer_cost_add(&collector->summary->cost, &cost);
	if (!read_touch(collector, fields, &own_fields, &touch))
		return;
	seen = seen_line_of(collector, fields);
	line = row_table_get(collector->summary->lines, anchor_of(seen, &touch));
	line->members = line->members ?: g_ptr_array_new_with_free_func(free_member);
	line->copies += !seen->is_counted || !line->copies;
	seen->is_counted = true;
	line->vcpu_bits[sample->vcpu / 64 % G_N_ELEMENTS(line->vcpu_bits)] |= 1ULL
									      << sample->vcpu % 64;
	transfer_cost_add(&line->cost, &cost);
	member = add_touch(collector, line, &touch,
			   recording_frame_name(collector->recording, sample->stack), &cost);
	if (read_touch(collector, fields, &other_fields, &touch))
		blame(member,
		      add_touch(collector, line, &touch, field_of(fields, DATA_OTHER_FUNCTION).text,
				&(struct transfer_cost){ 0 }),
		      cost.false_cycles);
}

static int compare_lines(const void *left, const void *right)
{
	const struct shared_line *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->cost.cycles, a->cost.cycles);
}

static int compare_users(const void *left, const void *right)
{
	const struct line_user *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(b->cycles, a->cycles);
}

static int compare_members(const void *left, const void *right)
{
	const struct line_member *a = *(void *const *)left, *b = *(void *const *)right;

	return COMPARE(a->byte, b->byte);
}

static void sort(struct sharing_summary *summary)
{
	g_ptr_array_sort(summary->lines->rows, compare_lines);
	for (guint i = 0; i < summary->lines->rows->len; i++) {
		const struct shared_line *line = summary->lines->rows->pdata[i];

		g_ptr_array_sort(line->members, compare_members);
		for (guint j = 0; j < line->members->len; j++)
			g_ptr_array_sort(
				((struct line_member *)line->members->pdata[j])->users->rows,
				compare_users);
	}
}

const char *sharing_event(const struct recording *recording)
{
	for (unsigned i = 0; i < recording->facts->event_count; i++)
		if (g_str_has_prefix(recording_event(recording, i)->used, DATA_TRANSFERS_EVENT))
			return recording_event(recording, i)->requested;
	return NULL;
}

struct sharing_summary *sharing_collect(const GPtrArray *recordings,
					const struct selection *selection, GError **error)
{
	OWNED(sharing_summary) summary = g_new0(struct sharing_summary, 1);
	struct selection of_transfers = *selection;

	of_transfers.weight = NULL;
	summary->lines = ROW_TABLE_NEW(struct shared_line, copies);
	summary->texts = g_string_chunk_new(4 * KIB);
	for (guint i = 0; i < recordings->len; i++) {
		OWNED(row_table) seen = ROW_TABLE_NEW(struct seen_line, first);
		struct collector collector = { summary, recordings->pdata[i], seen, 0 };

		if (!(of_transfers.event = sharing_event(collector.recording)))
			return fail_null(error,
					 "'%s' has no line transfers\nRecord with --cpus N and "
					 "-e " DATA_TRANSFERS_EVENT ".",
					 collector.recording->path);
		if (!selection_read(&of_transfers, collector.recording, see_sample, &collector,
				    error) ||
		    !selection_read(&of_transfers, collector.recording, count_sample, &collector,
				    error))
			return NULL;
	}
	sort(summary);
	return g_steal_pointer(&summary);
}

void sharing_summary_free(struct sharing_summary *summary)
{
	for (guint i = 0; i < summary->lines->rows->len; i++)
		g_ptr_array_unref(((struct shared_line *)summary->lines->rows->pdata[i])->members);
	row_table_free(summary->lines);
	g_string_chunk_free(summary->texts);
	g_free(summary);
}

void transfer_cost_add(struct transfer_cost *sum, const struct transfer_cost *cost)
{
	sum->transfers += cost->transfers;
	sum->cycles += cost->cycles;
	sum->true_cycles += cost->true_cycles;
	sum->false_cycles += cost->false_cycles;
	sum->far_cycles += cost->far_cycles;
	sum->variance += cost->variance;
}

const char *transfer_cost_kind(const struct transfer_cost *cost)
{
	return cost->false_cycles > cost->true_cycles ? DATA_FALSE :
	       cost->true_cycles		      ? DATA_TRUE :
							"unknown";
}

char *shared_line_title(const struct shared_line *line)
{
	GString *title = g_string_new(line->anchor.holder);

	if (!line->anchor.is_address)
		g_string_append_printf(
			title, ", bytes %" PRId64 " to %" PRId64, line->anchor.start,
			(int64_t)((uint64_t)line->anchor.start + SHARED_LINE_SIZE - 1));
	if (line->anchor.cache)
		g_string_append_printf(title, ", in %s", line->anchor.cache);
	if (line->copies > 1)
		g_string_append_printf(title, ", at %s addresses", text_count(line->copies).text);
	return g_string_free(title, false);
}

unsigned shared_line_vcpus(const struct shared_line *line)
{
	unsigned count = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(line->vcpu_bits); i++)
		count += (unsigned)__builtin_popcountll(line->vcpu_bits[i]);
	return count;
}

char *shared_line_facts(const struct shared_line *line, const struct transfer_cost *all)
{
	const struct transfer_cost *cost = &line->cost;
	GString *facts = g_string_new(NULL);

	g_string_printf(facts, "~%.1f%% · ", text_percent(cost->cycles, all->cycles));
	if (cost->true_cycles || cost->false_cycles)
		g_string_append_printf(facts, "%s sharing (%.0f%% false, %.0f%% true)",
				       MIN(cost->true_cycles, cost->false_cycles) >
						       cost->cycles / 4 ?
					       "mixed" :
					       transfer_cost_kind(cost),
				       text_percent(cost->false_cycles, cost->cycles),
				       text_percent(cost->true_cycles, cost->cycles));
	else
		g_string_append(facts, "unknown sharing");
	g_string_append_printf(facts, " · %s transfer%s of %s cycles · %u vCPU%s",
			       text_count(cost->transfers).text, text_plural(cost->transfers),
			       text_count(cost->cycles / MAX(cost->transfers, 1)).text,
			       shared_line_vcpus(line), text_plural(shared_line_vcpus(line)));
	return g_string_free(facts, false);
}

char *line_member_title(const struct line_member *member)
{
	if (member->is_typed && is_in_variable(member->place))
		return g_strdup_printf("%s (%s)", member->name, member->place);
	return g_strdup(member->name);
}

char *line_member_key(const struct line_member *member)
{
	if (!member->is_typed)
		return g_strdup(*member->where ? member->where : "[address]");
	return is_in_variable(member->place) ?
		       g_strdup_printf("%s in %s", member->name, member->where) :
		       g_strdup(member->name);
}

char *line_member_users(const struct line_member *member, bool writes)
{
	GString *list = g_string_new(NULL);
	unsigned count = 0;

	for (guint i = 0; i < member->users->rows->len; i++) {
		const struct line_user *user = member->users->rows->pdata[i];

		if (user->writes == writes && count++ < MAX_USERS_NAMED)
			g_string_append_printf(list, "%s%s", list->len ? ", " : "", user->function);
	}
	if (count > MAX_USERS_NAMED)
		g_string_append_printf(list, " and %u more", count - MAX_USERS_NAMED);
	return g_string_free(list, false);
}
