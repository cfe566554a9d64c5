#include "symbols/image/locate.h"

#include <glob.h>

#include "base/error.h"
#include "symbols/image/package.h"
#include "symbols/image/wrapper.h"

#define BUILT_IMAGE "arch/x86/boot/bzImage"
#define COMPRESSED "{gz,bz2,lzma,xz,lzo,lz4,zst}"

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

/* By the first of @patterns that matches anything. */
static char *find_first(const char *directory, const char *const *patterns, GError **error)
{
	g_autoptr(GError) several = NULL;
	char *found = NULL;

	for (; *patterns && !found && !several; patterns++)
		found = find_one(directory, *patterns, &several);
	if (several)
		g_propagate_error(error, g_steal_pointer(&several));
	return found;
}

static const char *const vmlinux_places[] = { "vmlinux", "usr/lib/debug/boot/vmlinux-*",
					      "usr/lib/debug/lib/modules/*/vmlinux", NULL };

/* These take long to unpack, or may be stripped, so they serve only where nothing else does. */
static const char *const spare_vmlinux_places[] = {
	"vmlinux." COMPRESSED,
	"{boot/,}vmlinux-[0-9]*",
	"usr/lib/modules/*/{build/vmlinux,vmlinux,vmlinux." COMPRESSED "}",
	NULL,
};

static const char *const image_places[] = {
	BUILT_IMAGE,
	"{boot/,}vmlinuz-*",
	"usr/lib/modules/*/vmlinuz",
	"lib/modules/*/vmlinuz",
	"{boot/,}{vmlinuz,bzImage}",
	"{boot/,efi/,boot/efi/,}EFI/Linux/*.efi",
	NULL,
};

/* Where 'make O=FOLDER' left its files, if that is in the source tree @directory. */
static char *find_output_tree(const char *directory, GError **error)
{
	g_autofree char *image =
		find_one(directory, "{*,.[!.]*,build/*,.[!.]*/build}/" BUILT_IMAGE, error);

	return image ? g_strndup(image, strlen(image) - strlen("/" BUILT_IMAGE)) : NULL;
}

static char *find_vmlinux(const char *directory, GError **error)
{
	char *found = find_first(directory, vmlinux_places, NULL) ?:
			      find_first(directory, spare_vmlinux_places, NULL);
	g_autofree char *tree = found ? NULL : find_output_tree(directory, NULL);

	if (tree)
		found = find_one(tree, "vmlinux", NULL);
	return found ?:
		       fail_null(error,
				 "there is no vmlinux in '%s', or there are several\n"
				 "Name a vmlinux, a build tree or a package of debug data.",
				 directory);
}

char *locate_vmlinux(const char *path, GError **error)
{
	g_autofree char *found = NULL;

	if (package_recognize(path))
		found = package_extract(path, "*/vmlinux*", error);
	else if (g_file_test(path, G_FILE_TEST_IS_DIR))
		found = find_vmlinux(path, error);
	else
		found = g_strdup(path);
	return found ? wrapper_remove(found, error) : NULL;
}

/* Finding none is no error. */
static bool search_folder(struct kernel_files *files, GError **error)
{
	g_autofree char *beside_modules = find_one(files->root, "vmlinuz", NULL);
	g_autofree char *modules = find_one(files->root, "kernel", NULL);
	g_autoptr(GError) several = NULL;

	files->vmlinux = find_first(files->root, vmlinux_places, NULL);
	files->shipped = find_first(files->root, image_places, &several);
	files->holds_modules = files->vmlinux || (beside_modules && modules) ||
			       g_str_has_suffix(files->shipped ?: "", BUILT_IMAGE);
	if (!files->shipped && !several)
		files->shipped = g_steal_pointer(&files->vmlinux) ?:
					 find_first(files->root, spare_vmlinux_places, &several);
	return !several || fail(error, "%s", several->message);
}

static bool search_root(struct kernel_files *files, const char *given, GError **error)
{
	g_autoptr(GError) several = NULL;
	char *tree;

	if (!search_folder(files, error))
		return false;
	if (files->shipped)
		return true;
	tree = find_output_tree(files->root, &several);
	if (several)
		return fail(error, "%s", several->message);
	if (!tree)
		return fail(error,
			    "there is no kernel in '%s': no " BUILT_IMAGE ", vmlinuz or vmlinux\n"
			    "Build it with 'make bzImage', or name the folder of 'make O=' or the "
			    "package that has its vmlinuz.",
			    given);
	g_free(files->root);
	files->root = tree;
	return search_folder(files, error);
}

static void take_file(struct kernel_files *files, const char *path)
{
	g_autofree char *real = realpath(path, NULL);

	files->shipped = g_strdup(path);
	files->holds_modules = real && g_str_has_suffix(real, "/" BUILT_IMAGE);
	files->root = g_canonicalize_filename(files->holds_modules ? "../../../.." : "../..",
					      real ?: "/");
}

bool locate_kernel(struct kernel_files *files, const char *kernel, const char *vmlinux,
		   GError **error)
{
	*files = (struct kernel_files){ 0 };
	if (package_recognize(kernel))
		files->root = package_unpack(kernel, error);
	else if (g_file_test(kernel, G_FILE_TEST_IS_DIR))
		files->root = g_strdup(kernel);
	else
		take_file(files, kernel);
	if (!files->root || (!files->shipped && !search_root(files, kernel, error)))
		return false;
	files->image = wrapper_remove(files->shipped, error);
	if (files->image && vmlinux) {
		g_free(files->vmlinux);
		files->vmlinux = locate_vmlinux(vmlinux, error);
	}
	return files->image && (!vmlinux || files->vmlinux);
}

void kernel_files_clear(struct kernel_files *files)
{
	g_clear_pointer(&files->shipped, g_free);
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
			       files->holds_modules	       ? g_strdup(files->root) :
								 installed_modules("/", release);
	if (package_recognize(given))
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
