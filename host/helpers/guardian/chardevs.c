#include "host/helpers/guardian/chardevs.h"

#include "base/error.h"

static json_object *item(json_object *list, size_t index)
{
	return json_object_array_get_idx(json_get(list, "/return"), index);
}

const char *chardevs_find(json_object *list, const char *label)
{
	for (size_t i = 0; i < json_get_length(list, "/return"); i++)
		if (strcmp(json_get_string(item(list, i), "/label"), label) == 0)
			return json_get_string(item(list, i), "/filename");
	return NULL;
}

/* The first stub leaves a chardev of this kind for good. */
static bool has_had_stub(json_object *list)
{
	for (size_t i = 0; i < json_get_length(list, "/return"); i++)
		if (strcmp(json_get_string(item(list, i), "/filename"), "gdb") == 0)
			return true;
	return false;
}

/* The devices and the command line, which name the chardevs that they use. */
static char *list_users(struct monitor *monitor)
{
	g_autoptr(json_object) devices = monitor->call(
		monitor, qmp_request("human-monitor-command", "command-line", "info qtree", NULL),
		-1, NULL);
	g_autoptr(json_object) vcpus =
		monitor->call(monitor, qmp_request("query-cpus-fast", NULL), -1, NULL);
	g_autofree char *path = g_strdup_printf("/proc/%d/cmdline",
						(int)json_get_number(vcpus, "/return/0/thread-id"));
	g_autofree char *words = NULL;
	size_t size = 0;

	g_file_get_contents(path, &words, &size, NULL);
	for (size_t i = 0; i < size; i++)
		words[i] = (char)(words[i] ?: ' ');
	return g_strconcat(json_get_string(devices, "/return"), words, NULL);
}

static bool mentions(const char *users, const char *before, const char *label)
{
	g_autofree char *escaped = g_regex_escape_string(label, -1);
	g_autofree char *pattern = g_strconcat(before, escaped, "[\", ]", NULL);

	return g_regex_match_simple(pattern, users, 0, 0);
}

/* A multiplexer NAME is the one user of NAME-base. */
static bool is_behind_multiplexer(json_object *list, const char *label)
{
	g_autofree char *front = g_str_has_suffix(label, "-base") ?
					 g_strndup(label, strlen(label) - strlen("-base")) :
					 NULL;

	return front && g_strcmp0(chardevs_find(list, front), "mux") == 0;
}

static bool is_explained(json_object *list, const char *label, const char *users)
{
	if (mentions(users, "-gdb chardev:", label))
		return false;
	/* QEMU makes these up for its default devices, and for options such as -serial. */
	if (g_regex_match_simple("^((serial|parallel)[0-9]+|debugcon|qtest)$", label, 0, 0) &&
	    !mentions(users, "-chardev \\S*id=", label))
		return true;
	/* QEMU and libvirt make these up, for monitors and devices. */
	return g_regex_match_simple("^(#|compat_monitor|char(monitor|serial|channel|net|rng)|chr-)",
				    label, 0, 0) ||
	       is_behind_multiplexer(list, label) ||
	       mentions(users, "(=|= \"|\":\"|chardev:|-mon )(?<!id=)(?<!\"id\":\")", label);
}

/* QEMU does not say what uses a chardev. One that is in use by nothing else is taken for a stub. */
bool chardevs_check_no_stub(struct monitor *monitor, json_object *list, GError **error)
{
	g_autofree char *users = has_had_stub(list) ? list_users(monitor) : NULL;

	for (size_t i = 0; users && i < json_get_length(list, "/return"); i++) {
		const char *label = json_get_string(item(list, i), "/label");

		if (json_object_get_boolean(json_get(item(list, i), "/frontend-open")) &&
		    !is_explained(list, label, users))
			return fail(error,
				    "'%s' seems to have a gdb stub already, on the chardev '%s'\n"
				    "The monitor command 'gdbserver none' removes "
				    "it. " MONITOR_PAUSE_ADVICE,
				    monitor->name, label);
	}
	return true;
}

/* "unix:/var/lib/libvirt/qemu/domain-1-NAME/monitor.sock,server=on" */
char *chardevs_monitor_folder(struct monitor *monitor)
{
	g_autoptr(json_object) list =
		monitor->call(monitor, qmp_request("query-chardev", NULL), -1, NULL);

	for (size_t i = 0; i < json_get_length(list, "/return"); i++) {
		const char *path = strstr(json_get_string(item(list, i), "/filename"), "unix:/");

		if (path && strstr(json_get_string(item(list, i), "/label"), "mon"))
			return g_path_get_dirname(path + strlen("unix:"));
	}
	return NULL;
}
