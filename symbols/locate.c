#include "symbols/locate.h"

#include <glob.h>

#include "symbols/package.h"
#include "x86/error.h"

/* The one file below @directory that @pattern matches. Sets @error only if there are several. */
static char *find_one(const char *directory, const char *pattern, GError **error)
{
	g_autoptr(GString) full = g_string_new(NULL);
	char *found = NULL;
	glob_t matches;

	for (const char *c = directory; *c; c++)
		g_string_append_printf(full, strchr("*?[{}\\", *c) ? "\\%c" : "%c", *c);
	g_string_append_printf(full, "/%s", pattern);
	if (glob(full->str, GLOB_BRACE, NULL, &matches) != 0)
		return NULL;
	if (matches.gl_pathc == 1)
		found = g_strdup(matches.gl_pathv[0]);
	else
		(void)fail(error, "'%s' holds several kernels\nName one of them, such as '%s'.",
			   directory, matches.gl_pathv[0]);
	globfree(&matches);
	return found;
}

static char *find_vmlinux(const char *directory)
{
	return find_one(directory, "vmlinux", NULL) ?:
		       find_one(directory, "usr/lib/debug/boot/vmlinux-*", NULL);
}

char *locate_vmlinux(const char *path, GError **error)
{
	if (package_is_deb(path))
		return package_extract(path, "*/vmlinux*", error);
	if (!g_file_test(path, G_FILE_TEST_IS_DIR))
		return g_strdup(path);
	return find_vmlinux(path) ?:
				    fail_null(error,
					      "there is no vmlinux in '%s'\nName a vmlinux, a build tree or a "
							   "-dbg package.",
					      path);
}

static bool search_root(struct kernel_files *files, const char *given, GError **error)
{
	g_autoptr(GError) several = NULL;

	files->vmlinux = find_vmlinux(files->root);
	files->image = find_one(files->root, "arch/x86/boot/bzImage", NULL);
	files->build_tree = files->image || files->vmlinux;
	if (!files->image)
		files->image = find_one(files->root, "{boot/,}vmlinuz-*", &several);
	if (!files->image && !several)
		files->image = find_one(files->root, "usr/lib/modules/*/vmlinuz", &several);
	if (several) {
		g_propagate_error(error, g_steal_pointer(&several));
		return false;
	}
	if (!files->image)
		files->image = g_steal_pointer(&files->vmlinux);
	return files->image ||
	       fail(error,
		    "there is no kernel in '%s': no arch/x86/boot/bzImage, "
		    "boot/vmlinuz-* or vmlinux\n"
		    "Build it with 'make bzImage', or name the package that has its vmlinuz.",
		    given);
}

bool locate_kernel(struct kernel_files *files, const char *kernel, const char *vmlinux,
		   GError **error)
{
	*files = (struct kernel_files){ 0 };
	if (package_is_deb(kernel)) {
		files->root = package_unpack(kernel, error);
		if (!files->root)
			return false;
	} else if (g_file_test(kernel, G_FILE_TEST_IS_DIR)) {
		files->root = g_strdup(kernel);
	} else {
		g_autofree char *real = realpath(kernel, NULL);

		files->image = g_strdup(kernel);
		files->root = g_canonicalize_filename("../..", real ?: "/");
	}
	if (!files->image && !search_root(files, kernel, error))
		return false;
	if (vmlinux) {
		g_free(files->vmlinux);
		files->vmlinux = locate_vmlinux(vmlinux, error);
	}
	return !vmlinux || files->vmlinux;
}

void kernel_files_clear(struct kernel_files *files)
{
	g_clear_pointer(&files->image, g_free);
	g_clear_pointer(&files->vmlinux, g_free);
	g_clear_pointer(&files->root, g_free);
}

static char *installed_modules(const char *root, const char *release)
{
	static const char *const places[] = { "lib/modules", "usr/lib/modules", "." };

	for (size_t i = 0; i < G_N_ELEMENTS(places) && !strchr(release, '/'); i++) {
		g_autofree char *path = g_build_filename(root, places[i], release, NULL);

		if (g_file_test(path, G_FILE_TEST_IS_DIR))
			return g_steal_pointer(&path);
	}
	return NULL;
}

char *locate_modules(const struct kernel_files *files, const char *given, const char *release,
		     GError **error)
{
	g_autofree char *root = NULL;

	if (!given)
		return installed_modules(files->root, release) ?:
			       files->build_tree	       ? g_strdup(files->root) :
								 installed_modules("/", release);
	if (package_is_deb(given))
		root = package_unpack(given, error);
	else if (g_file_test(given, G_FILE_TEST_IS_DIR))
		root = g_strdup(given);
	else
		(void)fail(error,
			   "--modules '%s' is neither a folder nor a package\nName a folder such "
			   "as /lib/modules/%s.",
			   given, release);
	return root ? installed_modules(root, release) ?: g_steal_pointer(&root) : NULL;
}
