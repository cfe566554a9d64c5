#include "host/sample/ring.h"
#include "tests/unit/unit.h"

#define RECORDS 100000

static void *produce(void *ring)
{
	uint8_t filler[200];

	for (uint32_t i = 0; i < RECORDS; i++) {
		memset(filler, (uint8_t)i, sizeof(filler));
		while (!ring_push(
			ring, (const struct bytes[RING_PARTS]){ { (const uint8_t *)&i, sizeof(i) },
								{ filler, i % sizeof(filler) } }))
			g_thread_yield();
	}
	return NULL;
}

TEST(records_cross_threads_whole_and_in_order)
{
	g_autofree uint8_t *record = g_malloc(RING_MAX_RECORD);
	struct ring ring;
	GThread *producer;

	ring_init(&ring, 64 * KIB);
	producer = g_thread_new("producer", produce, &ring);
	for (uint32_t i = 0; i < RECORDS; i++) {
		size_t size;

		while (!(size = ring_pop(&ring, record)))
			g_thread_yield();
		assert_int_equal(size, sizeof(i) + i % 200);
		assert_memory_equal(record, &i, sizeof(i));
		assert_true(size == sizeof(i) || record[size - 1] == (uint8_t)i);
	}
	g_thread_join(producer);
	ring_clear(&ring);
}

RUN_TESTS(T(records_cross_threads_whole_and_in_order))
