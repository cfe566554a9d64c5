#include "symbols/linux/mapping.h"

#include "symbols/linux/guest_file.h"

#define VM_EXEC 0x4
#define MAX_TREE_HEIGHT 64
#define MAX_PATH_STEPS 128
#define WORD ((uint64_t)8)

#define MAX_VDSO_SIZE (256 * KIB)

/* From include/linux/maple_tree.h. A node is its parent, then its pivots, then its slots. */
#define MAPLE_NODE_ALIGN 256
#define MAPLE_RANGE_SLOTS 16
#define MAPLE_ARANGE_SLOTS 10

enum maple_type {
	MAPLE_LEAF = 1,
	MAPLE_RANGE,
	MAPLE_ARANGE,
};

bool mapping_is_supported(const struct layout *layout)
{
	return layout_has(layout, FIELD_TASK_MM, FIELD_TASK_MM) &&
	       layout_has(layout, FIELD_VMA_START, FIELD_MOUNT_POINT) &&
	       (layout_has(layout, FIELD_MM_MAPLE_ROOT, FIELD_MM_MAPLE_ROOT) ||
		layout_has(layout, FIELD_MM_RB_ROOT, FIELD_MM_RB_ROOT));
}

/* Linux 6.1 and later. */
static uint64_t search_maple_tree(struct guest_memory *memory, uint64_t entry, uint64_t gva)
{
	for (unsigned height = 0; height < MAX_TREE_HEIGHT; height++) {
		uint64_t node[2 * MAPLE_RANGE_SLOTS];
		unsigned type = (entry >> 3) & 0xf, slot = 0;
		unsigned slots = type == MAPLE_ARANGE ? MAPLE_ARANGE_SLOTS : MAPLE_RANGE_SLOTS;
		const uint64_t *pivots = node + 1;

		if (type < MAPLE_LEAF || type > MAPLE_ARANGE ||
		    !paging_read(&memory->paging, align_down(entry, MAPLE_NODE_ALIGN), node,
				 sizeof(node)))
			return 0;
		/* A pivot is the last index of its slot; zero stands for the node's own last. */
		while (slot < slots - 1 && pivots[slot] < gva && (pivots[slot] || !slot))
			slot++;
		entry = node[slots + slot];
		if (type == MAPLE_LEAF)
			return entry;
	}
	return 0;
}

/* A node is its parent and colour, then its right child, then its left. */
static uint64_t search_rb_tree(struct guest_memory *memory, uint64_t node, uint64_t gva)
{
	for (unsigned height = 0; node && height < MAX_TREE_HEIGHT; height++) {
		uint64_t vma = node - memory->layout->fields[FIELD_VMA_RB_NODE];

		if (gva < guest_field(memory, vma, FIELD_VMA_START))
			node = paging_u64(&memory->paging, node + 2 * WORD);
		else if (gva >= guest_field(memory, vma, FIELD_VMA_END))
			node = paging_u64(&memory->paging, node + WORD);
		else
			return vma;
	}
	return 0;
}

bool mapping_is_32bit(struct guest_memory *memory, uint64_t task_gva)
{
	uint64_t vdso_gva =
		guest_field(memory, guest_field(memory, task_gva, FIELD_TASK_MM), FIELD_MM_VDSO);

	return vdso_gva && vdso_gva <= UINT32_MAX;
}

bool mapping_find(struct guest_memory *memory, uint64_t task_gva, uint64_t gva,
		  struct mapping *mapping)
{
	uint64_t mm = guest_field(memory, task_gva, FIELD_TASK_MM);
	uint64_t maple_root = guest_field(memory, mm, FIELD_MM_MAPLE_ROOT);
	uint64_t vma =
		maple_root ? search_maple_tree(memory, maple_root, gva) :
			     search_rb_tree(memory, guest_field(memory, mm, FIELD_MM_RB_ROOT), gva);
	uint64_t inode;

	*mapping = (struct mapping){
		.start_gva = guest_field(memory, vma, FIELD_VMA_START),
		.end_gva = guest_field(memory, vma, FIELD_VMA_END),
		.file_gva = guest_field(memory, vma, FIELD_VMA_FILE),
	};
	if (gva < mapping->start_gva || gva >= mapping->end_gva ||
	    !(guest_field(memory, vma, FIELD_VMA_FLAGS) & VM_EXEC))
		return false;
	/* Linux's own test. The vDSO and the page of uprobes have no file, but have operations. */
	mapping->is_anonymous =
		layout_has(memory->layout, FIELD_VMA_OPERATIONS, FIELD_VMA_OPERATIONS) &&
		!guest_field(memory, vma, FIELD_VMA_OPERATIONS);
	if (mapping->is_anonymous)
		return true;
	if (!mapping->file_gva) {
		mapping->identity.inode_gva = guest_field(memory, mm, FIELD_MM_VDSO_IMAGE);
		mapping->identity.size =
			guest_field(memory, mapping->identity.inode_gva, FIELD_VDSO_SIZE);
		return mapping->start_gva == guest_field(memory, mm, FIELD_MM_VDSO);
	}
	inode = guest_field(memory, mapping->file_gva, FIELD_FILE_INODE);
	mapping->file_offset = guest_field(memory, vma, FIELD_VMA_PAGE_OFFSET) * GUEST_PAGE_SIZE;
	mapping->identity = (struct file_identity){
		.inode_gva = inode,
		.number = guest_field(memory, inode, FIELD_INODE_NUMBER),
		.size = guest_field(memory, inode, FIELD_INODE_SIZE),
	};
	return inode;
}

char *mapping_path(struct guest_memory *memory, const struct mapping *mapping)
{
	uint64_t dentry = guest_field(memory, mapping->file_gva, FIELD_FILE_DENTRY);
	uint64_t mount = guest_field(memory, mapping->file_gva, FIELD_FILE_MOUNT) -
			 memory->layout->fields[FIELD_MOUNT_VFSMOUNT];
	g_autoptr(GString) path = g_string_new(NULL);

	for (unsigned steps = 0; dentry && steps < MAX_PATH_STEPS; steps++) {
		uint64_t parent = guest_field(memory, dentry, FIELD_DENTRY_PARENT);
		char name[NAME_MAX + 1];

		if (dentry == guest_field(memory, mount, FIELD_MOUNT_ROOT)) {
			parent = guest_field(memory, mount, FIELD_MOUNT_PARENT);
			if (parent == mount)
				return g_strdup(path->str);
			dentry = guest_field(memory, mount, FIELD_MOUNT_POINT);
			mount = parent;
			continue;
		}
		if (!paging_read_string(&memory->paging,
					guest_field(memory, dentry, FIELD_DENTRY_NAME), name,
					sizeof(name)))
			return NULL;
		if (parent == dentry) /* a memfd, or the root below a private mount */
			return g_strdup(path->len ? path->str : name);
		g_string_prepend(path, name);
		g_string_prepend_c(path, '/');
		dentry = parent;
	}
	return NULL;
}

GBytes *mapping_read_head(struct guest_memory *memory, const struct mapping *mapping)
{
	const struct file_identity *identity = &mapping->identity;
	uint64_t vdso_gva =
		mapping->file_gva ? 0 : guest_field(memory, identity->inode_gva, FIELD_VDSO_DATA);
	size_t size =
		vdso_gva ? CLAMP(identity->size, GUEST_PAGE_SIZE, MAX_VDSO_SIZE) : GUEST_PAGE_SIZE;
	uint64_t cache_gva = guest_field(memory, mapping->file_gva, FIELD_FILE_CACHE);
	g_autofree uint8_t *data = g_malloc(size);
	struct bytes head = { data, size };

	/* The page cache comes first: a process maps only what it has touched since its fork. */
	if ((guest_file_read_page(memory, cache_gva, 0, data) && elf_file_has_magic(head)) ||
	    (paging_read(&memory->paging, vdso_gva ?: mapping->start_gva - mapping->file_offset,
			 data, size) &&
	     elf_file_has_magic(head)))
		return g_bytes_new_take(g_steal_pointer(&data), size);
	return NULL;
}
