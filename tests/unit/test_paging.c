#include "tests/unit/fake_guest.h"
#include "tests/unit/unit.h"

TEST(every_page_size_translates_with_four_and_five_levels)
{
	for (unsigned levels = 4; levels <= 5; levels++) {
		OWNED(fake_guest) fake = fake_guest_new(levels);
		uint64_t base = levels == 5 ? 0xff11000000000000 : 0xffff888000000000, gpa;
		struct guest_memory memory = fake_enter(fake);

		for (unsigned level = 1; level <= 3; level++) {
			uint64_t size = 1ULL << (3 + 9 * level), gva = base + level * GIB;

			fake_map(fake, gva, 5 * size, level);
			assert_true(paging_translate(&memory.paging, gva + size - 1, &gpa));
			assert_int_equal(gpa, 6 * size - 1);
			assert_false(paging_translate(&memory.paging, gva + size, &gpa));
		}
	}
}

TEST(an_address_that_is_not_canonical_is_refused)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	struct guest_memory memory = fake_enter(fake);
	uint64_t gpa;

	assert_true(paging_translate(&memory.paging, FAKE_DATA, &gpa));
	assert_false(paging_translate(&memory.paging, FAKE_DATA & ~(1ULL << 50), &gpa));
}

TEST(a_read_crosses_pages_and_fails_where_one_is_missing)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	struct guest_memory memory = fake_enter(fake);
	uint64_t value;

	fake_write_u64(fake, FAKE_STACK - 3, 0x1122334455667788);
	assert_int_equal(paging_u64(&memory.paging, FAKE_STACK - 3), 0x1122334455667788);
	assert_false(paging_read_u64(&memory.paging, FAKE_STACK + GUEST_PAGE_SIZE - 3, &value));
}

TEST(a_user_table_of_isolation_leads_to_the_kernels)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	struct guest_memory memory;

	fake->regs.cr3 += GUEST_PAGE_SIZE + 0x805; /* the user table, and a PCID */
	memory = fake_enter(fake);
	assert_false(paging_holds(&memory.paging, FAKE_DATA, "Linux", 5));
	assert_true(paging_reach_kernel(&memory.paging, FAKE_DATA));
	assert_true(paging_holds(&memory.paging, FAKE_DATA, "Linux", 5));
}

TEST(random_page_tables_never_lead_outside_ram)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	uint64_t *words = (uint64_t *)fake->ram.host;
	unsigned reads = 0;
	SEEDED(random);

	for (size_t i = 0; i < fake->ram.size / 8; i++)
		words[i] = below(random, (uint32_t)fake->ram.size * 5 / 4);
	for (unsigned i = 0; i < 20000; i++) {
		struct guest_memory memory = fake_enter(fake);
		uint8_t buffer[5000];

		reads += paging_read(&memory.paging, (uint64_t)g_rand_int(random) << 15, buffer,
				     sizeof(buffer));
	}
	assert_in_range(reads, 1, 19999);
}

TEST(what_is_cached_reads_as_a_fresh_walk_does)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	uint64_t gvas[200];
	struct guest_memory memory;
	SEEDED(random);

	/* Many of them share a slot of each cache. */
	for (size_t i = 0; i < G_N_ELEMENTS(gvas); i++) {
		gvas[i] = FAKE_HEAP + 8 * GIB * below(random, 8) +
			  16 * GUEST_PAGE_SIZE * below(random, 12) + 8 * i;
		fake_write_u64(fake, gvas[i], gvas[i]);
	}
	memory = fake_enter(fake);
	for (unsigned round = 0; round < 20000; round++) {
		uint64_t gva = gvas[below(random, G_N_ELEMENTS(gvas))];

		assert_int_equal(paging_u64(&memory.paging, gva), gva);
		assert_int_equal(paging_u64(&memory.paging, gva + 4 * GIB), 0);
	}
}

TEST(the_slide_is_found_from_the_banner)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	struct guest_memory memory = fake_enter(fake);
	uint64_t slide = 1;

	fake_write_u64(fake, FAKE_DATA, 0);
	assert_false(guest_find_slide(&memory.paging, &fake->kernel, &slide));
	fake_write(fake, FAKE_DATA + 0x1a400000, fake->kernel.banner, strlen(fake->kernel.banner));
	assert_true(guest_find_slide(&memory.paging, &fake->kernel, &slide));
	assert_int_equal(slide, 0x1a400000);
}

TEST(a_later_stop_follows_a_kernel_page_that_has_moved_and_another_address_space)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	const uint64_t user_gva = 0x400000;
	struct guest_memory memory;

	fake_write_u64(fake, FAKE_STACK, 1);
	fake_write_u64(fake, user_gva + GUEST_PAGE_SIZE, 2);
	memory = fake_enter(fake);
	assert_int_equal(paging_u64(&memory.paging, FAKE_STACK), 1);
	assert_int_equal(paging_u64(&memory.paging, user_gva + GUEST_PAGE_SIZE), 2);

	fake_map(fake, FAKE_STACK, 3 * MIB, 1);
	fake_write_u64(fake, FAKE_STACK, 3);
	memset(ram_at(&fake->ram, fake->regs.cr3, 8), 0, 8);
	paging_reenter(&memory.paging, &fake->reader, &fake->regs);
	assert_int_equal(paging_u64(&memory.paging, FAKE_STACK), 3);
	assert_null(paging_map(&memory.paging, user_gva + GUEST_PAGE_SIZE));
}

RUN_TESTS(T(a_later_stop_follows_a_kernel_page_that_has_moved_and_another_address_space),
	  T(every_page_size_translates_with_four_and_five_levels),
	  T(an_address_that_is_not_canonical_is_refused),
	  T(a_read_crosses_pages_and_fails_where_one_is_missing),
	  T(a_user_table_of_isolation_leads_to_the_kernels),
	  T(random_page_tables_never_lead_outside_ram),
	  T(what_is_cached_reads_as_a_fresh_walk_does), T(the_slide_is_found_from_the_banner))
