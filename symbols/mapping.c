#include "symbols/mapping.h"

#include "x86/elf.h"

#define VM_EXEC 0x4
#define MAX_TREE_HEIGHT 64
#define MAX_PATH_STEPS 128
#define WORD ((uint64_t)8)

#define MAX_VDSO_SIZE (256 * KIB)

/* The array of struct page, unless KASLR moves it. */
#define PAGES_BASE 0xffffea0000000000
#define STRUCT_PAGE_SIZE 64

/* From include/linux/xarray.h: the low bits of an entry that points to a node. */
#define XARRAY_NODE 2
#define XARRAY_TAG_MASK 3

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
static uint64_t search_maple_tree(struct guest *guest, uint64_t entry, uint64_t gva)
{
	for (unsigned height = 0; height < MAX_TREE_HEIGHT; height++) {
		uint64_t node[2 * MAPLE_RANGE_SLOTS];
		unsigned type = (entry >> 3) & 0xf, slot = 0;
		unsigned slots = type == MAPLE_ARANGE ? MAPLE_ARANGE_SLOTS : MAPLE_RANGE_SLOTS;
		const uint64_t *pivots = node + 1;

		if (type < MAPLE_LEAF || type > MAPLE_ARANGE ||
		    !paging_read(&guest->paging, align_down(entry, MAPLE_NODE_ALIGN), node,
				 sizeof(node)))
			return 0;
		/*
		 * A pivot is the last index of its slot; a zero one stands for the node's own last.
		 */
		while (slot < slots - 1 && pivots[slot] < gva && (pivots[slot] || !slot))
			slot++;
		entry = node[slots + slot];
		if (type == MAPLE_LEAF)
			return entry;
	}
	return 0;
}

/* A node is its parent and colour, then its right child, then its left. */
static uint64_t search_rb_tree(struct guest *guest, uint64_t node, uint64_t gva)
{
	for (unsigned height = 0; node && height < MAX_TREE_HEIGHT; height++) {
		uint64_t vma = node - guest->layout->fields[FIELD_VMA_RB_NODE];

		if (gva < guest_field(guest, vma, FIELD_VMA_START))
			node = paging_u64(&guest->paging, node + 2 * WORD);
		else if (gva >= guest_field(guest, vma, FIELD_VMA_END))
			node = paging_u64(&guest->paging, node + WORD);
		else
			return vma;
	}
	return 0;
}

bool mapping_find(struct guest *guest, uint64_t task_gva, uint64_t gva, struct mapping *mapping)
{
	uint64_t mm = guest_field(guest, task_gva, FIELD_TASK_MM);
	uint64_t maple_root = guest_field(guest, mm, FIELD_MM_MAPLE_ROOT);
	uint64_t vma = maple_root ?
			       search_maple_tree(guest, maple_root, gva) :
			       search_rb_tree(guest, guest_field(guest, mm, FIELD_MM_RB_ROOT), gva);
	uint64_t inode;

	*mapping = (struct mapping){
		.start_gva = guest_field(guest, vma, FIELD_VMA_START),
		.end_gva = guest_field(guest, vma, FIELD_VMA_END),
		.file_gva = guest_field(guest, vma, FIELD_VMA_FILE),
	};
	if (gva < mapping->start_gva || gva >= mapping->end_gva ||
	    !(guest_field(guest, vma, FIELD_VMA_FLAGS) & VM_EXEC))
		return false;
	if (!mapping->file_gva) {
		mapping->identity.inode_gva = guest_field(guest, mm, FIELD_MM_VDSO_IMAGE);
		mapping->identity.size =
			guest_field(guest, mapping->identity.inode_gva, FIELD_VDSO_SIZE);
		return mapping->start_gva == guest_field(guest, mm, FIELD_MM_VDSO);
	}
	inode = guest_field(guest, mapping->file_gva, FIELD_FILE_INODE);
	mapping->file_offset = guest_field(guest, vma, FIELD_VMA_PAGE_OFFSET) * GUEST_PAGE_SIZE;
	mapping->identity = (struct file_identity){
		.inode_gva = inode,
		.number = guest_field(guest, inode, FIELD_INODE_NUMBER),
		.size = guest_field(guest, inode, FIELD_INODE_SIZE),
	};
	return inode;
}

char *mapping_path(struct guest *guest, const struct mapping *mapping)
{
	uint64_t dentry = guest_field(guest, mapping->file_gva, FIELD_FILE_DENTRY);
	uint64_t mount = guest_field(guest, mapping->file_gva, FIELD_FILE_MOUNT) -
			 guest->layout->fields[FIELD_MOUNT_VFSMOUNT];
	g_autoptr(GString) path = g_string_new(NULL);

	for (unsigned steps = 0; dentry && steps < MAX_PATH_STEPS; steps++) {
		uint64_t parent = guest_field(guest, dentry, FIELD_DENTRY_PARENT);
		char name[NAME_MAX + 1];

		if (dentry == guest_field(guest, mount, FIELD_MOUNT_ROOT)) {
			parent = guest_field(guest, mount, FIELD_MOUNT_PARENT);
			if (parent == mount)
				return g_strdup(path->str);
			dentry = guest_field(guest, mount, FIELD_MOUNT_POINT);
			mount = parent;
			continue;
		}
		if (!paging_read_string(&guest->paging,
					guest_field(guest, dentry, FIELD_DENTRY_NAME), name,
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

/* A process has only the pages that it has touched since it was forked. The page cache has all. */
static bool read_cached_page(struct guest *guest, uint64_t file_gva, uint8_t *page)
{
	uint64_t cache = guest_field(guest, file_gva, FIELD_FILE_CACHE);
	uint64_t entry = guest_field(guest, cache, FIELD_CACHE_ROOT), base = PAGES_BASE;

	for (unsigned height = 0;
	     height < MAX_TREE_HEIGHT && (entry & XARRAY_TAG_MASK) == XARRAY_NODE; height++)
		entry = guest_field(guest, entry - XARRAY_NODE, FIELD_XARRAY_SLOTS);
	if (guest_has_variable(guest, VARIABLE_PAGES_BASE))
		base = paging_u64(&guest->paging, guest_variable(guest, VARIABLE_PAGES_BASE));
	return entry >= base && (entry - base) % STRUCT_PAGE_SIZE == 0 && gva_is_kernel(entry) &&
	       guest_ram_read(guest->paging.ram,
			      (entry - base) / STRUCT_PAGE_SIZE * GUEST_PAGE_SIZE, page,
			      GUEST_PAGE_SIZE);
}

GBytes *mapping_read_head(struct guest *guest, const struct mapping *mapping)
{
	const struct file_identity *identity = &mapping->identity;
	uint64_t vdso_gva =
		mapping->file_gva ? 0 : guest_field(guest, identity->inode_gva, FIELD_VDSO_DATA);
	size_t size =
		vdso_gva ? CLAMP(identity->size, GUEST_PAGE_SIZE, MAX_VDSO_SIZE) : GUEST_PAGE_SIZE;
	g_autofree uint8_t *data = g_malloc(size);
	struct bytes head = { data, size };

	if ((read_cached_page(guest, mapping->file_gva, data) && elf_file_has_magic(head)) ||
	    (paging_read(&guest->paging, vdso_gva ?: mapping->start_gva - mapping->file_offset,
			 data, size) &&
	     elf_file_has_magic(head)))
		return g_bytes_new_take(g_steal_pointer(&data), size);
	return NULL;
}
