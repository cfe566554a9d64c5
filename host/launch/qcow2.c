#include "host/launch/qcow2.h"

#include <errno.h>
#include <poll.h>

#include "base/advice.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "host/output/file_rule.h"

#define INSPECTOR "qemu-img"
#define DAEMON "qemu-storage-daemon"
#define MAX_LAYERS 16
#define START_TIMEOUT_MS 60000

bool image_options_check(const struct image_options *options, GError **error)
{
	if (options->format && strcmp(options->format, "raw") != 0 &&
	    strcmp(options->format, "qcow2") != 0)
		return fail(error, "unknown disk format '%s'\nUse raw or qcow2.", options->format);
	return !options->backing_folder ||
	       g_file_test(options->backing_folder, G_FILE_TEST_IS_DIR) ||
	       fail(error, "--backing-dir '%s' is not a folder", options->backing_folder);
}

bool qcow2_is_meant(const char *path, const struct image_options *options)
{
	return options->format ? strcmp(options->format, "qcow2") == 0 :
				 g_str_has_suffix(path, ".qcow2");
}

static bool require(const char *program, GError **error)
{
	g_autofree char *path = g_find_program_in_path(program);

	return path || fail(error, "cannot find %s, which a qcow2 image needs\n%s", program,
			    advice_install(PACKAGE_QEMU_TOOLS));
}

/* This opens no backing file. @path is absolute, so QEMU sees no protocol in it. */
static json_object *inspect(const char *path, GError **error)
{
	OWNED_FD output = file_in_memory("image-info", (struct bytes){ 0 }, error);
	g_autofree char *words = NULL;
	json_object *info = NULL;
	OWNED_CHILD child;
	int status;

	child_init(&child, INSPECTOR);
	child_add_all(&child,
		      (char *[]){ "info", "--output=json", "-f", "qcow2", (char *)path, NULL });
	child.stream_fds[STDOUT_FILENO] = output;
	status = output < 0 ? -1 : child_run(&child, error);
	if (status == 0 && lseek(output, 0, SEEK_SET) == 0)
		info = json_object_from_fd(output);
	if (info || status < 0)
		return info;
	words = child_last_words(&child);
	return fail_null(error, "%s\nSee what 'qemu-img check' says of it.", words);
}

static bool check_layer(json_object *info, GError **error)
{
	if (json_object_get_boolean(json_get(info, "/encrypted")))
		return fail(error, "it is encrypted\nMake a plain copy with 'qemu-img convert'.");
	if (json_get(info, "/format-specific/data/data-file"))
		return fail(error, "it keeps its data in another file\n"
				   "Make one file of them with 'qemu-img convert'.");
	if (json_object_get_boolean(json_get(info, "/format-specific/data/corrupt")))
		return fail(error,
			    "it is marked as damaged\nMend it with 'qemu-img check -r all'.");
	return true;
}

static bool lies_in(const char *path, const char *folder)
{
	g_autofree char *real = folder ? realpath(folder, NULL) : NULL;

	return real && file_is_below(path, real);
}

static bool add_backing(GPtrArray *chain, json_object *info, const struct image_options *options,
			GError **error)
{
	const char *name = json_get_string(info, "/backing-filename");
	const char *format = json_get_string(info, "/backing-filename-format");
	g_autofree char *home = g_path_get_dirname(chain->pdata[0]);
	g_autofree char *beside = g_path_get_dirname(chain->pdata[chain->len - 1]);
	g_autofree char *joined = g_build_filename(*name == '/' ? "/" : beside, name, NULL);
	g_autofree char *shown = text_escape(name);
	g_autofree char *path = realpath(joined, NULL);

	if (!path || !g_file_test(path, G_FILE_TEST_IS_REGULAR))
		return fail(error,
			    "its backing file '%s' is missing, or is not a file\n"
			    "Put it back, or name another with 'qemu-img rebase -u'.",
			    shown);
	if (!lies_in(path, home) && !lies_in(path, options->backing_folder))
		return fail(error,
			    "its backing file '%s' lies outside the image's folder\n"
			    "If the guest may read it, name its folder with --backing-dir.",
			    shown);
	if (strcmp(format, "raw") != 0 && strcmp(format, "qcow2") != 0)
		return fail(error,
			    "it does not say that its backing file '%s' is raw or qcow2\n"
			    "State which with 'qemu-img rebase -u -b FILE -F FORMAT'.",
			    shown);
	if (chain->len == MAX_LAYERS)
		return fail(error,
			    "it has more than %d layers, or they form a loop\n"
			    "Make one file of them with 'qemu-img convert'.",
			    MAX_LAYERS);
	g_ptr_array_add(chain, g_steal_pointer(&path));
	return true;
}

/* Adds to @chain the path of the image, and then those of its backing files. */
static bool follow(GPtrArray *chain, bool *ends_raw, const char *path,
		   const struct image_options *options, GError **error)
{
	char *real = realpath(path, NULL);

	if (!real)
		return fail(error, "%s", g_strerror(errno));
	g_ptr_array_add(chain, real);
	if (!g_file_test(real, G_FILE_TEST_IS_REGULAR))
		return fail(error, "it is not a regular file");
	if (!require(INSPECTOR, error))
		return false;
	for (*ends_raw = false; !*ends_raw;) {
		g_autoptr(json_object) info = inspect(chain->pdata[chain->len - 1], error);

		if (!info || !check_layer(info, error))
			return false;
		if (!*json_get_string(info, "/backing-filename"))
			break;
		if (!add_backing(chain, info, options, error))
			return false;
		*ends_raw = strcmp(json_get_string(info, "/backing-filename-format"), "raw") == 0;
	}
	return true;
}

void qcow2_list_backing_files(const char *path, const struct image_options *options,
			      GStrvBuilder *list)
{
	g_autoptr(GPtrArray) chain = g_ptr_array_new_with_free_func(g_free);
	bool ends_raw;

	if (follow(chain, &ends_raw, path, options, NULL))
		for (guint i = 1; i < chain->len; i++)
			g_strv_builder_add(list, chain->pdata[i]);
}

/* Every layer is spelt out, so that the daemon follows no name and guesses no format itself. */
static void add_layers(struct child *daemon, const GPtrArray *chain, bool ends_raw, bool writable)
{
	for (guint i = chain->len; i-- > 0;) {
		g_autoptr(GString) path = g_string_new(chain->pdata[i]);
		bool last = i == chain->len - 1;
		g_autofree char *backing = !last    ? g_strdup_printf(",backing=layer%u", i + 1) :
					   ends_raw ? g_strdup("") :
						      NULL;
		const char *read_only = writable && !i ? "off" : "on";

		g_string_replace(path, ",", ",,", 0);
		child_add(daemon,
			  "--blockdev=driver=file,node-name=file%u,read-only=%s,filename=%s", i,
			  read_only, path->str);
		if (backing)
			child_add(
				daemon,
				"--blockdev=driver=%s,node-name=layer%u,read-only=%s,file=file%u%s",
				last ? "raw" : "qcow2", i, read_only, i, backing);
		else /* only JSON can say that there is none */
			child_add(daemon,
				  "--blockdev={\"driver\":\"qcow2\",\"node-name\":\"layer%u\","
				  "\"read-only\":%s,\"file\":\"file%u\",\"backing\":null}",
				  i, writable && !i ? "false" : "true", i);
	}
}

/* An NBD server speaks first. */
static bool await_greeting(struct child *daemon, int connection, GError **error)
{
	struct pollfd wait = { connection, POLLIN, 0 };
	g_autofree char *words = NULL;

	if (TEMP_FAILURE_RETRY(poll(&wait, 1, START_TIMEOUT_MS)) == 1 && wait.revents == POLLIN)
		return true;
	child_stop(daemon);
	words = child_last_words(daemon);
	return fail(error, "%s\nSee what 'qemu-img check' says of it.", words);
}

int qcow2_serve(struct child *daemon, const char *path, const struct image_options *options,
		bool writable, const char *export, GError **error)
{
	g_autoptr(GPtrArray) chain = g_ptr_array_new_with_free_func(g_free);
	bool ends_raw;
	OWNED_FD listener = -1;
	OWNED_FD connection = -1;

	if (!follow(chain, &ends_raw, path, options, error) || !require(DAEMON, error) ||
	    !child_listen(&listener, &connection, error))
		return -1;
	child_init(daemon, DAEMON);
	add_layers(daemon, chain, ends_raw, writable);
	child_add(daemon, "--nbd-server=addr.type=fd,addr.str=%d,max-connections=1",
		  child_pass(daemon, listener));
	child_add(daemon, "--export=type=nbd,id=disk,node-name=layer0,name=%s,writable=%s", export,
		  writable ? "on" : "off");
	if (!child_spawn(daemon, NULL, NULL, error))
		return -1;
	fd_close(&listener);
	return await_greeting(daemon, connection, error) ? fd_steal(&connection) : -1;
}
