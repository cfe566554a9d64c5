/*
 * Kinds of work that a kernel does, to compare a profile with this host's own CPU:
 *
 *	kinds time		prints the nanoseconds of one call of each
 *	kinds NAME=CALLS...	does that work, in turns; then nothing else is between two marks
 */
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KIND(name) static __attribute__((noinline, aligned(64))) void kind_##name(void)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define TURNS 4
#define PAGE 4096

struct node {
	struct node *next, *children[2];
	uint64_t key, padding[4];
};

static struct node near_nodes[384], far_nodes[32768], tree[4095], chained[4096], *buckets[1024];
static char pages[64][PAGE], text[65536];
static uint64_t words[2048], state = 1;
static uint32_t crc_table[256];
static volatile uint64_t sink;

static inline __attribute__((always_inline)) uint64_t draw(void)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	return state >> 33;
}

KIND(copy_pages)
{
	for (size_t i = 0; i < 32; i++) {
		char *to = pages[i], *from = pages[32 + i];
		size_t count = PAGE / 8;

		__asm__ volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
	}
}

KIND(clear_pages)
{
	for (size_t i = 0; i < 32; i++) {
		char *to = pages[i];
		size_t count = PAGE;

		__asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(0) : "memory");
	}
}

KIND(copy_small)
{
	for (size_t i = 0; i < 2000; i++) {
		volatile uint64_t *to = &words[i % 128 * 8], *from = &words[1024 + i % 100 * 8];

		for (size_t j = 0; j < 6; j++)
			to[j] = from[j];
	}
}

static inline __attribute__((always_inline)) void walk(struct node **at)
{
	struct node *node = *at;

	for (int i = 0; i < 4000; i++)
		node = node->next;
	*at = node;
}

KIND(walk_near_list)
{
	static struct node *at = near_nodes;

	walk(&at);
}

KIND(walk_far_list)
{
	static struct node *at = far_nodes;

	walk(&at);
}

KIND(search_tree)
{
	for (int i = 0; i < 200; i++) {
		uint64_t key = draw() % COUNT(tree);
		const struct node *node = &tree[COUNT(tree) / 2];

		while (node->key != key) {
			if (key < node->key) {
				__asm__ volatile(""); /* so that it stays a branch */
				node = node->children[0];
			} else {
				node = node->children[1];
			}
		}
		sink = node->key;
	}
}

KIND(look_up_hash)
{
	for (int i = 0; i < 500; i++) {
		uint64_t key = draw() % COUNT(chained);
		const struct node *node = buckets[key * 0x9e3779b97f4a7c15 >> 54];

		while (node->key != key)
			node = node->next;
		sink = node->key;
	}
}

KIND(hash_name)
{
	uint64_t hash = 0;

	for (size_t i = 0; i < 4000; i++)
		hash = (hash ^ (uint8_t)text[i]) * 0x100000001b3;
	sink = hash;
}

KIND(crc)
{
	uint32_t crc = 0;

	for (size_t i = 0; i < 2000; i++)
		crc = crc >> 8 ^ crc_table[(uint8_t)(crc ^ (uint8_t)text[i])];
	sink = crc;
}

KIND(mix_rounds)
{
	uint64_t a = state, b = 1, c = 2, d = 3;

	for (int i = 0; i < 2000; i++) {
		a += b, c += d;
		b = (b << 13 | b >> 51) ^ a, d = (d << 16 | d >> 48) ^ c;
		a = a << 32 | a >> 32;
		c += b, a += d;
		b = (b << 17 | b >> 47) ^ c, d = (d << 21 | d >> 43) ^ a;
	}
	sink = a ^ b ^ c ^ d;
}

KIND(take_locks)
{
	for (size_t i = 0; i < 1000; i++) {
		uint64_t *lock = &words[i % 16 * 8];

		__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE);
		lock[1]++;
		__atomic_store_n(lock, 0, __ATOMIC_RELEASE);
		__atomic_fetch_add(&lock[2], 1, __ATOMIC_RELAXED);
	}
}

KIND(parse)
{
	static size_t start;
	uint64_t number = 0, sum = 0, names = 0;

	start = (start + 2048) % sizeof(text);
	for (const char *at = text + start; at < text + start + 2048; at++) {
		if (*at >= '0' && *at <= '9') {
			number = 10 * number + (uint64_t)(*at - '0');
		} else if (*at == ' ') {
			sink = sum += number;
			number = 0;
		} else {
			sink = ++names;
		}
	}
}

KIND(divide)
{
	for (uint64_t i = 1; i < 1000; i++)
		sink = (words[i] | 1ULL << 40) / (i + state % 2);
}

KIND(scan_bits)
{
	uint64_t found = 0;

	for (size_t i = 0; i < 200; i++)
		for (uint64_t word = 0x0101010101010101 << i % 8; word; word &= word - 1)
			found += (uint64_t)__builtin_ctzll(word);
	sink = found;
}

#define HANDLER(number)                                                    \
	static __attribute__((noinline)) void kind_dispatch_##number(void) \
	{                                                                  \
		words[number] += (number) + 1;                             \
	}

HANDLER(0)
HANDLER(1)
HANDLER(2)
HANDLER(3)

KIND(dispatch)
{
	static void (*volatile handlers[])(void) = { kind_dispatch_0, kind_dispatch_1,
						     kind_dispatch_2, kind_dispatch_3 };

	for (int i = 0; i < 1000; i++)
		handlers[i % 4 ? 0 : draw() % COUNT(handlers)]();
}

#define ROW(name)                  \
	{                          \
#name, kind_##name \
	}

static const struct kind {
	const char *name;
	void (*run)(void);
} kinds[] = {
	ROW(copy_pages),    ROW(clear_pages), ROW(copy_small),	 ROW(walk_near_list),
	ROW(walk_far_list), ROW(search_tree), ROW(look_up_hash), ROW(hash_name),
	ROW(crc),	    ROW(mix_rounds),  ROW(take_locks),	 ROW(parse),
	ROW(divide),	    ROW(scan_bits),   ROW(dispatch),
};

/* Into one cycle, by Sattolo's algorithm. */
static void link_at_random(struct node *nodes, size_t count)
{
	for (size_t i = 0; i < count; i++)
		nodes[i].next = &nodes[i];
	for (size_t i = count - 1; i > 0; i--) {
		struct node *other = &nodes[draw() % i], *next = other->next;

		other->next = nodes[i].next;
		nodes[i].next = next;
	}
}

static void prepare(void)
{
	link_at_random(near_nodes, COUNT(near_nodes));
	link_at_random(far_nodes, COUNT(far_nodes));
	for (size_t i = 0; i < COUNT(tree); i++) {
		size_t reach = ((i + 1) & ~i) / 2;

		tree[i] = (struct node){ .key = i,
					 .children = { &tree[i - reach], &tree[i + reach] } };
	}
	for (uint64_t key = 0; key < COUNT(chained); key++) {
		struct node **bucket = &buckets[key * 0x9e3779b97f4a7c15 >> 54];

		chained[key] = (struct node){ .next = *bucket, .key = key };
		*bucket = &chained[key];
	}
	for (size_t i = 0; i < sizeof(text); i++)
		text[i] = "0123456789  abcd"[draw() % 16];
	for (size_t i = 0; i < COUNT(crc_table); i++)
		crc_table[i] = (uint32_t)draw();
	memset(pages, 1, sizeof(pages));
	memset(words, 1, sizeof(words));
}

/* The best of many tries, which a busy host does not spoil. */
static double time_of(const struct kind *kind)
{
	const int calls = 50;
	double best = 1e18;

	for (int try = 0; try < 40; try++) {
		struct timespec start, end;
		double ns;

		clock_gettime(CLOCK_MONOTONIC, &start);
		for (int call = 0; call < calls; call++)
			kind->run();
		clock_gettime(CLOCK_MONOTONIC, &end);
		ns = (double)(end.tv_sec - start.tv_sec) * 1e9 +
		     (double)(end.tv_nsec - start.tv_nsec);
		best = ns < best ? ns : best;
	}
	return best / calls;
}

/* Outside a guest there is no such program. */
static void mark(const char *word)
{
	if (fork() == 0) {
		execlp("tprof-mark", "tprof-mark", word, NULL);
		_exit(0);
	}
	wait(NULL);
}

static void do_turn(const char *order)
{
	size_t length = strcspn(order, "=");
	const struct kind *kind = kinds;

	while (strlen(kind->name) != length || strncmp(kind->name, order, length) != 0)
		if (++kind == kinds + COUNT(kinds) || !order[length])
			errx(2, "usage: kinds time | kinds NAME=CALLS...");
	for (long calls = strtol(order + length + 1, NULL, 10) / TURNS; calls > 0; calls--)
		kind->run();
}

int main(int argc, char **argv)
{
	prepare();
	if (argc == 2 && strcmp(argv[1], "time") == 0) {
		for (size_t i = 0; i < COUNT(kinds); i++)
			printf("%s %.1f\n", kinds[i].name, time_of(&kinds[i]));
		return 0;
	}
	mark("start");
	for (int turn = 0; turn < TURNS; turn++)
		for (int i = 1; i < argc; i++)
			do_turn(argv[i]);
	mark("stop");
	return 0;
}
