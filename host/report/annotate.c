#include "host/report/annotate.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "host/report/arrows.h"
#include "host/report/operands.h"
#include "symbols/debug/demangle.h"

struct listing {
	GString *out;
	const struct recording *recording;
	const struct annotate_options *what;
	struct sources *sources;
	bool with_text;		    /* in JSON */
	const struct tally *frames; /* the samples whose innermost frame is each */
	struct operands *operands;  /* for text */

	/* The function being listed. */
	const struct code *code;
	const struct function_bytes *bytes;
	struct tally *offsets;
	struct tally sum;
	char *location;
};

static void count_samples(struct tally *frames, const struct sample_row *sample, uint64_t count)
{
	if (sample->state != SAMPLE_HALTED)
		tally_add(&frames[sample->stack], (struct tally){ count, sample->period });
}

static void count_sample(void *frames, const struct sample_row *sample)
{
	count_samples(frames, sample, 1);
}

static bool has_name(const struct code *code, uint64_t address, const char *name)
{
	const struct symtab *symtab = code->symtab;
	const struct function *function = symtab_function_at(symtab, address);
	struct symbol_span span =
		function ? symtab_names_of(symtab, function) : (struct symbol_span){ 0 };

	for (uint32_t index = span.first; index < span.end; index++)
		if (demangle_is_named(symtab_name(symtab, symtab_symbol(symtab, index)), name))
			return true;
	return false;
}

static char *line_text(const struct listing *listing, const struct source_frame *frame)
{
	return sources_text(listing->sources, listing->code, frame,
			    listing->what->source_directory);
}

static void append_source(struct listing *listing, const struct arrows *arrows, guint row,
			  uint64_t address)
{
	struct place place = place_in(listing->code, address);
	struct source_frame frames[SOURCE_MAX_INLINED];
	unsigned count = sources_lookup(listing->sources, &place, frames);
	g_autofree char *location = count ? sources_location(&frames[0]) : NULL;
	g_autoptr(GString) line = g_string_new(location);
	g_autofree char *text = NULL;

	if (!count || g_strcmp0(location, listing->location) == 0)
		return;
	if (count > 1)
		g_string_append_printf(line, " (%s)", frames[0].function ?: "inlined");
	text = line_text(listing, &frames[0]);
	g_string_append_printf(line, "  %s", text);
	g_string_append_printf(listing->out, "%25s", "");
	arrows_append(listing->out, arrows, row, true);
	text_append_escaped(listing->out, "; %s\n", g_strchomp(line->str));
	g_free(listing->location);
	listing->location = g_steal_pointer(&location);
}

static bool append_symbol(GString *out, const struct code *code, uint64_t address)
{
	const struct function *function = symtab_function_at(code->symtab, address);

	if (function)
		text_append_escaped(out, "%s", symtab_function_name(code->symtab, function));
	if (function && address > function->address)
		g_string_append_printf(out, "+0x%" PRIx64, address - function->address);
	return function;
}

/* A branch out of a module goes to the kernel, which lay where the slide says. */
static void append_branch(struct listing *listing, const struct disasm_insn *insn)
{
	const struct recording *recording = listing->recording;
	uint64_t gva = insn->target, offset = gva - listing->bytes->gva;
	const char *operand = strrchr(insn->text, ' ') ?: insn->text;

	g_string_append_printf(listing->out, "%.*s ", (int)(operand - insn->text), insn->text);
	if (offset < listing->bytes->size) {
		g_string_append_printf(listing->out, "+0x%" PRIx64, offset);
		return;
	}
	if (append_symbol(listing->out, listing->code, listing->bytes->address + offset))
		return;
	for (guint i = 1; i < recording->objects->len; i++) {
		const struct code *code = recording->objects->pdata[i];

		if (code->kind == CODE_KERNEL &&
		    append_symbol(listing->out, code, gva - recording->facts->slide))
			return;
	}
	g_string_append_printf(listing->out, "0x%" PRIx64, gva);
}

static bool is_probe(const struct listing *listing, const struct disasm_insn *insn)
{
	const struct function_bytes *bytes = listing->bytes;

	return insn->size >= PATCH_MIN_SIZE && insn->size <= PATCH_MAX_SIZE &&
	       bytes_match((struct bytes){ bytes->data, bytes->size }, insn->address - bytes->gva,
			   PATCH_BYTES(insn->size), insn->size);
}

static void append_insn_text(struct listing *listing, const struct disasm_insn *insn)
{
	if (insn->target)
		append_branch(listing, insn);
	else if (is_probe(listing, insn))
		g_string_append_printf(
			listing->out, "%-7s ; a probe of tprof-vm took its place",
			insn->address - listing->bytes->gva < PATCH_SIZE ? "nop" : "ret/jmp");
	else
		g_string_append(listing->out, insn->text);
}

static void append_insn(struct listing *listing, const struct arrows *arrows, guint row,
			const struct disasm_insn *insn)
{
	uint64_t offset = insn->address - listing->bytes->gva;
	struct tally tally = { 0 };
	char label[24];

	/* Were the decoding ever out of step, a sample inside an instruction still counts. */
	for (unsigned i = 0; i < insn->size; i++)
		tally_add(&tally, listing->offsets[offset + i]);
	append_source(listing, arrows, row, listing->bytes->address + offset);
	g_snprintf(label, sizeof(label), "+0x%" PRIx64, offset);
	if (tally.samples)
		g_string_append_printf(listing->out, "%6.1f%% %8" PRIu64,
				       text_percent(tally.weight, listing->sum.weight),
				       tally.samples);
	g_string_append_printf(listing->out, "%*s ", tally.samples ? 8 : 24, label);
	arrows_append(listing->out, arrows, row, false);
	append_insn_text(listing, insn);
	operands_append(listing->out, listing->operands, listing->bytes->object,
			listing->bytes->address + offset);
	g_string_append_c(listing->out, '\n');
}

/* Fills in @offsets and @sum. Samples in the padding before it go to its first byte. */
static void count_function(struct listing *listing, const struct function *function)
{
	const struct function_bytes *bytes = listing->bytes;

	listing->sum = (struct tally){ 0 };
	for (guint frame = 1; frame < listing->recording->frames->len; frame++) {
		const struct stack_node *node = recording_frame(listing->recording, frame);
		uint64_t offset = node->address - MIN(node->address, bytes->address);

		if (node->object != bytes->object || node->address < function->low ||
		    node->address >= function->end)
			continue;
		tally_add(&listing->sum, listing->frames[frame]);
		if (offset < bytes->size)
			tally_add(&listing->offsets[offset], listing->frames[frame]);
	}
}

/* Drops the nop and int3 instructions that pad the function up to the next one. */
static void trim_padding(GArray *insns, const struct listing *listing)
{
	while (insns->len > 1) {
		const struct disasm_insn *last =
			&g_array_index(insns, struct disasm_insn, insns->len - 1);

		if (listing->offsets[last->address - listing->bytes->gva].samples ||
		    !(g_str_has_prefix(last->text, "nop") || strcmp(last->text, "int3") == 0))
			break;
		g_array_set_size(insns, insns->len - 1);
	}
}

/* A long run of padding ends the code, however far away the next symbol is. */
static bool is_cut_off(const struct function_bytes *bytes, const struct function *function,
		       const GArray *insns)
{
	const uint64_t most_inner_padding = 64;
	const struct disasm_insn *last = &g_array_index(insns, struct disasm_insn, insns->len - 1);

	return bytes->size < function->end - function->address &&
	       bytes->gva + bytes->size - (last->address + last->size) < most_inner_padding;
}

static bool append_function(struct listing *listing, GError **error)
{
	const struct function_bytes *bytes = listing->bytes;
	const struct function *function = symtab_function_at(listing->code->symtab, bytes->address);
	g_autofree struct tally *offsets = g_new0(struct tally, bytes->size);
	g_autoptr(GArray) insns = disasm((struct bytes){ bytes->data, bytes->size }, bytes->gva,
					 listing->code->region.is_32bit, error);
	g_autofree char *module = text_escape(listing->code->name);
	struct arrows arrows;

	if (!insns)
		return false;
	listing->offsets = offsets;
	count_function(listing, function);
	if (!listing->sum.samples)
		return true;
	trim_padding(insns, listing);
	g_string_append_c(listing->out, '\n');
	append_symbol(listing->out, listing->code, bytes->address);
	g_string_append_printf(listing->out,
			       " [%s] at 0x%" PRIx64 " · %s samples\n\n %cshare  samples  offset\n",
			       module, bytes->address, text_count(listing->sum.samples).text,
			       listing->what->estimated ? '~' : ' ');
	arrows_init(&arrows, insns);
	for (guint row = 0; row < insns->len; row++)
		append_insn(listing, &arrows, row, &g_array_index(insns, struct disasm_insn, row));
	g_free(arrows.cells);
	g_clear_pointer(&listing->location, g_free);
	if (is_cut_off(bytes, function, insns))
		g_string_append(listing->out,
				"The rest of the function is not in the recording.\n");
	return true;
}

static bool append_functions(GString *out, const struct recording *recording,
			     const struct tally *frames, const struct annotate_options *what,
			     struct sources *sources, GError **error)
{
	OWNED(operands) operands = operands_collect(recording);
	struct listing listing = { out, recording, what, sources, .frames = frames, operands };
	size_t length = out->len;

	for (guint i = 0; i < recording->functions->len; i++) {
		listing.bytes = recording->functions->pdata[i];
		listing.code = recording->objects->pdata[listing.bytes->object];
		if (has_name(listing.code, listing.bytes->address, what->function) &&
		    recording_bytes(recording, listing.code, listing.bytes->address) ==
			    listing.bytes &&
		    !append_function(&listing, error))
			return false;
	}
	return out->len > length ||
	       fail(error,
		    "no sample lies in '%s' itself, so the recording does not have its code\n"
		    "Annotate one of the functions that it calls; 'tprof-vm report --tree' shows "
		    "them.",
		    what->function);
}

bool annotate(GString *out, const struct recording *recording,
	      const struct profile_options *options, const struct annotate_options *what,
	      GPtrArray *warnings, GError **error)
{
	g_autofree struct tally *frames = g_new0(struct tally, recording->frames->len);
	OWNED(sources) sources = sources_new(recording, options->debug_places, warnings);

	return selection_read(&options->selection, recording, count_sample, frames, error) &&
	       append_functions(out, recording, frames, what, sources, error);
}

bool annotate_sums(GString *out, const struct recording *recording, const GArray *sums,
		   const struct annotate_options *what, struct sources *sources, GError **error)
{
	g_autofree struct tally *frames = g_new0(struct tally, recording->frames->len);

	for (guint i = 0; i < sums->len; i++) {
		const struct sample_sum *sum = &g_array_index(sums, struct sample_sum, i);

		count_samples(frames, &sum->sample, sum->count);
	}
	return append_functions(out, recording, frames, what, sources, error);
}

/* Returns the index in @lines of that at @address, or -1. @indexes has them by location, from 1. */
static int find_line(struct listing *listing, uint64_t address, json_object *lines,
		     GHashTable *indexes)
{
	struct place place = place_in(listing->code, address);
	struct source_frame frames[SOURCE_MAX_INLINED];
	unsigned count = sources_lookup(listing->sources, &place, frames);
	g_autofree char *location = count ? sources_location(&frames[0]) : NULL;
	int number = count ? GPOINTER_TO_INT(g_hash_table_lookup(indexes, location)) : 0;
	json_object *line;

	if (!count || number)
		return number - 1;
	line = json_append_object(lines);
	json_set_escaped(line, "location", location);
	if (count > 1)
		json_set_escaped(line, "inlined", frames[0].function ?: "[inlined]");
	if (listing->with_text) {
		g_autofree char *text = line_text(listing, &frames[0]);

		json_set_escaped(line, "text", text);
	}
	number = (int)json_object_array_length(lines);
	g_hash_table_insert(indexes, g_steal_pointer(&location), GINT_TO_POINTER(number));
	return number - 1;
}

static json_object *describe_insns(struct listing *listing, const GArray *insns)
{
	g_autoptr(GHashTable) indexes =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	json_object *root = json_object_new_object();
	json_object *rows = json_add_array(root, "rows"), *lines = json_add_array(root, "lines");

	json_set_number(root, "size", listing->bytes->size);
	for (guint i = 0; i < insns->len; i++) {
		const struct disasm_insn *insn = &g_array_index(insns, struct disasm_insn, i);
		uint64_t offset = insn->address - listing->bytes->gva;
		int line = find_line(listing, listing->bytes->address + offset, lines, indexes);
		json_object *row = json_object_new_array();

		g_string_truncate(listing->out, 0);
		append_insn_text(listing, insn);
		json_object_array_add(row, json_object_new_uint64(offset));
		json_append_string(row, listing->out->str);
		json_object_array_add(row, json_object_new_int(line));
		json_object_array_add(rows, row);
	}
	return root;
}

json_object *annotate_json(const struct recording *recording, const struct place *place,
			   const struct annotate_options *what, struct sources *sources,
			   bool with_text)
{
	const struct function_bytes *bytes =
		recording_bytes(recording, place->code, place->function->address);
	g_autoptr(GArray) insns = bytes ? disasm((struct bytes){ bytes->data, bytes->size },
						 bytes->gva, place->code->region.is_32bit, NULL) :
					  NULL;
	g_autoptr(GString) text = g_string_new(NULL);
	struct listing listing = { text,      recording,	   what,	  sources,
				   with_text, .code = place->code, .bytes = bytes };

	return insns ? describe_insns(&listing, insns) : NULL;
}
