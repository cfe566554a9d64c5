#include "tests/unit/unit.h"
#include "vmm/virtqueue.h"

#define SIZE 8
#define RAM_SIZE (64 * KIB)

struct rig {
	struct ram ram;
	struct virtqueue queue;
	struct virtqueue_chain chain;
};

/* From the heap, where AddressSanitizer guards both of its ends. */
static int set_up(void **state)
{
	struct rig *rig = *state = g_new0(struct rig, 1);

	rig->ram = (struct ram){ g_malloc0(RAM_SIZE), RAM_SIZE, -1, NULL };
	rig->queue = (struct virtqueue){ .size = SIZE, .available_gpa = 0x100, .used_gpa = 0x200 };
	return !virtqueue_enable(&rig->queue, &rig->ram);
}

static int tear_down(void **state)
{
	g_free(((struct rig *)*state)->ram.host);
	g_free(*state);
	return 0;
}

static enum virtqueue_result offer(struct rig *rig, struct vring_desc first,
				   struct vring_desc second)
{
	rig->queue.descriptors[0] = first;
	rig->queue.descriptors[1] = second;
	rig->queue.available->idx = 1;
	return virtqueue_peek(&rig->queue, &rig->ram, &rig->chain);
}

TEST(a_request_is_served_once)
{
	struct rig *rig = *state;

	assert_int_equal(offer(rig, (struct vring_desc){ 0x1000, 16, VRING_DESC_F_NEXT, 1 },
			       (struct vring_desc){ RAM_SIZE - 512, 512, VRING_DESC_F_WRITE, 0 }),
			 VIRTQUEUE_READY);
	assert_int_equal(rig->chain.readable, 1);
	assert_ptr_equal(rig->chain.buffers[1].iov_base, rig->ram.host + RAM_SIZE - 512);
	virtqueue_complete(&rig->queue, &rig->chain, 512);
	assert_int_equal(rig->queue.used->idx, 1);
	assert_int_equal(rig->queue.used->ring[0].len, 512);
	assert_int_equal(virtqueue_peek(&rig->queue, &rig->ram, &rig->chain), VIRTQUEUE_EMPTY);
}

TEST(a_corrupt_chain_breaks_the_queue)
{
	static const struct vring_desc seconds[] = {
		{ 0x1000, 16, VRING_DESC_F_NEXT | VRING_DESC_F_WRITE, 1 },    /* a loop */
		{ 0x1000, 16, VRING_DESC_F_NEXT | VRING_DESC_F_WRITE, SIZE }, /* past the table */
		{ RAM_SIZE - 8, 9, VRING_DESC_F_WRITE, 0 },		      /* past RAM */
		{ UINT64_MAX - 4, 16, VRING_DESC_F_WRITE, 0 },		      /* wraps around */
		{ 0x1000, 16, VRING_DESC_F_INDIRECT | VRING_DESC_F_WRITE, 0 },
		{ 0x1000, 16, 0, 0 }, /* readable after writable */
	};

	for (size_t i = 0; i < G_N_ELEMENTS(seconds); i++)
		assert_int_equal(
			offer(*state,
			      (struct vring_desc){ 0x1000, 16,
						   VRING_DESC_F_NEXT | VRING_DESC_F_WRITE, 1 },
			      seconds[i]),
			VIRTQUEUE_BROKEN);
}

TEST(rings_outside_ram_or_of_a_bad_size_are_refused)
{
	struct rig *rig = *state;

	assert_false(virtqueue_enable(&(struct virtqueue){ .size = SIZE, .used_gpa = RAM_SIZE - 8 },
				      &rig->ram));
	assert_false(virtqueue_enable(&(struct virtqueue){ .size = SIZE, .descriptors_gpa = 1 },
				      &rig->ram));
	assert_false(virtqueue_enable(&(struct virtqueue){ .size = 0 }, &rig->ram));
	assert_false(
		virtqueue_enable(&(struct virtqueue){ .size = 2 * VIRTQUEUE_MAX_SIZE }, &rig->ram));
}

TEST(random_rings_give_only_buffers_inside_ram)
{
	struct rig *rig = *state;
	unsigned ready = 0;
	SEEDED(random);

	for (unsigned round = 0; round < 20000; round++) {
		for (unsigned i = 0; i < SIZE; i++) {
			rig->queue.descriptors[i] = (struct vring_desc){
				below(random, RAM_SIZE + 999), below(random, 9999),
				(uint16_t)below(random, 5), (uint16_t)below(random, SIZE + 1)
			};
			rig->queue.available->ring[i] = (uint16_t)below(random, SIZE + 1);
		}
		rig->queue.available->idx =
			(uint16_t)(rig->queue.next_available + below(random, SIZE + 2));
		if (virtqueue_peek(&rig->queue, &rig->ram, &rig->chain) != VIRTQUEUE_READY)
			continue;
		for (unsigned i = 0; i < rig->chain.count; i++)
			memset(rig->chain.buffers[i].iov_base, 0xa5, rig->chain.buffers[i].iov_len);
		virtqueue_complete(&rig->queue, &rig->chain, 0);
		ready++;
	}
	assert_in_range(ready, 1000, 19000);
}

#define WITH_RIG(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

RUN_TESTS(WITH_RIG(a_request_is_served_once), WITH_RIG(a_corrupt_chain_breaks_the_queue),
	  WITH_RIG(rings_outside_ram_or_of_a_bad_size_are_refused),
	  WITH_RIG(random_rings_give_only_buffers_inside_ram))
