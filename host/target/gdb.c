#include "host/target/gdb.h"

#include <errno.h>
#include <sys/socket.h>

#include "x86/error.h"

#define MAX_PACKET 8192
#define MAX_DESCRIPTION (256 * KIB)
#define MAX_FEATURE_FILES 16
#define INTERRUPT "\003"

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
};

/* Each packet acknowledges the reply before it: the stub ignores an interrupt until then. */
static void append_packet(GString *out, const char *body)
{
	unsigned sum = 0;

	for (const char *c = body; *c; c++)
		sum += (uint8_t)*c;
	g_string_append_printf(out, "+$%s#%02x", body, sum & 0xff);
}

static bool send_text(const struct gdb *gdb, const char *text)
{
	size_t size = strlen(text);

	return TEMP_FAILURE_RETRY(send(gdb->fd, text, size, MSG_NOSIGNAL)) == (ssize_t)size;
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

/* News of a stop comes unasked, and is no reply. 'W' and 'X' say that the guest has ended. */
static bool read_reply(struct gdb *gdb)
{
	do {
		if (!read_packet(gdb))
			return false;
	} while (gdb->packet[0] == 'T' || gdb->packet[0] == 'S');
	return gdb->packet[0] != 'W' && gdb->packet[0] != 'X';
}

static G_GNUC_PRINTF(2, 3) bool ask(struct gdb *gdb, const char *format, ...)
{
	g_autoptr(GString) request = g_string_new(NULL);
	char body[256];
	va_list arguments;

	va_start(arguments, format);
	g_vsnprintf(body, sizeof(body), format, arguments);
	va_end(arguments);
	append_packet(request, body);
	return send_text(gdb, request->str) && read_reply(gdb);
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
		if (!ask(gdb, "qXfer:features:read:%s:%zx,7d0", file, offset) ||
		    !gdb->packet_size ||
		    !g_markup_parse_context_parse(context, gdb->packet + 1,
						  (gssize)gdb->packet_size - 1, NULL))
			return false;
		if (gdb->packet[0] != 'm' || gdb->packet_size == 1)
			break;
	}
	return gdb->packet[0] == 'l';
}

struct gdb *gdb_open(int fd, unsigned vcpus, GError **error)
{
	OWNED(gdb) gdb = g_new0(struct gdb, 1);

	gdb->fd = fd;
	gdb->vcpus = vcpus;
	gdb->stop_request = g_string_new(INTERRUPT);
	gdb->feature_files = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(gdb->feature_files, g_strdup("target.xml"));
	for (guint i = 0; i < gdb->feature_files->len; i++)
		if (!read_features(gdb, gdb->feature_files->pdata[i]))
			return fail_null(error, "QEMU's gdb stub does not describe its registers");
	for (size_t i = 0; i < REG_COUNT; i++)
		if (!gdb->registers[i].size)
			return fail_null(
				error,
				"QEMU's gdb stub has no register '%s'\nUse QEMU 7.2 or later.",
				register_names[i]);
	for (unsigned vcpu = 0; vcpu < vcpus; vcpu++) {
		g_autofree char *select = g_strdup_printf("Hg%x", vcpu + 1);

		append_packet(gdb->stop_request, select);
		append_packet(gdb->stop_request, "g");
	}
	return g_steal_pointer(&gdb);
}

void gdb_free(struct gdb *gdb)
{
	if (!gdb)
		return;
	g_string_free(gdb->stop_request, true);
	g_ptr_array_unref(gdb->feature_files);
	g_free(gdb);
}

static bool decode_registers(const struct gdb *gdb, struct regs *regs)
{
	uint64_t values[REG_COUNT] = { 0 };

	for (size_t i = 0; i < REG_COUNT; i++) {
		size_t start = 2 * gdb->registers[i].offset;

		if (start + 2 * gdb->registers[i].size > gdb->packet_size)
			return false;
		for (size_t digit = 0; digit < 2 * gdb->registers[i].size; digit++) {
			int nibble = g_ascii_xdigit_value(gdb->packet[start + digit]);

			if (nibble < 0)
				return false;
			values[i] |= (uint64_t)nibble << 4 * (digit ^ 1);
		}
	}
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

bool gdb_stop(struct gdb *gdb, struct regs *regs)
{
	/* The stub stops the guest before it reads on, so the requests can follow at once. */
	if (!send_text(gdb, gdb->stop_request->str))
		return false;
	for (unsigned vcpu = 0; vcpu < gdb->vcpus; vcpu++)
		if (!read_reply(gdb) || strcmp(gdb->packet, "OK") != 0 || !read_reply(gdb) ||
		    !decode_registers(gdb, &regs[vcpu]))
			return false;
	return true;
}

bool gdb_is_halted(struct gdb *gdb, unsigned vcpu, bool *halted)
{
	if (!ask(gdb, "qThreadExtraInfo,%x", vcpu + 1))
		return false;
	*halted = strstr(gdb->packet, "68616c746564"); /* "halted" */
	return true;
}

bool gdb_continue(struct gdb *gdb)
{
	return send_text(gdb, "+$c#63");
}
