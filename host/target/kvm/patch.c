#include "host/target/kvm/patch.h"

#include "host/target/kvm/returns.h"
#include "x86/insn.h"

/* struct ftrace_page and struct dyn_ftrace, as they have been since Linux 3.3. */
#define PAGE_RECORDS 8
#define PAGE_COUNT 16
#define RECORD_SIZE 16

#define MAX_PAGES 8192
#define MAX_RECORDS (1U << 20)

#define TAKEN_OVER "the guest's own tracing took its entry"

struct patcher *patcher_new(struct vm *vm, struct sites *sites)
{
	const struct rules *rules = sites->rules;
	struct patcher *patcher = g_new(struct patcher, 1);

	*patcher = (struct patcher){
		.vm = vm,
		.sites = sites,
		.system_state = symtab_address(rules->kernel->symtab, "system_state"),
		.ftrace_pages = symtab_address(rules->kernel->symtab, "ftrace_pages_start"),
		.awaiting_events = rules_awaiting_events(rules),
		.graph_events = rules_events_with(rules, TRAIT_GRAPH),
		.searched = g_hash_table_new(NULL, NULL),
		.followed = g_hash_table_new(NULL, NULL),
		.disarmed = g_hash_table_new(NULL, NULL),
	};
	sites->ops = &patch_ops;
	sites->context = patcher;
	return patcher;
}

void patcher_free(struct patcher *patcher)
{
	return_sites_clear(&patcher->return_sites);
	g_hash_table_unref(patcher->searched);
	g_hash_table_unref(patcher->followed);
	g_hash_table_unref(patcher->disarmed);
	g_free(patcher);
}

/* Once the kernel has set up its own sites, it has stopped checking them. */
static bool is_ready(void *context, struct guest_memory *memory)
{
	const struct patcher *patcher = context;

	return !patcher->system_state ||
	       paging_u32(&memory->paging, patcher->system_state + memory->slide);
}

/* From ftrace's own records: any other NOP may be a static key's. */
static GHashTable *list_ftrace_sites(struct guest_memory *memory, uint64_t pages_start)
{
	struct paging *paging = &memory->paging;
	GHashTable *sites = g_hash_table_new(NULL, NULL);
	uint64_t page = pages_start ? paging_u64(paging, pages_start + memory->slide) : 0;

	for (unsigned pages = 0, total = 0; page && pages < MAX_PAGES;
	     pages++, page = paging_u64(paging, page)) {
		uint64_t records = paging_u64(paging, page + PAGE_RECORDS);
		uint32_t count = paging_u32(paging, page + PAGE_COUNT);

		for (uint64_t i = 0; i < count && total < MAX_RECORDS; i++, total++)
			g_hash_table_add(sites, GSIZE_TO_POINTER(paging_u64(
							paging, records + i * RECORD_SIZE)));
	}
	return sites;
}

static const char *locate(void *context, struct site *site, struct guest_memory *memory)
{
	struct patcher *patcher = context;

	if (site->kind == SITE_INSTRUCTION)
		return breakpoints_claim(&patcher->breakpoints, site, memory);
	if (!patcher->ftrace_sites)
		patcher->ftrace_sites = list_ftrace_sites(memory, patcher->ftrace_pages);
	if (!g_hash_table_contains(patcher->ftrace_sites, GSIZE_TO_POINTER(site->gva)))
		site->gva += INSN_ENDBR_SIZE;
	if (g_hash_table_contains(patcher->ftrace_sites, GSIZE_TO_POINTER(site->gva)))
		return NULL;
	return patcher->ftrace_pages ? "it has no ftrace site, as it is notrace or noinstr; "
				       "--accel tcg needs none" :
				       "on KVM a probe needs CONFIG_DYNAMIC_FTRACE and data "
				       "symbols; --accel tcg needs neither";
}

/* Not if it was freed since, or is a module's that is still being loaded. */
static bool is_text(struct guest_memory *memory, uint64_t gva)
{
	struct paging_page page;

	return paging_query(&memory->paging, gva, &page) && page.executable;
}

static unsigned size_of(const struct site *site)
{
	return site->kind == SITE_RETURN ? ((const struct return_site *)site->own)->size :
					   PATCH_SIZE;
}

/* An entry keeps just those bytes, once it has been placed. */
static const uint8_t *original_of(const struct site *site)
{
	return site->kind == SITE_RETURN ? ((const struct return_site *)site->own)->bytes :
					   site->own;
}

/* A module that comes back to its old address looks loaded throughout, so only the bytes tell. */
static bool holds_patch(const struct site *site, struct guest_memory *memory)
{
	return is_text(memory, site->gva) &&
	       paging_holds(&memory->paging, site->gva, PATCH_BYTES(size_of(site)), size_of(site));
}

/* Changes the bytes only if they are @from. No vCPU may be in the guest. */
static bool replace(const struct patcher *patcher, const struct site *site,
		    struct guest_memory *memory, const uint8_t *from, const uint8_t *to)
{
	unsigned size = size_of(site);
	uint8_t *bytes[PATCH_MAX_SIZE];
	uint64_t gpa;

	for (unsigned i = 0; i < size; i++)
		if (!paging_translate(&memory->paging, site->gva + i, &gpa) ||
		    !(bytes[i] = ram_at(&patcher->vm->ram, gpa, 1)) || *bytes[i] != from[i])
			return false;
	for (unsigned i = 0; i < size; i++)
		*bytes[i] = to[i];
	return true;
}

static void place(void *context, struct site *site, struct guest_memory *memory)
{
	struct patcher *patcher = context;
	struct insn entry;

	if (site->kind == SITE_INSTRUCTION) {
		site->unsupported = breakpoints_claim(&patcher->breakpoints, site, memory);
		site->placed = !site->unsupported;
		return;
	}
	if (holds_patch(site, memory))
		return;
	site->placed = false;
	if (!is_text(memory, site->gva))
		return;
	if (site->kind == SITE_RETURN) {
		site->placed =
			!patcher->unguarded && replace(patcher, site, memory, original_of(site),
						       PATCH_BYTES(size_of(site)));
		return;
	}
	entry = insn_read(&memory->paging, site->gva);
	if (!patcher->unguarded && insn_is_ftrace_nop(&entry) &&
	    replace(patcher, site, memory, entry.bytes, PATCH_BYTES(PATCH_SIZE))) {
		g_free(site->own);
		site->own = g_memdup2(entry.bytes, PATCH_SIZE);
		site->placed = true;
		return;
	}
	if (patcher->unguarded || entry.kind == INSN_CALL)
		site->unsupported = TAKEN_OVER;
	/* Otherwise it is text that is being freed. */
	else if (!site->own)
		site->unsupported = "its ftrace site holds no known NOP; --accel tcg needs none";
}

static bool is_patched(const struct site *site, struct guest_memory *memory)
{
	return site->placed && site->kind != SITE_INSTRUCTION &&
	       code_is_loaded(site->code, memory) && holds_patch(site, memory);
}

static void restore(void *context, struct site *site, struct guest_memory *memory)
{
	const struct patcher *patcher = context;

	if (is_patched(site, memory))
		replace(patcher, site, memory, PATCH_BYTES(size_of(site)), original_of(site));
	site->placed = false;
}

static void begin(void *context)
{
	struct patcher *patcher = context;

	g_hash_table_remove_all(patcher->disarmed);
	g_hash_table_remove_all(patcher->followed); /* another module may have got an address */
	vm_pause(patcher->vm);
}

static void end(void *context, bool on)
{
	struct patcher *patcher = context;

	patcher->on = on;
	breakpoints_apply(&patcher->breakpoints, patcher->vm);
	vm_resume(patcher->vm);
	g_clear_pointer(&patcher->ftrace_sites, g_hash_table_unref);
}

/*
 * ftrace or kprobes is about to check some code. It would take our bytes for a fault of its own,
 * warn, and switch itself off, so it gets that site back for good.
 */
static void unpatch_for_guest(void *context, struct sampler_vcpu *vcpu)
{
	struct patcher *patcher = context;
	struct guest_memory *memory = &vcpu->memory;
	const struct site *read = sites_find(patcher->sites, vcpu->regs->gpr[GPR_SI]);
	const GPtrArray *all = patcher->sites->all;

	/* A reader of /proc/kcore comes here too, but wants more than one instruction. */
	if (vcpu->regs->gpr[GPR_DX] > INSN_MAX_SIZE || !read || !is_patched(read, memory))
		return;
	/* Without this site, the next read would go unseen. */
	if (read->duties & SITE_GUARDS)
		patcher->unguarded = true;
	vm_pause(patcher->vm);
	for (guint i = 0; i < all->len; i++) {
		struct site *site = all->pdata[i];

		if (site->placed && site->kind != SITE_INSTRUCTION &&
		    (site == read || patcher->unguarded)) {
			restore(patcher, site, memory);
			site->unsupported = TAKEN_OVER;
		}
	}
	vm_resume(patcher->vm);
}

const struct site_ops patch_ops = {
	.is_ready = is_ready,
	.locate = locate,
	.begin = begin,
	.place = place,
	.remove = restore,
	.end = end,
	.see_returns = returns_add,
	.open_gate = returns_open_gate,
	.guards = (const char *const[]){ "copy_from_kernel_nofault", "probe_kernel_read", NULL },
	.guard = unpatch_for_guest,
};
