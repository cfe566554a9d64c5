#include "symbols/linux/guest_file.h"

#include "symbols/linux/slab.h"

#define MAX_STACKED_MOUNTS 16
#define MAX_TREE_HEIGHT 16

/*
 * From include/linux/xarray.h. An entry with this tag points to a node, whose first byte is the
 * shift of its slots. A small one names the sibling slot in which a large folio starts.
 */
#define XARRAY_INTERNAL 2
#define XARRAY_TAG_BITS 2
#define XARRAY_SLOTS 64

bool guest_file_is_supported(const struct layout *layout)
{
	return layout_has(layout, FIELD_FILE_CACHE, FIELD_INODE_PRIVATE) &&
	       layout_has(layout, FIELD_INODE_SIZE, FIELD_MOUNT_POINT);
}

struct guest_path guest_file_root(struct guest_memory *memory, uint64_t task_gva)
{
	uint64_t fs = guest_field(memory, task_gva, FIELD_TASK_FS);

	return (struct guest_path){ guest_field(memory, fs, FIELD_FS_ROOT_MOUNT) -
					    memory->layout->fields[FIELD_MOUNT_VFSMOUNT],
				    guest_field(memory, fs, FIELD_FS_ROOT_DENTRY) };
}

/* A dentry without an inode stands for a file that is not there. */
static bool is_file(struct guest_memory *memory, uint64_t dentry, const char *name)
{
	return paging_holds(&memory->paging, guest_field(memory, dentry, FIELD_DENTRY_NAME), name,
			    strlen(name) + 1) &&
	       guest_field(memory, dentry, FIELD_DENTRY_INODE);
}

static uint64_t find_child(struct guest_memory *memory, uint64_t dentry, const char *name)
{
	struct guest_list list = guest_list_at(
		dentry + memory->layout->fields[FIELD_DENTRY_CHILDREN], FIELD_DENTRY_SIBLING);

	while (dentry && guest_list_next(memory, &list))
		if (is_file(memory, list.entry_gva, name))
			return list.entry_gva;
	return 0;
}

/* Returns false if nothing is mounted there. */
static bool enter_mount(struct guest_memory *memory, struct guest_path *path)
{
	struct guest_list list =
		guest_list_at(path->mount_gva + memory->layout->fields[FIELD_MOUNT_CHILDREN],
			      FIELD_MOUNT_SIBLING);

	while (guest_list_next(memory, &list)) {
		if (guest_field(memory, list.entry_gva, FIELD_MOUNT_POINT) == path->dentry_gva) {
			path->mount_gva = list.entry_gva;
			path->dentry_gva = guest_field(memory, list.entry_gva, FIELD_MOUNT_ROOT);
			return true;
		}
	}
	return false;
}

/*
 * Overlayfs keeps the pages in the upper layer's file. The types of that module may be unknown, but
 * in struct ovl_inode the upper dentry follows the inode, whose last member is i_private.
 */
static uint64_t inode_with_pages(struct guest_memory *memory, uint64_t dentry, const char *name)
{
	uint64_t inode = guest_field(memory, dentry, FIELD_DENTRY_INODE);
	uint64_t upper = guest_field(memory, inode + sizeof(uint64_t), FIELD_INODE_PRIVATE);

	return is_file(memory, upper, name) ? guest_field(memory, upper, FIELD_DENTRY_INODE) :
					      inode;
}

uint64_t guest_file_find(struct guest_memory *memory, struct guest_path root, const char *folder,
			 const char *name)
{
	struct guest_path path = { root.mount_gva, find_child(memory, root.dentry_gva, folder) };

	for (unsigned i = 0; i < MAX_STACKED_MOUNTS && enter_mount(memory, &path); i++)
		;
	return inode_with_pages(memory, find_child(memory, path.dentry_gva, name), name);
}

static bool is_internal(uint64_t entry)
{
	return entry % (1U << XARRAY_TAG_BITS) == XARRAY_INTERNAL;
}

static uint64_t slot_of(struct guest_memory *memory, uint64_t node, uint64_t slot)
{
	return guest_field(memory, node + slot * sizeof(uint64_t), FIELD_XARRAY_SLOTS);
}

/* The entry that covers @index, which becomes the number of the page in that folio; or 0. */
static uint64_t find_folio(struct guest_memory *memory, uint64_t entry, uint64_t *index)
{
	if (!is_internal(entry))
		return *index ? 0 : entry;
	for (unsigned height = 0; height < MAX_TREE_HEIGHT && is_internal(entry); height++) {
		uint64_t node = entry - XARRAY_INTERNAL;
		unsigned shift = paging_u32(&memory->paging, node) % 64;
		uint64_t slot = *index >> shift;

		entry = slot < XARRAY_SLOTS ? slot_of(memory, node, slot) : 0;
		if (is_internal(entry) && entry >> XARRAY_TAG_BITS < slot) {
			slot = entry >> XARRAY_TAG_BITS;
			entry = slot_of(memory, node, slot);
		}
		*index -= slot << shift;
	}
	return entry;
}

bool guest_file_read_page(struct guest_memory *memory, uint64_t cache_gva, uint64_t index,
			  uint8_t *page)
{
	uint64_t entry =
		find_folio(memory, guest_field(memory, cache_gva, FIELD_CACHE_ROOT), &index);
	uint64_t base = pages_base(memory);

	return entry >= base && (entry - base) % STRUCT_PAGE_SIZE == 0 && gva_is_kernel(entry) &&
	       guest_ram_read(memory->paging.ram,
			      ((entry - base) / STRUCT_PAGE_SIZE + index) * GUEST_PAGE_SIZE, page,
			      GUEST_PAGE_SIZE);
}

GBytes *guest_file_read(struct guest_memory *memory, uint64_t inode_gva, size_t size)
{
	uint64_t cache_gva = guest_field(memory, inode_gva, FIELD_INODE_CACHE);
	uint8_t *data = g_malloc0(align_up(size, GUEST_PAGE_SIZE));

	for (size_t at = 0; at < size; at += GUEST_PAGE_SIZE)
		guest_file_read_page(memory, cache_gva, at / GUEST_PAGE_SIZE, data + at);
	return g_bytes_new_take(data, size);
}
