#include "host/sample/codemap.h"

#include <inttypes.h>
#include <xxhash.h>

#include "host/sample/supplied.h"
#include "symbols/debug/debug_keeper.h"
#include "symbols/linux/hooks.h"

/* Past these, new code stays unknown; they bound what a guest can make us keep. */
#define MAX_LOADED 1024
#define MAX_USER_FILES 2048
#define MAX_OBJECTS 500000

/* One search can fail because another vCPU is changing a list. So many in a row do not. */
#define SURE_MISSES 2

static uint64_t hash_contents(const struct code *code)
{
	const struct symtab *symtab = code->symtab;
	const char *strings[] = { code->name, code->path ?: "", code->build_id ?: "",
				  code->file_version ?: "" };
	uint64_t hash = XXH3_64bits_withSeed(symtab->names->data, symtab->names->len, code->kind);

	for (size_t i = 0; i < G_N_ELEMENTS(strings); i++)
		hash = XXH3_64bits_withSeed(strings[i], strlen(strings[i]), hash);
	for (guint i = 0; i < symtab->functions->len; i++)
		hash = XXH3_64bits_withSeed(symtab_function(symtab, i),
					    offsetof(struct function, symbol), hash);
	return hash;
}

/* Gives @code its id, which is that of any earlier code with @hash. The lock is held. */
static bool announce_as(struct codemap *map, struct code *code, uint64_t hash)
{
	void *key = GSIZE_TO_POINTER(hash);

	code->region.object = GPOINTER_TO_UINT(g_hash_table_lookup(map->ids, key));
	if (!code->region.object) {
		if (g_hash_table_size(map->ids) == MAX_OBJECTS)
			return false;
		code->region.object = g_hash_table_size(map->ids) + 1;
		g_hash_table_insert(map->ids, key, GUINT_TO_POINTER(code->region.object));
		g_async_queue_push(map->announced, code_ref(code));
		if (map->keeper)
			debug_keeper_add(map->keeper, code);
	}
	map->generation += code->kind != CODE_USER;
	return true;
}

static bool announce(struct codemap *map, struct code *code)
{
	code_note_file(code);
	return announce_as(map, code, hash_contents(code));
}

/* It has no contents yet, so each is distinct by where we keep it. */
static void announce_jit(void *context, struct code *code)
{
	struct codemap *map = context;
	LOCKED(&map->lock);

	announce_as(map, code, GPOINTER_TO_SIZE(code));
}

void codemap_init(struct codemap *map, const struct kernel *kernel, struct file_resolver files,
		  struct supplied *supplied)
{
	*map = (struct codemap){
		.files = files,
		.supplied = supplied,
		.jit = jit_new(),
		.announced = g_async_queue_new_full((GDestroyNotify)code_unref),
		.loaded = g_ptr_array_new_with_free_func((GDestroyNotify)code_unref),
		.cores = g_ptr_array_new_with_free_func((GDestroyNotify)code_unref),
		.user_files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
						    (GDestroyNotify)code_unref),
		.ids = g_hash_table_new(g_direct_hash, g_direct_equal),
	};
	codemap_set_kernel(map, kernel);
}

void codemap_set_kernel(struct codemap *map, const struct kernel *kernel)
{
	LOCKED(&map->lock);
	struct code *unplaced = code_of_kernel(kernel, 0);

	g_ptr_array_add(map->cores, unplaced);
	g_ptr_array_set_size(map->loaded, 0);
	announce(map, unplaced);
	map->kernel = kernel;
	map->kernel_object = unplaced->region.object;
	/* Only Linux moves. */
	map->core = kernel->banner ? NULL : unplaced;
}

void codemap_clear(struct codemap *map)
{
	jit_free(map->jit);
	g_async_queue_unref(map->announced);
	g_ptr_array_unref(map->loaded);
	g_ptr_array_unref(map->cores);
	g_hash_table_unref(map->user_files);
	g_hash_table_unref(map->ids);
}

void codemap_set_keeper(struct codemap *map, struct debug_keeper *keeper)
{
	LOCKED(&map->lock);

	map->keeper = keeper;
	debug_keeper_add(keeper, map->cores->pdata[0]);
}

void codemap_set_core(struct codemap *map, struct code *core, bool first)
{
	LOCKED(&map->lock);

	/* A vCPU may still be using the one before, so all are kept. */
	g_ptr_array_add(map->cores, core);
	if ((!first || !map->core) && announce(map, core))
		map->core = core;
}

void codemap_add_outside(struct codemap *map, struct code *code)
{
	LOCKED(&map->lock);

	g_ptr_array_add(map->cores, code);
	announce(map, code);
}

static void forget_captured(void *item, void *unused)
{
	const struct code *code = item;

	for (guint i = 0; i < code->symtab->functions->len; i++)
		if (code->captured[i])
			code->captured[i] = false;
}

void codemap_forget_captured(struct codemap *map)
{
	LOCKED(&map->lock);
	g_autoptr(GList) files = g_hash_table_get_values(map->user_files);

	g_ptr_array_foreach(map->cores, forget_captured, NULL);
	g_ptr_array_foreach(map->loaded, forget_captured, NULL);
	g_list_foreach(files, forget_captured, NULL);
}

/* Returns a reference, or NULL. */
static struct code *find_shared(struct codemap *map, struct guest_memory *memory, uint64_t gva)
{
	LOCKED(&map->lock);
	OWNED(code) found = NULL;

	for (guint i = map->loaded->len; i-- > 0;) {
		struct code *code = map->loaded->pdata[i];

		if (!code_is_loaded(code, memory))
			g_ptr_array_remove_index(map->loaded, i);
		else if (code_covers(code, gva))
			return code_ref(code);
	}
	found = code_find_module(memory, gva) ?: code_find_bpf(memory, gva);
	found = found ?: code_find_trampoline(memory, gva) ?: code_find_thunks(memory, gva);
	if (!found && map->supplied)
		found = supplied_module(map->supplied, memory, gva);
	if (!found || !announce(map, found))
		return NULL;
	if (map->loaded->len == MAX_LOADED)
		g_ptr_array_remove_index(map->loaded, 0);
	g_ptr_array_add(map->loaded, code_ref(found));
	return g_steal_pointer(&found);
}

/*
 * The search takes the lock and walks the guest's lists, so one that has failed is not repeated.
 * That holds only while the bytes at @gva and both ends of each list are as they were: the kernel
 * adds new code at an end. An agent may name the code at any time, so then nothing is remembered.
 */
static struct code *find_unless_missed(struct codemap_view *view, uint64_t gva)
{
	static const enum variable lists[] = { VARIABLE_MODULES, VARIABLE_BPF_SYMBOLS,
					       VARIABLE_FTRACE_TRAMPOLINES };
	struct codemap_miss *miss =
		&view->misses[XXH3_64bits(&gva, sizeof(gva)) % CODEMAP_VIEW_MISSES];
	uint64_t words[1 + G_N_ELEMENTS(lists)][2] = { 0 }, key;
	struct code *code;

	paging_read(&view->memory->paging, gva, words[0], sizeof(words[0]));
	for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
		paging_read(&view->memory->paging, guest_variable(view->memory, lists[i]),
			    words[1 + i], sizeof(words[0]));
	key = XXH3_64bits_withSeed(words, sizeof(words), gva);
	if (miss->key == key && miss->count == SURE_MISSES)
		return NULL;
	code = find_shared(view->map, view->memory, gva);
	if (!code && !view->map->supplied)
		*miss = (struct codemap_miss){ key, miss->key == key ? miss->count + 1 : 1 };
	return code;
}

static const struct code *find_loadable(struct codemap_view *view, uint64_t gva)
{
	struct code *code;
	unsigned slot;

	for (slot = 0; slot < CODEMAP_VIEW_SLOTS; slot++) {
		code = view->kernel_slots[slot];
		if (!code || !code_covers(code, gva))
			continue;
		if ((view->checked >> slot & 1) || code_is_loaded(code, view->memory)) {
			view->checked |= 1U << slot;
			return code;
		}
		g_clear_pointer(&view->kernel_slots[slot], code_unref);
	}
	code = view->checked == UINT32_MAX ? NULL : find_unless_missed(view, gva);
	if (!code)
		return NULL;
	/* The unwinder may still point to what this sample has used. */
	do
		slot = view->next_slot++ % CODEMAP_VIEW_SLOTS;
	while (view->checked >> slot & 1);
	code_unref(view->kernel_slots[slot]);
	view->checked |= 1U << slot;
	return view->kernel_slots[slot] = code;
}

/* User files stay for the whole run, so this returns no reference. */
static struct code *find_user_file(struct codemap_view *view, const char *path,
				   const struct mapping *mapping)
{
	struct codemap *map = view->map;
	LOCKED(&map->lock);
	g_autoptr(GBytes) head = mapping_read_head(view->memory, mapping);
	g_autofree char *key =
		g_strdup_printf("%" PRIu64 ":%" PRIx64 ":%s", mapping->identity.size,
				XXH3_64bits(bytes_of(head).data, bytes_of(head).size), path);
	struct code *code = g_hash_table_lookup(map->user_files, key);

	if (code || g_hash_table_size(map->user_files) == MAX_USER_FILES)
		return code;
	code = code_of_user_file(&map->files, mapping, path, head);
	announce(map, code);
	g_hash_table_insert(map->user_files, g_steal_pointer(&key), code);
	return code;
}

static struct code *find_jit(struct codemap_view *view)
{
	if (view->jit.task_gva != view->task_gva || view->jit.pid != view->pid) {
		view->jit.task_gva = view->task_gva;
		view->jit.pid = view->pid;
		view->jit.code = jit_is_supported(view->memory->layout) ?
					 jit_find(view->map->jit, view->memory, view->task_gva,
						  announce_jit, view->map) :
					 NULL;
	}
	return view->jit.code;
}

/* To keep code from being writable and executable at once, a JIT maps shared memory twice. */
static bool is_shared_memory(struct guest_memory *memory, const struct mapping *mapping,
			     const char *path)
{
	g_autoptr(GBytes) head =
		mapping->file_gva && *path != '/' ? mapping_read_head(memory, mapping) : NULL;

	return mapping->file_gva && *path != '/' && !head;
}

static struct code *find_mapped(struct codemap_view *view, uint64_t gva, struct mapping *mapping)
{
	g_autofree char *path = NULL;
	size_t slot;

	if (!mapping_is_supported(view->memory->layout)) {
		if (view->map->supplied && view->pid)
			path = supplied_mapping(view->map->supplied, view->pid,
						view->memory->paging.root_gpa, gva, mapping);
		return path ? find_user_file(view, path, mapping) : NULL;
	}
	if (!mapping_find(view->memory, view->task_gva, gva, mapping))
		return NULL;
	if (mapping->is_anonymous)
		return find_jit(view);
	for (slot = 0; slot < MIN(view->user_count, CODEMAP_VIEW_SLOTS); slot++)
		if (memcmp(&view->user_slots[slot].identity, &mapping->identity,
			   sizeof(mapping->identity)) == 0)
			return view->user_slots[slot].is_jit ? find_jit(view) :
							       view->user_slots[slot].code;
	path = mapping->file_gva ? mapping_path(view->memory, mapping) : g_strdup("[vdso]");
	if (!path)
		return NULL;
	slot = view->user_count++ % CODEMAP_VIEW_SLOTS;
	view->user_slots[slot].identity = mapping->identity;
	view->user_slots[slot].code = NULL;
	view->user_slots[slot].is_jit = is_shared_memory(view->memory, mapping, path);
	if (view->user_slots[slot].is_jit)
		return find_jit(view);
	return view->user_slots[slot].code = find_user_file(view, path, mapping);
}

static const struct codemap_mapped *find_user(struct codemap_view *view, uint64_t gva)
{
	struct codemap_mapped *mapped;
	const struct code *code;
	struct mapping mapping;

	for (unsigned i = 0; i < MIN(view->mapped_count, CODEMAP_VIEW_MAPPINGS); i++)
		if (unwind_region_covers(&view->mapped[i].region, gva))
			return &view->mapped[i];
	code = find_mapped(view, gva, &mapping);
	if (!code)
		return NULL;
	mapped = &view->mapped[view->mapped_count++ % CODEMAP_VIEW_MAPPINGS];
	mapped->code = code;
	mapped->region = (struct unwind_region){
		.start_gva = mapping.start_gva,
		.end_gva = mapping.end_gva,
		.bias = mapping.start_gva - mapping.file_offset,
		.object = code->region.object,
		.cfi = code->region.cfi,
		.is_32bit = code->region.is_32bit,
	};
	if (code == view->jit.code) {
		mapped->region.bias = 0;
		mapped->region.is_jit = true;
		mapped->region.is_32bit = mapping_is_32bit(view->memory, view->task_gva);
	}
	return mapped;
}

void codemap_view_enter(struct codemap_view *view, uint64_t task_gva, uint32_t pid)
{
	view->task_gva = task_gva;
	view->pid = pid;
	view->checked = 0;
	view->mapped_count = 0;
}

void codemap_view_clear(struct codemap_view *view)
{
	for (size_t slot = 0; slot < CODEMAP_VIEW_SLOTS; slot++)
		g_clear_pointer(&view->kernel_slots[slot], code_unref);
}

const struct code *codemap_find(struct codemap_view *view, uint64_t gva,
				const struct unwind_region **region)
{
	const struct code *code = atomic_load_explicit(&view->map->core, memory_order_acquire);

	if (view->unknown_kernel)
		code = NULL;
	if (!gva_is_kernel(gva) && !(code && code_covers(code, gva))) {
		const struct codemap_mapped *mapped = code ? find_user(view, gva) : NULL;

		*region = mapped ? &mapped->region : NULL;
		return mapped ? mapped->code : NULL;
	}
	if (code && !code_covers(code, gva))
		code = find_loadable(view, gva);
	*region = code ? &code->region : NULL;
	return code;
}

struct mapped_function codemap_find_function(struct codemap_view *view, uint64_t gva)
{
	struct mapped_function found = { 0 };

	if ((found.code = codemap_find(view, gva, &found.region)))
		found.function = symtab_function_at(found.code->symtab, gva - found.region->bias);
	return found;
}

const struct code *codemap_view_code(const struct codemap_view *view, uint32_t object)
{
	const struct code *code = view->map->core;

	for (unsigned i = 0; !code || code->region.object != object; i++) {
		if (i == CODEMAP_VIEW_SLOTS)
			return NULL;
		code = view->kernel_slots[i];
	}
	return code;
}

static const struct unwind_region *region_at(void *view, uint64_t gva)
{
	const struct unwind_region *region;

	codemap_find(view, gva, &region);
	return region;
}

static uint64_t function_at(void *view, uint64_t gva)
{
	const struct mapped_function at = codemap_find_function(view, gva);

	return at.function ? at.function->address + at.region->bias : 0;
}

static uint64_t saved_return(void *context, const struct unwind_hooked *hooked)
{
	const struct codemap_view *view = context;

	return hooks_saved_return(view->memory, view->task_gva, hooked);
}

static struct unwind_span user_trampoline(void *context)
{
	const struct codemap_view *view = context;

	return hooks_user_trampoline(view->memory, view->task_gva);
}

struct unwind_code codemap_unwinder(struct codemap_view *view)
{
	const struct code *core = atomic_load_explicit(&view->map->core, memory_order_acquire);
	static const struct unwind_traits none;

	return (struct unwind_code){
		.region = region_at,
		.function = function_at,
		.saved_return = saved_return,
		.user_trampoline = user_trampoline,
		.context = view,
		.traits = core && !view->unknown_kernel ? &core->traits : &none,
		.cfi_cache = &view->cfi_cache,
	};
}
