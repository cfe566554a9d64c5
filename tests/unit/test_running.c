#include "symbols/linux/running.h"
#include "tests/unit/fake_guest.h"
#include "tests/unit/unit.h"

#define WRITABLE 2ULL
#define NO_EXECUTE (1ULL << 63)

/* The layout of a booted kernel, as offsets. Linux has freed the gaps and the init sections. */
#define TEXT_GAP (1 * MIB)
#define RODATA (2 * MIB)
#define RODATA_GAP (3 * MIB)
#define INIT (6 * MIB)
#define END (8 * MIB)

static void map(struct fake_guest *fake, uint64_t start, uint64_t end, uint64_t flags)
{
	for (uint64_t offset = start; offset < end; offset += GUEST_PAGE_SIZE)
		fake_map(fake, FAKE_TEXT + offset, (16 * MIB + offset) | flags, 1);
}

static void assert_rodata(struct fake_guest *fake, uint64_t start, uint64_t end)
{
	struct guest_memory memory = fake_enter(fake);
	struct running_image image;

	assert_true(running_image_find(&memory.paging, &image));
	assert_int_equal(image.size, END);
	assert_int_equal(image.rodata.start, start);
	assert_int_equal(image.rodata.end, end);
}

TEST(a_freed_page_that_a_module_made_read_only_is_not_the_kernels_rodata)
{
	const uint64_t reused[] = { TEXT_GAP, TEXT_GAP + 64 * KIB, RODATA - GUEST_PAGE_SIZE, INIT };
	OWNED(fake_guest) fake = fake_guest_new(4);

	map(fake, 0, TEXT_GAP, 0);
	map(fake, TEXT_GAP, END, WRITABLE | NO_EXECUTE);
	map(fake, RODATA, RODATA_GAP, NO_EXECUTE);
	assert_rodata(fake, RODATA, RODATA_GAP);
	for (size_t i = 0; i < G_N_ELEMENTS(reused); i++) {
		map(fake, reused[i], reused[i] + GUEST_PAGE_SIZE, NO_EXECUTE);
		assert_rodata(fake, RODATA, RODATA_GAP);
	}
}

TEST(with_rodata_off_the_whole_image_is_searched_whatever_became_of_its_freed_pages)
{
	OWNED(fake_guest) fake = fake_guest_new(4);

	map(fake, 0, END, WRITABLE);
	assert_rodata(fake, 0, END);
	map(fake, INIT, INIT + GUEST_PAGE_SIZE, NO_EXECUTE);
	assert_rodata(fake, 0, END);
}

RUN_TESTS(T(a_freed_page_that_a_module_made_read_only_is_not_the_kernels_rodata),
	  T(with_rodata_off_the_whole_image_is_searched_whatever_became_of_its_freed_pages))
