#include "host/qemu/gdb.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#define MAX_PACKET 8192
#define MAX_DESCRIPTION (256 * KIB)
#define MAX_FEATURE_FILES 16
#define MAX_READ ((size_t)2048)
#define READS_AT_ONCE 64
#define MAX_MONITOR_LINES 64

/*
 * A stub whose guest runs takes any byte for an interrupt, and drops the rest of that packet. One
 * whose guest is paused answers it. So the first of these tells whose the pause is, with no race,
 * and the second makes sure of a stop before packets that must not be lost.
 */
#define STOP_OR_ANSWER "$qC#b4"
#define STOP_SILENTLY "$qAttached#8f"
#define CONTINUE "+$c#63"

/*
 * "cont" in the stub's monitor. Unlike the above it is answered, once the vCPUs run again. QEMU
 * restarts the devices first, which can take as long as all the rest of a pause.
 */
#define CONTINUE_AND_ANSWER "+$qRcmd,636f6e74#2e"

/* The setting outlives the connection, so it is on only within a stop. */
#define PHYSICAL_MEMORY_ON "+$Qqemu.PhyMemMode:1#77"
#define PHYSICAL_MEMORY_OFF "+$Qqemu.PhyMemMode:0#76"

/* The registers that we use, by their names in the stub's target description. */
enum {
	REG_IP = GPR_COUNT,
	REG_FLAGS,
	REG_CS,
	REG_GS,
	REG_KERNEL_GS,
	REG_CR3,
	REG_CR4,
	REG_EFER,
	REG_COUNT
};

static const char *const register_names[REG_COUNT] = {
	"rax", "rcx",	 "rdx", "rbx",	   "rsp",	"rbp", "rsi", "rdi",
	"r8",  "r9",	 "r10", "r11",	   "r12",	"r13", "r14", "r15",
	"rip", "eflags", "cs",	"gs_base", "k_gs_base", "cr3", "cr4", "efer",
};

struct gdb {
	int fd;
	unsigned vcpus;
	GString *stop_request;
	struct pauses *pauses;
	bool physical;

	/* Where each register is in the reply to 'g', in bytes. */
	struct {
		size_t offset;
		size_t size;
	} registers[REG_COUNT];
	size_t described;
	GPtrArray *feature_files;

	char input[MAX_PACKET];
	size_t input_start, input_end;
	char packet[MAX_PACKET + 1];
	size_t packet_size;
	bool halted[]; /* by vCPU */
};

/* Each packet acknowledges the reply before it: the stub ignores an interrupt until then. */
static G_GNUC_PRINTF(2, 3) void append_packet(GString *out, const char *format, ...)
{
	g_autofree char *body = TEXT_OF_ARGUMENTS(format);
	unsigned sum = 0;

	for (const char *c = body; *c; c++)
		sum += (uint8_t)*c;
	g_string_append_printf(out, "+$%s#%02x", body, sum & 0xff);
}

static bool send_text(int fd, const char *text)
{
	size_t size = strlen(text);

	return TEMP_FAILURE_RETRY(send(fd, text, size, MSG_NOSIGNAL)) == (ssize_t)size;
}

static int next_byte(struct gdb *gdb)
{
	if (gdb->input_start == gdb->input_end) {
		ssize_t size = TEMP_FAILURE_RETRY(recv(gdb->fd, gdb->input, sizeof(gdb->input), 0));

		if (size <= 0)
			return -1;
		gdb->input_start = 0;
		gdb->input_end = (size_t)size;
	}
	return (uint8_t)gdb->input[gdb->input_start++];
}

static bool read_packet(struct gdb *gdb)
{
	int byte;

	while ((byte = next_byte(gdb)) != '$')
		if (byte < 0)
			return false;
	for (gdb->packet_size = 0; (byte = next_byte(gdb)) != '#';) {
		if (byte == '}')
			byte = next_byte(gdb) ^ 0x20;
		if (byte < 0 || gdb->packet_size == MAX_PACKET)
			return false;
		gdb->packet[gdb->packet_size++] = (char)byte;
	}
	gdb->packet[gdb->packet_size] = '\0';
	/* A local socket corrupts nothing, so the checksum is not worth checking. */
	next_byte(gdb);
	return next_byte(gdb) >= 0;
}

/*
 * News of a stop and the answer to STOP_SILENTLY are no replies. 'W' and 'X' say that the guest has
 * ended.
 */
static bool read_reply(struct gdb *gdb)
{
	do {
		if (!read_packet(gdb))
			return false;
	} while (gdb->packet[0] == 'T' || gdb->packet[0] == 'S' || strcmp(gdb->packet, "1") == 0);
	return gdb->packet[0] != 'W' && gdb->packet[0] != 'X';
}

static bool read_ok(struct gdb *gdb)
{
	return read_reply(gdb) && strcmp(gdb->packet, "OK") == 0;
}

static const char *attribute(const char **names, const char **values, const char *wanted)
{
	for (size_t i = 0; names[i]; i++)
		if (strcmp(names[i], wanted) == 0)
			return values[i];
	return "";
}

static void on_element(GMarkupParseContext *parser, const char *element, const char **names,
		       const char **values, void *context, GError **error)
{
	size_t size = g_ascii_strtoull(attribute(names, values, "bitsize"), NULL, 10) / 8;
	struct gdb *gdb = context;

	if (strcmp(element, "xi:include") == 0 && gdb->feature_files->len < MAX_FEATURE_FILES)
		g_ptr_array_add(gdb->feature_files, g_strdup(attribute(names, values, "href")));
	if (strcmp(element, "reg") != 0 || size > MAX_PACKET)
		return;
	for (size_t i = 0; i < REG_COUNT; i++) {
		if (strcmp(attribute(names, values, "name"), register_names[i]) == 0) {
			gdb->registers[i].offset = gdb->described;
			gdb->registers[i].size = MIN(size, sizeof(uint64_t));
		}
	}
	gdb->described += size;
}

static bool read_features(struct gdb *gdb, const char *file)
{
	static const GMarkupParser parser = { .start_element = on_element };
	g_autoptr(GMarkupParseContext) context = g_markup_parse_context_new(&parser, 0, gdb, NULL);

	for (size_t offset = 0; offset < MAX_DESCRIPTION; offset += gdb->packet_size - 1) {
		g_autoptr(GString) request = g_string_new(STOP_SILENTLY);

		append_packet(request, "qXfer:features:read:%.200s:%zx,7d0", file, offset);
		if (!send_text(gdb->fd, request->str) || !read_reply(gdb) || !gdb->packet_size ||
		    !g_markup_parse_context_parse(context, gdb->packet + 1,
						  (gssize)gdb->packet_size - 1, NULL))
			return false;
		if (gdb->packet[0] != 'm' || gdb->packet_size == 1)
			break;
	}
	return gdb->packet[0] == 'l';
}

struct gdb *gdb_new(int fd, unsigned count, const unsigned *cpus, struct pauses *pauses)
{
	struct gdb *gdb = g_malloc0(sizeof(*gdb) + count * sizeof(bool));

	gdb->fd = fd;
	gdb->vcpus = count;
	gdb->pauses = pauses;
	gdb->stop_request = g_string_new(STOP_OR_ANSWER);
	gdb->feature_files = g_ptr_array_new_with_free_func(g_free);
	for (unsigned vcpu = 0; vcpu < count; vcpu++) {
		unsigned thread = (cpus ? cpus[vcpu] : vcpu) + 1;

		append_packet(gdb->stop_request, "Hg%x", thread);
		append_packet(gdb->stop_request, "g");
		append_packet(gdb->stop_request, "qThreadExtraInfo,%x", thread);
	}
	return gdb;
}

bool gdb_describe(struct gdb *gdb, GError **error)
{
	g_ptr_array_add(gdb->feature_files, g_strdup("target.xml"));
	for (guint i = 0; i < gdb->feature_files->len; i++)
		if (!read_features(gdb, gdb->feature_files->pdata[i]))
			return fail(error, "QEMU's gdb stub does not describe its registers");
	for (size_t i = 0; i < REG_COUNT; i++)
		if (!gdb->registers[i].size)
			return fail(error,
				    "QEMU's gdb stub has no register '%s'\nUse qemu-system-x86_64 "
				    "7.2 or later.",
				    register_names[i]);
	return true;
}

void gdb_free(struct gdb *gdb)
{
	if (!gdb)
		return;
	g_string_free(gdb->stop_request, true);
	g_ptr_array_unref(gdb->feature_files);
	g_free(gdb);
}

static bool decode_hex(const struct gdb *gdb, size_t offset, uint8_t *out, size_t size)
{
	if (2 * (offset + size) > gdb->packet_size)
		return false;
	for (const char *digits = gdb->packet + 2 * offset; size--; digits += 2) {
		int high = g_ascii_xdigit_value(digits[0]), low = g_ascii_xdigit_value(digits[1]);

		if (high < 0 || low < 0)
			return false;
		*out++ = (uint8_t)(high << 4 | low);
	}
	return true;
}

static bool decode_registers(const struct gdb *gdb, struct regs *regs)
{
	uint64_t values[REG_COUNT] = { 0 };

	for (size_t i = 0; i < REG_COUNT; i++)
		if (!decode_hex(gdb, gdb->registers[i].offset, (uint8_t *)&values[i],
				gdb->registers[i].size))
			return false;
	*regs = (struct regs){
		.ip = values[REG_IP],
		.flags = values[REG_FLAGS],
		.cr3 = values[REG_CR3],
		.cr4 = values[REG_CR4],
		.efer = values[REG_EFER],
		.gs_base = values[REG_GS],
		.kernel_gs_base = values[REG_KERNEL_GS],
		.user = (values[REG_EFER] & X86_EFER_LMA) && (values[REG_CS] & 3) == 3,
	};
	memcpy(regs->gpr, values, sizeof(regs->gpr));
	return true;
}

enum gdb_stop gdb_stop(struct gdb *gdb, struct regs *regs)
{
	enum gdb_stop result = GDB_STOPPED;

	if (gdb->pauses)
		gdb->pauses->since_ns = clock_now_ns();
	/* The stub stops the guest before it reads on, so the requests can follow at once. */
	if (!send_text(gdb->fd, gdb->stop_request->str) || !read_reply(gdb))
		return GDB_LOST;
	if (g_str_has_prefix(gdb->packet, "QC")) {
		result = GDB_WAS_PAUSED;
		if (gdb->pauses)
			gdb->pauses->since_ns = 0;
		if (!read_reply(gdb))
			return GDB_LOST;
	}
	for (unsigned vcpu = 0; vcpu < gdb->vcpus; vcpu++) {
		if ((vcpu ? !read_ok(gdb) : strcmp(gdb->packet, "OK") != 0) || !read_reply(gdb) ||
		    (regs && !decode_registers(gdb, &regs[vcpu])) || !read_reply(gdb))
			return GDB_LOST;
		gdb->halted[vcpu] = strstr(gdb->packet, "68616c746564"); /* "halted" */
	}
	return result;
}

bool gdb_is_halted(const struct gdb *gdb, unsigned vcpu)
{
	return gdb->halted[vcpu];
}

static bool read_batch(struct gdb *gdb, uint64_t gpa, uint8_t *out, size_t size)
{
	g_autoptr(GString) request = g_string_new(STOP_SILENTLY);
	bool entering = !gdb->physical, whole = true;

	g_string_append(request, entering ? PHYSICAL_MEMORY_ON : "");
	gdb->physical = true;
	for (size_t done = 0; done < size; done += MAX_READ)
		append_packet(request, "m%zx,%zx", gpa + done, MIN(size - done, MAX_READ));
	if (!send_text(gdb->fd, request->str) || (entering && !read_ok(gdb)))
		return false;
	for (size_t done = 0; done < size; done += MAX_READ) {
		if (!read_reply(gdb))
			return false;
		whole &= decode_hex(gdb, 0, out + done, MIN(size - done, MAX_READ));
	}
	return whole;
}

bool gdb_read_physical(struct gdb *gdb, uint64_t gpa, uint8_t *out, size_t size)
{
	const size_t batch = READS_AT_ONCE * MAX_READ;

	for (size_t done = 0; done < size; done += batch)
		if (!read_batch(gdb, gpa + done, out + done, MIN(size - done, batch)))
			return false;
	return true;
}

static void count_pause(struct pauses *pauses, uint64_t since_ns)
{
	uint64_t length_ns = clock_now_ns() - since_ns;

	pauses->count++;
	pauses->total_ns += length_ns;
	pauses->longest_ns = MAX(pauses->longest_ns, length_ns);
}

/* Words before the OK are a refusal, as during a dump. The stub's own way cannot be refused. */
static bool await_continue(struct gdb *gdb)
{
	for (unsigned lines = 0; lines < MAX_MONITOR_LINES && read_reply(gdb); lines++)
		if (strcmp(gdb->packet, "OK") == 0)
			return !lines || gdb_resume(gdb->fd);
	gdb_resume(gdb->fd);
	return false;
}

bool gdb_continue(struct gdb *gdb)
{
	bool physical = gdb->physical, running;
	uint64_t since_ns;

	gdb->physical = false;
	if (!send_text(gdb->fd, physical ? STOP_SILENTLY PHYSICAL_MEMORY_OFF CONTINUE_AND_ANSWER :
					   STOP_SILENTLY CONTINUE_AND_ANSWER))
		return false;
	since_ns = gdb->pauses ? atomic_exchange(&gdb->pauses->since_ns, 0) : 0;
	running = (!physical || read_ok(gdb)) && await_continue(gdb);
	if (since_ns)
		count_pause(gdb->pauses, since_ns);
	return running;
}

bool gdb_resume(int fd)
{
	return send_text(fd, STOP_SILENTLY CONTINUE);
}

bool gdb_release(int fd)
{
	return send_text(fd, STOP_SILENTLY PHYSICAL_MEMORY_OFF CONTINUE);
}
