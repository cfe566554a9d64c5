#include "host/attach/attachment.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "host/attach/kallsyms.h"
#include "host/profile/clock.h"
#include "symbols/foreign.h"
#include "x86/error.h"

#define SEARCH_INTERVAL_NS NS_PER_S
#define MAX_KERNELS 16

static void note(struct attachment *attachment, char *text)
{
	g_ptr_array_add(attachment->notes, text);
}

const struct kernel *attachment_kernel(const struct attachment *attachment)
{
	return attachment->kernels->pdata[attachment->kernels->len - 1];
}

static void add_kernel(struct attachment *attachment, struct kernel *kernel)
{
	g_ptr_array_add(attachment->kernels, kernel);
	for (guint i = 0; i < kernel->notices->len; i++)
		note(attachment, g_strdup(kernel->notices->pdata[i]));
}

/* One stop. Clears @image if no vCPU maps one. A @foreign kernel is checked against the code. */
static bool look(struct attachment *attachment, struct running_image *image, struct kernel *foreign,
		 GError **error)
{
	struct domain *domain = attachment->domain;
	g_autofree struct regs *regs = g_new0(struct regs, domain->vcpus);
	struct guest_ram ram = memory_pages(attachment->memory);
	bool found = false, fits = true;
	struct paging paging;

	if (domain_enter(domain, regs) != GDB_STOPPED)
		return fail(error, "'%s' has stopped running", domain->name);
	memory_forget(attachment->memory);
	for (unsigned i = 0; i < domain->vcpus && !found; i++) {
		if (!regs_long_mode(&regs[i]))
			continue;
		paging_enter(&paging, &ram, &regs[i]);
		found = running_image_find(&paging, image);
		if (!found)
			continue;
		memory_keep_page(attachment->memory, paging.root_gpa);
		attachment->kernel_regs = (struct regs){ .ip = image->start_gva,
							 .cr3 = MEMORY_KEPT_GPA,
							 .cr4 = regs[i].cr4,
							 .efer = regs[i].efer };
	}
	if (!found)
		*image = (struct running_image){ 0 };
	paging_enter(&paging, &ram, &regs[0]);
	if (foreign)
		fits = foreign_kernel_check(foreign, &paging, error);
	domain_leave(domain);
	return fits;
}

static struct kernel *load_linux(struct attachment *attachment,
				 const struct kernel_sources *sources, GError **error)
{
	if (attachment->image.size)
		return running_kernel_load(
			&attachment->image,
			(struct running_reader){ memory_read, attachment->memory }, sources, error);
	g_set_error(error, TPROF_ERROR, TPROF_ERROR_NOT_LINUX, "no vCPU maps a kernel");
	return NULL;
}

static bool load_foreign(struct attachment *attachment, GError **error)
{
	OWNED(kernel) kernel = foreign_kernel_load(&attachment->sources, error);

	/* Those are for when Linux has booted, at an address that is not known yet. */
	if (kernel && symtab_find(kernel->symtab, "start_kernel")) {
		kernel_free(kernel);
		kernel = foreign_kernel_load(&(struct kernel_sources){ 0 }, error);
	}
	if (!kernel || !look(attachment, &(struct running_image){ 0 }, kernel, error))
		return false;
	if (!kernel->symtab->functions->len)
		note(attachment, g_strdup("the guest does not run Linux, or not yet, so it is "
					  "profiled by address\n"
					  "--vmlinux or --map gives the names of another kernel."));
	add_kernel(attachment, g_steal_pointer(&kernel));
	return true;
}

static bool use_kallsyms(struct attachment *attachment, char *text)
{
	attachment->sources.map_text = attachment->kallsyms = text;
	attachment->sources.map = "/proc/kallsyms of the guest";
	return text;
}

static bool find_first_kernel(struct attachment *attachment, GError **error)
{
	g_autoptr(GError) failure = NULL;
	struct kernel *kernel;

	if (attachment->options->qemu_agent &&
	    !use_kallsyms(attachment, kallsyms_from_qemu_agent(attachment->domain, error)))
		return false;
	if (!look(attachment, &attachment->image, NULL, error))
		return false;
	kernel = load_linux(attachment, &attachment->sources, &failure);
	if (g_error_matches(failure, TPROF_ERROR, TPROF_ERROR_NOT_LINUX))
		return load_foreign(attachment, error);
	if (g_error_matches(failure, TPROF_ERROR, TPROF_ERROR_NO_SYMBOLS) &&
	    attachment->agent_fd >= 0) {
		g_clear_error(&failure);
		if (use_kallsyms(attachment, kallsyms_from_agent(attachment->agent_fd, &failure)))
			kernel = load_linux(attachment, &attachment->sources, &failure);
	}
	if (!kernel)
		return fail(error, "%s", failure->message);
	if (attachment->kallsyms)
		kernel->symbol_source =
			attachment->options->qemu_agent ? "qemu-guest-agent" : "agent";
	add_kernel(attachment, kernel);
	return true;
}

static bool connect_agent(struct attachment *attachment, GError **error)
{
	const char *path = attachment->options->agent_socket;
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (!path)
		return true;
	g_strlcpy(address.sun_path, path, sizeof(address.sun_path));
	attachment->agent_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	return connect(attachment->agent_fd, (struct sockaddr *)&address, sizeof(address)) == 0 ||
	       fail(error, "cannot connect to --agent-socket '%s': %s", path, g_strerror(errno));
}

static bool check_mode(struct attachment *attachment, GError **error)
{
	const char *obstacle = memory_obstacle(attachment->memory);
	const struct domain *domain = attachment->domain;

	if (attachment->options->no_stacks && !domain->kvm)
		return fail(error,
			    "--no-stacks needs a kvm domain: on '%s' it would sample the emulator\n"
			    "Leave it out.",
			    domain->name);
	if (attachment->options->no_stacks && obstacle)
		return fail(error,
			    "--no-stacks needs access to QEMU's threads, and %s\nRun it as root, "
			    "or leave it out.",
			    obstacle);
	if (obstacle)
		note(attachment,
		     g_strdup_printf("%s, so it is read through the gdb stub, which is slow\n"
				     "Run as root, or with CAP_SYS_PTRACE, for more samples.",
				     obstacle));
	if (!domain->kvm)
		note(attachment,
		     g_strdup("the domain is emulated: times are not a real CPU's, and the self "
			      "time of short functions is charged to their callers"));
	return true;
}

void attachment_take_notes(struct attachment *attachment, GPtrArray *notes)
{
	g_ptr_array_extend_and_steal(notes, attachment->notes);
	attachment->notes = g_ptr_array_new_with_free_func(g_free);
}

struct attachment *attachment_open(const struct attach_options *options, const char *vmlinux,
				   const char *map, GPtrArray *notes, GError **error)
{
	OWNED(attachment) attachment = g_new0(struct attachment, 1);
	struct pauses *pauses;

	attachment->options = options;
	attachment->agent_fd = -1;
	attachment->sources = (struct kernel_sources){ .vmlinux = vmlinux, .map = map };
	attachment->kernels = g_ptr_array_new_with_free_func((GDestroyNotify)kernel_free);
	attachment->notes = g_ptr_array_new_with_free_func(g_free);
	if (!connect_agent(attachment, error) ||
	    !(attachment->domain =
		      domain_open(options->domain, options->uri, !options->no_stacks, error)))
		return NULL;
	if (options->only_threads)
		return g_steal_pointer(&attachment);
	if (!(attachment->memory = memory_open(attachment->domain, error)) ||
	    !check_mode(attachment, error) || !find_first_kernel(attachment, error))
		return NULL;
	pauses = attachment->domain->pauses;
	attachment->setup_pause_ns = pauses->total_ns;
	pauses->count = pauses->total_ns = pauses->longest_ns = 0;
	attachment_take_notes(attachment, notes);
	return g_steal_pointer(&attachment);
}

void attachment_free(struct attachment *attachment)
{
	if (!attachment)
		return;
	memory_free(attachment->memory);
	domain_free(attachment->domain);
	fd_close(&attachment->agent_fd);
	g_free(attachment->kallsyms);
	g_ptr_array_unref(attachment->kernels);
	g_ptr_array_unref(attachment->notes);
	g_free(attachment);
}

/* The user's files may be of the kernel before, so a kernel that does not fit them does without. */
static struct kernel *load_next_kernel(struct attachment *attachment)
{
	const struct kernel_sources *given = &attachment->sources;
	struct kernel *kernel =
		given->vmlinux || given->map ? load_linux(attachment, given, NULL) : NULL;

	return kernel ?: load_linux(attachment, &(struct kernel_sources){ 0 }, NULL);
}

bool attachment_follow(struct attachment *attachment, struct sampler *sampler)
{
	const struct kernel *present = attachment_kernel(attachment);
	bool stale_table = !attachment->domain->gdb && !attachment->kernel_regs.efer;
	OWNED(kernel) kernel = NULL;
	struct running_image image;

	if ((!sampler->adrift && !stale_table) || clock_now_ns() < attachment->next_search_ns ||
	    attachment->kernels->len == MAX_KERNELS)
		return false;
	attachment->next_search_ns = clock_now_ns() + SEARCH_INTERVAL_NS;
	if (!look(attachment, &image, NULL, NULL) ||
	    memcmp(&image, &attachment->image, sizeof(image)) == 0)
		return false;
	attachment->image = image;
	kernel = load_next_kernel(attachment);
	if (!kernel || g_strcmp0(kernel->banner, present->banner) == 0)
		return true;
	note(attachment, g_strdup_printf("the guest booted %s during the run", kernel->release));
	sampler_set_kernel(sampler, kernel);
	add_kernel(attachment, g_steal_pointer(&kernel));
	return true;
}
