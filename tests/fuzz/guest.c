/* What a running guest controls: its memory, its lines to the host, and what its stub says. */
#include <sys/socket.h>

#include "host/qemu/gdb.h"
#include "host/sample/supplied.h"
#include "host/session/services.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/fake_guest.h"
#include "vmm/virtqueue.h"

struct peer {
	int ours;
	int theirs;
};

/* A socket on which @input has arrived, and nothing more will. */
static struct peer peer_open(struct bytes input)
{
	int fds[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) < 0)
		abort();
	send(fds[1], input.data, input.size, 0);
	shutdown(fds[1], SHUT_WR);
	return (struct peer){ fds[0], fds[1] };
}

static void peer_close(struct peer *peer)
{
	fd_close(&peer->ours);
	fd_close(&peer->theirs);
}

static void run_gdb(struct bytes input)
{
	struct peer peer = peer_open(input);
	OWNED(gdb) gdb = gdb_new(peer.ours, 1, NULL, NULL);
	uint8_t memory[4];
	struct regs regs;

	if (gdb_describe(gdb, NULL))
		while (gdb_stop(gdb, &regs) != GDB_LOST) {
			gdb_read_physical(gdb, 0, memory, sizeof(memory));
			gdb_continue(gdb);
		}
	peer_close(&peer);
}

static void seed_gdb(GByteArray *out)
{
	g_auto(GStrv) names =
		g_strsplit("rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 "
			   "r15 rip eflags cs gs_base k_gs_base cr3 cr4 efer",
			   " ", -1);

	seed_text(out, "$l<target><xi:include href='a'/></target>#00$l<feature>");
	for (char **name = names; *name; name++) {
		g_autofree char *element = g_strdup_printf("<reg name='%s' bitsize='8'/>", *name);

		seed_text(out, element);
	}
	seed_text(out, "</feature>#00$T02#00$OK#00$");
	for (char **name = names; *name; name++)
		seed_text(out, "5a");
	seed_text(out, "#00$68616c746564#00$OK#00$00112233#00$OK#00$O0a#00$OK#00");
}

static void run_agent(struct bytes input)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	struct supplied *supplied = supplied_new();
	OWNED(sampler) sampler =
		fake_sampler(fake, (struct sampler_config){ .supplied = supplied });
	g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
	g_autofree struct channel *channel = g_new0(struct channel, 1);
	struct guest_memory memory = fake_enter(fake);
	struct peer peer = peer_open(input);
	struct channel_message message;
	struct services services;
	struct mapping mapping;

	channel->fd = peer.ours;
	services_init(&services, NULL, sampler, notes);
	g_free(supplied_mapping(supplied, 1, 0, 0x1000, &mapping));
	supplied_take_wants(supplied);
	while (channel_fill(channel))
		while (channel_next(channel, &message))
			if (message.type > MESSAGE_MARK)
				services_answer(&services, channel, &message);
	code_unref(supplied_module(supplied, &memory, FAKE_TEXT));
	g_free(supplied_mapping(supplied, 1, 0, 0x1000, &mapping));
	services_clear(&services);
	supplied_free(supplied);
	peer_close(&peer);
}

static void seed_message(GByteArray *out, enum message_type type, const void *payload, size_t size)
{
	const struct message_header header = { MESSAGE_MAGIC, (uint8_t)type, (uint16_t)size };

	encode_bytes(out, &header, sizeof(header));
	encode_bytes(out, payload, size);
}

static void seed_agent(GByteArray *out)
{
	static const char *const listings[] = {
		[AGENT_LISTING_KALLSYMS] = "ffffffff81000000 T _stext\n",
		[AGENT_LISTING_MODULES] =
			"ffffffff81000000 s .text [m]\nffffffff81000000 t f [m]\n",
		[AGENT_LISTING_MAPS] = "1000-2000 r-xp 00000000 00:01 7 /bin/sh\n",
	};

	for (uint32_t kind = 0; kind < G_N_ELEMENTS(listings); kind++) {
		seed_message(out, MESSAGE_AGENT_TEXT, listings[kind], strlen(listings[kind]));
		seed_message(out, MESSAGE_AGENT_END, &(struct agent_listing){ kind, 1 },
			     sizeof(struct agent_listing));
	}
	seed_message(out, MESSAGE_AGENT_TASK, &(struct agent_task){ 1, 1, "agent", 0x1000 },
		     sizeof(struct agent_task));
	seed_message(out, MESSAGE_AGENT_POLL, "", 0);
}

/* All of it is RAM. Its first four words are the queue's size and its three addresses. */
static void run_virtqueue(struct bytes input)
{
	g_autofree uint8_t *memory = g_memdup2(input.data, input.size);
	const struct ram ram = { memory, input.size, -1, NULL };
	struct virtqueue queue = { .size = (uint16_t)bytes_uint(input, 0, 2),
				   .descriptors_gpa = bytes_uint(input, 8, 8),
				   .available_gpa = bytes_uint(input, 16, 8),
				   .used_gpa = bytes_uint(input, 24, 8) };
	struct virtqueue_chain chain;

	if (!memory || !virtqueue_enable(&queue, &ram))
		return;
	for (unsigned i = 0; i < 64 && virtqueue_peek(&queue, &ram, &chain) == VIRTQUEUE_READY;
	     i++) {
		for (unsigned buffer = chain.readable; buffer < chain.count; buffer++)
			memset(chain.buffers[buffer].iov_base, 1, chain.buffers[buffer].iov_len);
		virtqueue_complete(&queue, &chain, 1);
		virtqueue_wants_interrupt(&queue);
	}
}

static void seed_virtqueue(GByteArray *out)
{
	const uint64_t words[24] = {
		2, 32, 64, 96, 160, 8 | 1ULL << 32 | 1ULL << 48, 168, 8 | 2ULL << 32, 1 << 16,
	};

	encode_bytes(out, words, sizeof(words));
}

struct moment {
	struct regs regs;
	uint8_t code[128];
	uint64_t stack[96];
	int32_t orc_ips[8];
	uint8_t orc_entries[8][ORC_ENTRY_SIZE];
	uint8_t has_orc;
};

static void run_unwind(struct bytes input)
{
	OWNED(fake_guest) fake = fake_guest_new(4);
	OWNED(sampler) sampler = NULL;
	struct moment moment = { 0 };
	struct sample sample;

	memcpy(&moment, input.data, MIN(input.size, sizeof(moment)));
	fake_write(fake, FAKE_TEXT, moment.code, sizeof(moment.code));
	fake_write(fake, FAKE_STACK, moment.stack, sizeof(moment.stack));
	if (moment.has_orc % 2)
		fake->kernel.orc = orc_table_load(
			(struct bytes){ (const uint8_t *)moment.orc_ips, sizeof(moment.orc_ips) },
			(struct bytes){ moment.orc_entries[0], sizeof(moment.orc_entries) },
			FAKE_TEXT, ORC_LAYOUT_6_4, NULL);
	memcpy(fake->regs.gpr, moment.regs.gpr, sizeof(moment.regs.gpr));
	fake->regs.ip = moment.regs.ip;
	fake->regs.flags = moment.regs.flags;
	sampler = fake_sampler(fake, (struct sampler_config){ 0 });
	fake_capture(fake, sampler, &sample);
	sample_emit(&sample, sampler_vcpu(sampler, 0), NULL, 1, 1);
}

static void seed_unwind(GByteArray *out)
{
	struct moment moment = { .regs.ip = FAKE_TEXT + 8,
				 .code = "\x55\x48\x89\xe5",
				 .has_orc = 1 };

	moment.regs.gpr[GPR_SP] = moment.regs.gpr[GPR_BP] = FAKE_STACK;
	for (uint64_t i = 0; i < G_N_ELEMENTS(moment.stack); i++)
		moment.stack[i] = i % 2 ? FAKE_TEXT + 8 * i : FAKE_STACK + 8 * i + 16;
	for (int i = 0; i < 8; i++) {
		moment.orc_ips[i] = 60 * i;
		memcpy(moment.orc_entries[i], "\x10\0\xf0\xff\x15\x02", ORC_ENTRY_SIZE);
	}
	encode_bytes(out, &moment, sizeof(moment));
}

const struct fuzz_target fuzz_guest_targets[] = {
	{ "gdb", run_gdb, seed_gdb },
	{ "agent", run_agent, seed_agent },
	{ "virtqueue", run_virtqueue, seed_virtqueue },
	{ "unwind", run_unwind, seed_unwind },
	{ 0 },
};
