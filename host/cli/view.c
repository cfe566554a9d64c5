#include "host/cli/view.h"

#include "base/text.h"
#include "host/profile/fields.h"
#include "host/profile/sources.h"
#include "host/report/report.h"
#include "symbols/image/elf_symbols.h"
#include "symbols/image/locate.h"

struct view *view_new(void)
{
	struct view *view = g_new0(struct view, 1);
	struct selection *selection = &view->options.selection;
	const GOptionEntry entries[VIEW_MAX_OPTIONS] = {
		OPTION_LIST("input", 'i', &view->inputs, "FILE", "A recording; the same as FILE"),
		OPTION_HABIT("stdio", 0, &view->stdio),
		OPTION_TEXT("event", 'e', &selection->event, "NAME",
			    "The event, of several that were recorded"),
		OPTION_LIST("task", 0, &selection->tasks, "TASK",
			    "Only this task: a name with wildcards, a pid or a tid"),
		OPTION_LIST("vcpu", 0, &selection->vcpus, "N", "Only this vCPU"),
		OPTION_LIST("module", 0, &selection->modules, "NAME",
			    "Only samples in this module, program or vmlinux"),
		OPTION_LIST("context", 0, &selection->contexts, "NAME",
			    "Only task, softirq, hardirq, nmi, irqs-off, user or kernel"),
		OPTION_LIST("phase", 0, &selection->phases, "NAME",
			    "Only this phase of tprof-mark"),
		OPTION_TEXT("time", 0, &selection->time, "FROM-TO",
			    "Only these seconds of the profile"),
		OPTION_TEXT("filter", 0, &selection->filter, "EXPR",
			    "Only hits whose fields pass, as in ftrace"),
		OPTION_TEXT("weight", 0, &selection->weight, "FIELD",
			    "Weigh each hit by this field"),
		OPTION_FLAG("inline", 0, &view->inlined, "Show inlined functions as frames"),
		OPTION_FLAG("no-demangle", 0, &view->mangled,
			    "Show C++ and Rust names as their symbols"),
		OPTION_TEXT("vmlinux", 0, &view->vmlinux, "FILE", "The kernel with its debug data"),
		OPTION_LIST("debug", 0, &view->debug, "PATH",
			    "Debug data: a file, a build tree or a -dbg package"),
	};

	memcpy(view->entries, entries, sizeof(entries));
	view->places = g_ptr_array_new();
	view->recordings = g_ptr_array_new_with_free_func((GDestroyNotify)recording_free);
	return view;
}

void view_free(struct view *view)
{
	cli_free_options(view->entries);
	g_ptr_array_unref(view->places);
	g_ptr_array_unref(view->recordings);
	g_free(view);
}

/* A vmlinux that is named must be the right one; other places are only searched. */
static bool check_vmlinux(const char *vmlinux, const struct recording *recording, GError **error)
{
	const char *build_id = recording->facts->kernel.build_id;
	g_autofree char *path = locate_vmlinux(vmlinux, error);
	OWNED(elf_file) elf = path ? elf_symbols_open_vmlinux(path, build_id, error) : NULL;

	if (!elf)
		g_prefix_error(error, "for '%s': ", recording->path);
	return elf;
}

static bool collect_places(struct view *view, GError **error)
{
	if (view->vmlinux)
		g_ptr_array_add(view->places, view->vmlinux);
	for (char **place = view->debug; place && *place; place++) {
		if (!g_file_test(*place, G_FILE_TEST_EXISTS))
			return fail(error, "--debug '%s' does not exist", *place);
		g_ptr_array_add(view->places, *place);
	}
	g_ptr_array_add(view->places, NULL);
	view->options.debug_places = (char **)view->places->pdata;
	return true;
}

static bool has_build(const struct view *view, const char *build_id)
{
	for (guint i = 0; i < view->recordings->len; i++) {
		const GPtrArray *objects =
			((struct recording *)view->recordings->pdata[i])->objects;

		for (guint j = 1; j < objects->len; j++)
			if (strcmp(((struct code *)objects->pdata[j])->build_id, build_id) == 0)
				return true;
	}
	return false;
}

static void warn_of_other_builds(const struct view *view, struct profile *profile)
{
	for (char **place = view->debug; place && *place; place++) {
		OWNED(elf_file) elf = elf_symbols_open(*place);
		g_autofree char *build_id =
			elf ? elf_build_id_string(elf_file_build_id(elf)) : NULL;

		if (elf && (!*build_id || !has_build(view, build_id)))
			text_add(profile->warnings,
				 "--debug '%s' is not used: no sampled code has its build id, %s\n"
				 "Give the file that was made with the code that ran.",
				 *place, *build_id ? build_id : "which is missing");
	}
}

static bool open_each(struct view *view, char **paths, GError **error)
{
	for (; paths && *paths; paths++) {
		struct recording *recording = recording_open(*paths, error);

		if (!recording)
			return false;
		g_ptr_array_add(view->recordings, recording);
		recording->mangled = view->mangled;
		if ((view->vmlinux && !check_vmlinux(view->vmlinux, recording, error)) ||
		    !fields_check(&view->options, recording, error))
			return false;
		sources_name_user_code(recording, view->debug);
	}
	return true;
}

bool view_open(struct view *view, char **paths, GError **error)
{
	view->options.inlined = view->inlined;
	if (!selection_check(&view->options.selection, error) || !collect_places(view, error))
		return false;
	if (*paths || view->inputs)
		return open_each(view, view->inputs, error) && open_each(view, paths, error);
	if (!g_file_test(DEFAULT_RECORDING, G_FILE_TEST_EXISTS))
		return fail(error, "there is no " DEFAULT_RECORDING " here\n"
				   "Name a recording, or make one with 'tprof-vm --kernel IMAGE'.");
	return open_each(view, (char *[]){ DEFAULT_RECORDING, NULL }, error);
}

struct file_rule *view_files(const struct view *view)
{
	struct file_rule *files = file_rule_new();

	for (guint i = 0; i < view->recordings->len; i++)
		file_rule_add_input(files, FILE_READ, "the recording",
				    ((const struct recording *)view->recordings->pdata[i])->path);
	file_rule_add_input(files, FILE_READ, "--vmlinux", view->vmlinux);
	file_rule_add_inputs(files, FILE_READ, "--debug", view->debug);
	return files;
}

static void explain_emptiness(const struct view *view, struct profile *profile)
{
	const struct selection *selection = &view->options.selection;

	if (!profile->passed_over.samples)
		text_add(profile->warnings, "the recording has no samples of this event");
	else if (selection->tasks && !*profile->facts->task_source)
		text_add(profile->warnings, "the recording has no tasks: the kernel has no BTF\n"
					    "Record with --vmlinux or --agent.");
	else
		text_add(profile->warnings,
			 "none of the %s samples passes the filters\n"
			 "--sort task, vcpu, module, context or phase shows what there is.",
			 text_count(profile->passed_over.samples).text);
}

struct profile *view_profile(struct view *view, GError **error)
{
	OWNED(profile) profile = profile_new();

	for (guint i = 0; i < view->recordings->len; i++)
		if (!profile_add(profile, view->recordings->pdata[i], &view->options, error))
			return NULL;
	profile_finish(profile);
	if (!profile->all.samples)
		explain_emptiness(view, profile);
	warn_of_other_builds(view, profile);
	cli_say_all(profile->warnings);
	return g_steal_pointer(&profile);
}

void view_say_header(const struct profile *profile)
{
	g_autoptr(GString) header = g_string_new(NULL);

	report_header(header, profile);
	fputs(header->str, stderr);
}
