#include "host/attach/attachment.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"
#include "base/text.h"
#include "host/attach/kallsyms.h"
#include "symbols/image/foreign.h"
#include "symbols/image/locate.h"

#define SEARCH_INTERVAL_NS NS_PER_S
#define MAX_KERNELS 16

static const struct kernel *attachment_kernel(const struct attachment *attachment)
{
	return attachment->kernels->pdata[attachment->kernels->len - 1];
}

static void add_kernel(struct attachment *attachment, struct kernel *kernel)
{
	LOCKED(&attachment->lock);

	g_ptr_array_add(attachment->kernels, kernel);
	for (guint i = 0; i < kernel->notices->len; i++)
		g_ptr_array_add(attachment->notes, g_strdup(kernel->notices->pdata[i]));
}

void attachment_survey(struct attachment *attachment)
{
	LOCKED(&attachment->lock);
	GArray *ranges = process_new_ranges(attachment->process);

	process_find_new_vcpus(attachment->process);
	if (ranges)
		attachment->memory_size = memory_set_ranges(attachment->memory, ranges);
	attachment->guest.vcpus = attachment->process->vcpu_count;
}

struct kernel_search {
	struct running_image *image;
	struct kernel *foreign; /* or NULL; is checked against the first vCPU's code */
	GError *misfit;
};

/* Returns whether the search is over. */
static bool look_at(struct attachment *attachment, struct kernel_search *search,
		    const struct regs *regs)
{
	struct guest_ram ram = memory_pages(attachment->memory);
	struct paging paging;

	memory_forget(attachment->memory);
	paging_enter(&paging, &ram, regs);
	if (search->foreign)
		foreign_kernel_check(g_steal_pointer(&search->foreign), &paging, &search->misfit);
	paging_enter(&paging, &ram, regs);
	if (!regs_long_mode(regs) || !running_image_find(&paging, search->image)) {
		*search->image = (struct running_image){ 0 };
		return false;
	}
	memory_keep_page(attachment->memory, paging.root_gpa);
	attachment->kernel_regs = (struct regs){ .ip = search->image->start_gva,
						 .cr3 = MEMORY_KEPT_GPA,
						 .cr4 = regs->cr4,
						 .efer = regs->efer };
	return true;
}

static bool look_by_monitor(struct attachment *attachment, struct kernel_search *search,
			    GError **error)
{
	struct domain *domain = attachment->domain;
	g_autofree struct regs *regs = g_new0(struct regs, domain->vcpus);

	if (domain_enter(domain, regs) != GDB_STOPPED)
		return fail(error, "'%s' has stopped running", domain->name);
	for (unsigned i = 0; i < domain->vcpus && !look_at(attachment, search, &regs[i]); i++)
		;
	if (domain->gdb)
		gdb_continue(domain->gdb);
	return true;
}

static bool look_by_tracer(struct attachment *attachment, struct kernel_search *search,
			   GError **error)
{
	struct tracer_client *tracer = attachment->tracer;
	bool seen = false, found = false;
	struct regs regs;

	attachment_survey(attachment);
	for (unsigned i = 0; i < attachment->process->vcpu_count && !found; i++) {
		if (!tracer_client_stop_vcpu(tracer, i, &regs))
			continue;
		seen = true;
		found = look_at(attachment, search, &regs);
		tracer_client_ask(tracer, TRACER_RESUME, i);
	}
	return tracer_client_check(tracer, attachment->name, error) &&
	       (seen || fail(error,
			     "'%s' is not running: no vCPU enters the guest\nResume it; tprof-vm "
			     "leaves that to you.",
			     attachment->name));
}

/* Clears @image if no vCPU maps one. A @foreign kernel is checked against the code. */
static bool look(struct attachment *attachment, struct running_image *image, struct kernel *foreign,
		 GError **error)
{
	struct kernel_search search = { image, .foreign = foreign };
	bool seen =
		(attachment->tracer ? look_by_tracer : look_by_monitor)(attachment, &search, error);

	if (search.misfit)
		g_propagate_error(seen ? error : NULL, search.misfit);
	return seen && !search.misfit;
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
		text_add(attachment->notes,
			 "the guest does not run Linux, or not yet, so it is "
			 "profiled by address\n"
			 "--vmlinux or --map gives the names of another kernel.");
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
	    attachment->guest.lines[LINE_SERIAL] >= 0) {
		g_clear_error(&failure);
		if (use_kallsyms(
			    attachment,
			    kallsyms_from_agent(attachment->guest.lines[LINE_SERIAL], &failure)))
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

bool attachment_find_kernel(struct attachment *attachment, GError **error)
{
	struct pauses *pauses = attachment->pauses;

	if (!find_first_kernel(attachment, error))
		return false;
	attachment->guest.kernel = attachment_kernel(attachment);
	attachment->setup_pause_ns = pauses->total_ns;
	pauses->count = pauses->total_ns = pauses->longest_ns = 0;
	return true;
}

static bool connect_agent(struct attachment *attachment, GError **error)
{
	const char *path = attachment->options->agent_socket;
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int *fd = &attachment->guest.lines[LINE_SERIAL];

	if (!path)
		return true;
	g_strlcpy(address.sun_path, path, sizeof(address.sun_path));
	*fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	return connect(*fd, (struct sockaddr *)&address, sizeof(address)) == 0 ||
	       fail(error, "cannot connect to --agent-socket '%s': %s", path, g_strerror(errno));
}

void attachment_take_notes(struct attachment *attachment, GPtrArray *notes)
{
	g_ptr_array_extend_and_steal(notes, attachment->notes);
	attachment->notes = g_ptr_array_new_with_free_func(g_free);
}

static void describe(const struct guest *guest, struct run_facts *facts)
{
	struct attachment *attachment = attachment_of(guest);
	LOCKED(&attachment->lock);

	guest_describe(guest, attachment_kernel(attachment), attachment->memory_size, facts);
	facts->attach = (struct attach_facts){
		.domain = attachment->name,
		.mode = attachment->mode,
		.memory = memory_unsupported_reason(attachment->memory) ? "stub" : "direct",
		.setup_pause_ns = attachment->setup_pause_ns,
		.max_pause = attachment->max_pause,
	};
}

/* It may have booted another kernel. */
static void finish(struct guest *guest, struct run_facts *facts, GPtrArray *notes)
{
	attachment_take_notes(attachment_of(guest), notes);
	if (guest->kernel)
		describe(guest, facts);
}

static void destroy(struct guest *guest)
{
	struct attachment *attachment = attachment_of(guest);

	memory_free(attachment->memory);
	tracer_client_free(attachment->tracer);
	process_free(attachment->process);
	domain_free(attachment->domain);
	g_free(attachment->name);
	fd_close(&guest->lines[LINE_SERIAL]);
	g_free(attachment->vmlinux);
	g_free(attachment->kallsyms);
	g_ptr_array_unref(attachment->kernels);
	g_ptr_array_unref(attachment->notes);
	g_free(attachment);
}

struct attachment *attachment_new(const struct attach_options *options, const char *vmlinux,
				  const char *map, GError **error)
{
	static const struct guest_ops ops = { describe, destroy, .finish = finish };
	struct attachment *attachment = g_new0(struct attachment, 1);

	guest_init(&attachment->guest, &ops);
	attachment->options = options;
	attachment->vmlinux = vmlinux ? locate_vmlinux(vmlinux, error) : NULL;
	attachment->sources = (struct kernel_sources){ .vmlinux = attachment->vmlinux, .map = map };
	attachment->kernels = g_ptr_array_new_with_free_func((GDestroyNotify)kernel_free);
	attachment->notes = g_ptr_array_new_with_free_func(g_free);
	if ((!vmlinux || attachment->vmlinux) && connect_agent(attachment, error))
		return attachment;
	destroy(&attachment->guest);
	return NULL;
}

bool attachment_follow(struct attachment *attachment, struct sampler *sampler)
{
	const struct kernel *present = attachment_kernel(attachment);
	bool stale_table = attachment->options->no_stacks && !attachment->kernel_regs.efer;
	OWNED(kernel) kernel = NULL;
	struct running_image image;

	if ((!sampler_saw_unknown_kernel(sampler) && !stale_table) ||
	    clock_now_ns() < attachment->next_search_ns || attachment->kernels->len == MAX_KERNELS)
		return false;
	attachment->next_search_ns = clock_now_ns() + SEARCH_INTERVAL_NS;
	if (!look(attachment, &image, NULL, NULL) ||
	    memcmp(&image, &attachment->image, sizeof(image)) == 0)
		return false;
	attachment->image = image;
	/* The user's files may be of the kernel before. One that does not fit them does without. */
	if (attachment->sources.vmlinux || attachment->sources.map)
		kernel = load_linux(attachment, &attachment->sources, NULL);
	kernel = kernel ?: load_linux(attachment, &(struct kernel_sources){ 0 }, NULL);
	if (!kernel || g_strcmp0(kernel->banner, present->banner) == 0)
		return true;
	text_add(attachment->notes, "the guest booted %s during the run", kernel->release);
	sampler_set_kernel(sampler, kernel);
	add_kernel(attachment, g_steal_pointer(&kernel));
	return true;
}
