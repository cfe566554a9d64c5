/* Files of samples, and the views of whatever is read from them. */
#include <zstd.h>

#include "base/file.h"
#include "host/export/classic/analysis.h"
#include "host/export/classic/readprofile.h"
#include "host/export/classic/ticks.h"
#include "host/report/graph.h"
#include "host/report/report.h"
#include "host/sample/encoder.h"
#include "host/sample/output.h"
#include "tests/fuzz/fuzz.h"

#define TEXT 0xffffffff81000000
#define TEXT_SIZE 64

static struct code *make_kernel(void)
{
	struct symtab *symtab = symtab_new();
	struct code *code;

	symtab_add_text(symtab, TEXT, TEXT + TEXT_SIZE);
	symtab_add(symtab, TEXT, 0, 'T', "_stext");
	symtab_add(symtab, TEXT + 16, 0, 't', "f");
	symtab_add(symtab, TEXT + TEXT_SIZE, 0, 'T', "_etext");
	symtab_finish(symtab);
	code = code_new(CODE_KERNEL, "vmlinux", symtab);
	code->region.object = 1;
	return code;
}

static char *path_of(int fd)
{
	return g_strdup_printf("/proc/self/fd/%d", fd);
}

static void view_timed_calls(GString *out, const struct recording *recording)
{
	const struct selection all = { 0 };
	OWNED(graph) graph = graph_collect(recording, &all, (struct graph_limits){ 0 }, NULL);
	OWNED(durations) durations = durations_new(false);

	if (graph)
		graph_text(out, graph);
	if (durations_add(durations, recording, &all, NULL))
		latency_details(out, durations, 0);
}

static void view_sharing(GString *out, const GPtrArray *recordings)
{
	OWNED(sharing_summary) summary =
		sharing_collect(recordings, &(struct selection){ 0 }, NULL);
	g_autoptr(json_object) root = json_object_new_object();

	if (!summary)
		return;
	sharing_text(out, summary, 0);
	sharing_json(root, summary);
}

static void view(struct recording *recording)
{
	static export_writer *const writers[] = { export_folded, export_html, export_svg,
						  export_speedscope, export_pprof };
	const struct report_options report = { .flat = true, .tree = true, .callers = "f" };
	g_autoptr(GPtrArray) notices = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GPtrArray) recordings = g_ptr_array_new();
	g_autoptr(GString) out = g_string_new(NULL);
	const struct profile_options options = { 0 };
	OWNED(profile) profile = profile_new();

	if (!profile_add(profile, recording, &options, NULL))
		return;
	profile_finish(profile);
	report_header(out, profile);
	report_notes(out, profile);
	report_text(out, profile, &report);
	report_json(out, profile, &report);
	report_csv(out, profile, &report);
	report_last_stacks(out, recording, NULL);
	view_timed_calls(out, recording);
	g_ptr_array_add(recordings, recording);
	view_sharing(out, recordings);
	for (size_t i = 0; profile->all.samples && i < G_N_ELEMENTS(writers); i++)
		writers[i](&(struct export_job){ profile, recordings, &options, "", "", out,
						 .notices = notices },
			   NULL);
}

/* Each chunk is a type and a blob, which get their checksum here: no search would guess it. */
static void run_recording(struct bytes input)
{
	OWNED_FD file = file_in_memory("recording", (struct bytes){ 0 }, NULL);
	OWNED_FD fd = output_adopt(file, "fuzz", NULL);
	g_autofree char *path = path_of(fd);
	struct cursor cursor = { .bytes = input };
	OWNED(recording) recording = NULL;

	for (unsigned i = 0; i < 32 && cursor_left(&cursor); i++) {
		enum chunk_type type = (enum chunk_type)cursor_uint(&cursor, 1);

		output_write_chunk(fd, type, decode_blob(&cursor));
	}
	recording = recording_open(path, NULL);
	if (recording)
		view(recording);
}

static void record(int fd)
{
	static const struct frame frames[] = { { TEXT + 20, 1, 0 }, { TEXT + 4, 1, FRAME_RETURN } };
	g_autoptr(json_object) info =
		json_tokener_parse("{\"accel\":\"kvm\",\"vcpus\":2,\"events\":[{\"requested\":"
				   "\"model-line-transfers\","
				   "\"used\":\"model-line-transfers\",\"period\":9}]}");
	struct sample_row sample = { 0 };
	struct values values = { 0 };
	OWNED(encoder) encoder = encoder_new(fd);
	OWNED(code) code = make_kernel();

	encoder_write_info(encoder, info);
	encoder_write_object(encoder, code);
	encoder_write_mark(encoder, (struct guest_time){ 1 }, MARK_PHASE, "phase");
	values_add(&values, (struct value){ "a", VALUE_TASK, 1, "b" });
	values_add(&values, (struct value){ "addr", VALUE_ADDRESS, TEXT + 8, "slab:c+0x8" });
	values_add(&values, (struct value){ "member", VALUE_TEXT, 0, "s.m" });
	values_add(&values, (struct value){ "cycles", VALUE_UNSIGNED, 9, NULL });
	values_add(&values, (struct value){ "other_addr", VALUE_ADDRESS, TEXT, "v+0x0" });
	sample.fields = encoder_add_fields(encoder, (struct bytes){ values.data, values.size });
	for (size_t depth = 0; depth <= G_N_ELEMENTS(frames); depth++) {
		sample.time_ns += sample.period = 9;
		encoder_add_sample(encoder, &sample, &(struct task){ 1, 2, "task" }, frames, depth);
	}
	encoder_flush(encoder);
	encoder_write_end(encoder);
}

static void seed_recording(GByteArray *out)
{
	OWNED_FD fd = file_in_memory("seed", (struct bytes){ 0 }, NULL);
	g_autofree char *path = path_of(fd);
	g_autoptr(GBytes) file = NULL;
	struct chunk_header header;
	struct cursor cursor;
	uint8_t plain[1024];

	record(fd);
	file = file_read(path, MIB, NULL);
	for (cursor = (struct cursor){ .bytes = bytes_of(file) }; cursor_left(&cursor);) {
		struct bytes stored = cursor_bytes(&cursor, sizeof(header));

		if (!stored.data)
			return;
		memcpy(&header, stored.data, sizeof(header));
		stored = cursor_bytes(&cursor, header.stored_size);
		ZSTD_decompress(plain, sizeof(plain), stored.data, stored.size);
		encode_uint(out, header.type, 1);
		encode_blob(out, (struct bytes){ plain, header.size });
	}
}

static void run_tprof(struct bytes input)
{
	const struct analysis_options options = { .by_symbol = input.size % 2, .pid = -1 };
	g_autoptr(GPtrArray) notices = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GString) out = g_string_new(NULL);
	OWNED(analysis) analysis = analysis_new(&options);
	OWNED(code) kernel = make_kernel();

	if (tprof_read_file(input, kernel, analysis_add, analysis, notices, NULL))
		analysis_report(out, analysis);
}

static void seed_tprof(GByteArray *out)
{
	const struct tprof_record records[] = { { 1, 1, 0, TPROF_KERNEL, TEXT + 20 },
						{ 2, 1, 3, 1 << TPROF_COUNTER_SHIFT, 0x1000 } };

	encode_bytes(out, records, sizeof(records));
}

static void run_proc_profile(struct bytes input)
{
	g_autoptr(GString) out = g_string_new(NULL);
	OWNED(code) kernel = make_kernel();
	struct proc_profile profile;
	OWNED(hits) hits = NULL;

	if (proc_profile_parse(&profile, input, true, NULL))
		hits = proc_profile_hits(&profile, NULL, kernel, NULL);
	for (int variant = 0; hits && variant < 8; variant++)
		ticks_report(out, hits,
			     &(struct ticks_options){ .step = profile.step,
						      .order = (enum ticks_order)(variant % 4),
						      .bins = variant & 1,
						      .counters = variant & 2,
						      .plot = variant & 4 },
			     NULL);
	proc_profile_clear(&profile);
}

static void seed_proc_profile(GByteArray *out)
{
	encode_uint(out, READPROFILE_STEP, 4);
	for (unsigned bin = 0; bin < TEXT_SIZE / READPROFILE_STEP; bin++)
		encode_uint(out, bin % 3, 4);
}

const struct fuzz_target fuzz_profile_targets[] = {
	{ "recording", run_recording, seed_recording },
	{ "tprof", run_tprof, seed_tprof },
	{ "proc-profile", run_proc_profile, seed_proc_profile },
	{ 0 },
};
