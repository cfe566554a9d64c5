#include "host/sample/jit.h"

#include <xxhash.h>

#include "base/clock.h"
#include "symbols/debug/perf_map.h"
#include "symbols/linux/guest_file.h"

#define MAX_PROCESSES 4096
#define MAX_MAP_SIZE (64 * MIB)
#define MAX_GENERATIONS 4

/* After a reading, the writer waits so many times as long before the next. */
#define PAUSE_FACTOR 20

#define PF_FORKNOEXEC 0x40
#define UPID_SIZE 16 /* struct upid: a number and a pointer */

/* Where the map of a process is. It has no padding, so it compares as bytes. */
struct source {
	struct guest_path root;
	/* Its own, and then those of the processes that it was forked from and has the code of. */
	uint32_t pids[MAX_GENERATIONS];
};

struct process {
	struct source source;
	struct code *code;

	/* The kernel that it ran on. */
	struct guest_ram ram;
	struct regs regs;
	const struct layout *layout;
	uint64_t slide;

	struct reading {
		uint64_t inode_gva, file_size;
		size_t size; /* of the part that is in the recording */
		uint64_t hash;
	} last;
};

struct jit {
	GMutex lock; /* guards the next two */
	GPtrArray *processes;
	GHashTable *by_source;

	size_t total_size;
	uint64_t due_ns;
};

static guint hash_source(const void *source)
{
	return (guint)XXH3_64bits(source, sizeof(struct source));
}

static gboolean sources_equal(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct source)) == 0;
}

static void free_process(void *process)
{
	code_unref(((struct process *)process)->code);
	g_free(process);
}

struct jit *jit_new(void)
{
	struct jit *jit = g_new0(struct jit, 1);

	jit->processes = g_ptr_array_new_with_free_func(free_process);
	jit->by_source = g_hash_table_new(hash_source, sources_equal);
	return jit;
}

void jit_free(struct jit *jit)
{
	g_hash_table_unref(jit->by_source);
	g_ptr_array_unref(jit->processes);
	g_free(jit);
}

bool jit_is_supported(const struct layout *layout)
{
	return guest_file_is_supported(layout) &&
	       layout_has(layout, FIELD_VMA_OPERATIONS, FIELD_PID_NUMBER) &&
	       layout->variables[VARIABLE_PAGE_TABLE] != LAYOUT_UNKNOWN;
}

/* What getpid() gives it, in its own namespace. */
static uint32_t own_pid(struct guest_memory *memory, uint64_t leader_gva)
{
	uint64_t pid_gva = guest_field(memory, leader_gva, FIELD_TASK_PID_STRUCT);
	uint64_t level = (uint32_t)guest_field(memory, pid_gva, FIELD_PID_LEVEL);

	return (uint32_t)guest_field(memory, pid_gva + level * UPID_SIZE, FIELD_PID_NUMBER);
}

static struct source source_of(struct guest_memory *memory, uint64_t task_gva)
{
	struct source source = { .root = guest_file_root(memory, task_gva) };

	for (unsigned i = 0; i < MAX_GENERATIONS; i++) {
		uint64_t leader_gva = guest_field(memory, task_gva, FIELD_TASK_LEADER);

		source.pids[i] = own_pid(memory, leader_gva);
		if (!(guest_field(memory, leader_gva, FIELD_TASK_FLAGS) & PF_FORKNOEXEC))
			break;
		task_gva = guest_field(memory, leader_gva, FIELD_TASK_PARENT);
	}
	return source;
}

static struct process *process_new(struct guest_memory *memory, const struct source *source)
{
	struct process *process = g_new(struct process, 1);

	*process = (struct process){
		.source = *source,
		.code = code_new(CODE_USER, CODE_JIT_NAME, symtab_new()),
		.ram = *memory->paging.ram,
		.regs.cr4 = memory->paging.levels == 5 ? X86_CR4_LA57 : 0,
		.layout = memory->layout,
		.slide = memory->slide,
	};
	/* Its own page table ends with it. */
	paging_translate(&memory->paging, guest_variable(memory, VARIABLE_PAGE_TABLE),
			 &process->regs.cr3);
	return process;
}

struct code *jit_find(struct jit *jit, struct guest_memory *memory, uint64_t task_gva,
		      void (*announce)(void *context, struct code *code), void *context)
{
	LOCKED(&jit->lock);
	const struct source source = source_of(memory, task_gva);
	struct process *process = g_hash_table_lookup(jit->by_source, &source);

	if (!process && jit->processes->len < MAX_PROCESSES) {
		process = process_new(memory, &source);
		announce(context, process->code);
		g_ptr_array_add(jit->processes, process);
		g_hash_table_insert(jit->by_source, &process->source, process);
	}
	return process ? process->code : NULL;
}

/* For RAM that other threads can only copy from. */
struct copies {
	const struct guest_ram *ram;
	GHashTable *pages; /* by gpa */
};

static const uint8_t *copy_page(void *context, uint64_t gpa)
{
	struct copies *copies = context;
	uint8_t page[GUEST_PAGE_SIZE];

	if (!g_hash_table_contains(copies->pages, GSIZE_TO_POINTER(gpa)) &&
	    copies->ram->copy_page(copies->ram->context, gpa, page))
		g_hash_table_insert(copies->pages, GSIZE_TO_POINTER(gpa),
				    g_memdup2(page, sizeof(page)));
	return g_hash_table_lookup(copies->pages, GSIZE_TO_POINTER(gpa));
}

static uint64_t find_map(struct guest_memory *memory, const struct source *source)
{
	uint64_t inode_gva = 0;

	for (unsigned i = 0; i < MAX_GENERATIONS && source->pids[i] && !inode_gva; i++) {
		g_autofree char *name = g_strdup_printf("perf-%u.map", source->pids[i]);

		inode_gva = guest_file_find(memory, source->root, "tmp", name);
	}
	return inode_gva;
}

/* NULL if there is none, or if it seems to be as it was. */
static GBytes *read_map(struct process *process, bool is_last)
{
	g_autoptr(GHashTable) pages = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct copies copies = { &process->ram, pages };
	const struct guest_ram copied = { .page = copy_page, .context = &copies };
	struct guest_memory memory = { .layout = process->layout, .slide = process->slide };
	struct reading *last = &process->last;
	uint64_t inode_gva, size;

	paging_enter(&memory.paging, process->ram.copy_page ? &copied : &process->ram,
		     &process->regs);
	inode_gva = find_map(&memory, &process->source);
	size = MIN(guest_field(&memory, inode_gva, FIELD_INODE_SIZE), MAX_MAP_SIZE);
	if (!size || (!is_last && inode_gva == last->inode_gva && size == last->file_size))
		return NULL;
	last->inode_gva = inode_gva;
	last->file_size = size;
	return guest_file_read(&memory, inode_gva, size);
}

/* A map that has been written afresh is new as a whole, and its lines lie over the old ones. */
static GBytes *take_new_lines(struct reading *last, GBytes *map, bool is_last)
{
	struct bytes text = bytes_of(map);
	const uint8_t *newline = memrchr(text.data, '\n', text.size);
	size_t end = is_last ? text.size : newline ? (size_t)(newline + 1 - text.data) : 0;
	bool has_grown = last->size <= end && XXH3_64bits(text.data, last->size) == last->hash;
	size_t start = has_grown ? last->size : 0;

	last->size = end;
	last->hash = XXH3_64bits(text.data, end);
	return g_bytes_new(text.data + start, end - start);
}

static struct process *process_at(struct jit *jit, guint index)
{
	LOCKED(&jit->lock);

	return index < jit->processes->len ? jit->processes->pdata[index] : NULL;
}

static void clear_lines(void *lines)
{
	g_bytes_unref(((struct jit_lines *)lines)->text);
}

GArray *jit_read_maps(struct jit *jit, bool is_last)
{
	GArray *all = g_array_new(false, false, sizeof(struct jit_lines));
	uint64_t start_ns = clock_now_ns();
	struct process *process;

	g_array_set_clear_func(all, clear_lines);
	if (!is_last && start_ns < jit->due_ns)
		return all;
	for (guint i = 0; jit->total_size < PERF_MAP_MAX_TOTAL && (process = process_at(jit, i));
	     i++) {
		g_autoptr(GBytes) map = read_map(process, is_last);
		g_autoptr(GBytes) text = map ? take_new_lines(&process->last, map, is_last) : NULL;
		uint32_t object = process->code->region.object;

		jit->total_size += bytes_of(text).size;
		if (object && bytes_of(text).size && jit->total_size < PERF_MAP_MAX_TOTAL)
			g_array_append_vals(
				all, &(struct jit_lines){ object, g_steal_pointer(&text) }, 1);
	}
	jit->due_ns = start_ns + PAUSE_FACTOR * (clock_now_ns() - start_ns);
	return all;
}

void jit_rewind(struct jit *jit)
{
	struct process *process;

	for (guint i = 0; (process = process_at(jit, i)); i++)
		process->last = (struct reading){ 0 };
	jit->total_size = jit->due_ns = 0;
}
