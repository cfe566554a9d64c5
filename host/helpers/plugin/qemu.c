#include "host/helpers/plugin/qemu.h"

#define OPTIONAL __attribute__((weak))

/* The versions from which something has changed. */
#define COPIES_CODE 3
#define MISTAKES_VCPUS 4
#define PASSES_DATA 7 /* and no longer the plugin's id, to callbacks */

#define READS_REGISTERS 1
#define LOADS_AND_STORES 3
#define INLINE_ADD 0
#define MAX_REGISTERS 32

/* An argument too many does no harm in this ABI, so each is declared in its longest form. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(void *, void *), void *);
void qemu_plugin_register_flush_cb(uint64_t id, void (*callback)(void), void *);
void qemu_plugin_reset(uint64_t id, void (*done)(void), void *);
const void *qemu_plugin_insn_data(const struct qemu_plugin_insn *insn, void *copy, size_t size);

void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *block, qemu_callback *callback,
					  int flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_plugin_insn *insn, qemu_callback *callback,
					    int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_plugin_insn *insn, qemu_access_callback *callback,
				      int flags, int directions, void *data);
OPTIONAL void qemu_plugin_register_vcpu_insn_exec_inline(struct qemu_plugin_insn *insn,
							 int operation, void *target,
							 uint64_t value);
OPTIONAL GArray *qemu_plugin_get_registers(void);
OPTIONAL void qemu_plugin_read_register(void *handle, GByteArray *out);

__attribute__((visibility("default"))) extern int qemu_plugin_version;
int qemu_plugin_version = 1;

static struct {
	uint64_t id;
	int version;
	void (*translated)(struct qemu_plugin_tb *block);
	void (*forgotten)(void);
} qemu;

struct qemu_running qemu_running;

/* QEMU reads the version before it gives us our arguments, but glibc gives us QEMU's. */
__attribute__((constructor)) static void choose_version(int argc, char **argv)
{
	static const char key[] = ",version=";

	for (int i = 1; i < argc; i++)
		if (strcmp(argv[i - 1], "-plugin") == 0 && strstr(argv[i], key))
			qemu_plugin_version =
				(int)strtol(strstr(argv[i], key) + strlen(key), NULL, 10);
}

static void on_translation(void *first, void *second)
{
	struct qemu_plugin_tb *block = qemu.version >= PASSES_DATA ? first : second;

	if (qemu_plugin_tb_n_insns(block))
		qemu.translated(block);
}

static void subscribe(void)
{
	qemu_plugin_register_vcpu_tb_trans_cb(qemu.id, on_translation, NULL);
	qemu_plugin_register_flush_cb(qemu.id, qemu.forgotten, NULL);
}

void qemu_subscribe(uint64_t id, const void *info, void (*translated)(struct qemu_plugin_tb *),
		    void (*forgotten)(void))
{
	const struct {
		const char *target;
		int least_version, version;
	} *start = info;

	qemu.id = id;
	qemu.version = start->version;
	qemu.translated = translated;
	qemu.forgotten = forgotten;
	subscribe();
}

void qemu_follow_vcpus(void **current_cpu)
{
	qemu_running.current = qemu.version >= MISTAKES_VCPUS ? current_cpu : NULL;
}

/* The next is most often the one after the last. */
unsigned qemu_search_vcpu(void)
{
	for (unsigned step = 1; step < TCG_MAX_VCPUS; step++) {
		unsigned vcpu = (qemu_running.last + step) % TCG_MAX_VCPUS;

		if (qemu_running.states[vcpu] == *qemu_running.current)
			return qemu_running.last = vcpu;
	}
	return qemu_running.last;
}

static void after_reset(void)
{
	qemu.forgotten();
	subscribe();
}

void qemu_forget_code(void)
{
	qemu_plugin_reset(qemu.id, after_reset, NULL);
}

static int flags(void)
{
	return qemu_has_registers() ? READS_REGISTERS : 0;
}

void qemu_before_block(struct qemu_plugin_tb *block, qemu_callback *callback, void *data)
{
	qemu_plugin_register_vcpu_tb_exec_cb(block, callback, flags(), data);
}

void qemu_before_insn(struct qemu_plugin_insn *insn, qemu_callback *callback, void *data)
{
	qemu_plugin_register_vcpu_insn_exec_cb(insn, callback, flags(), data);
}

void qemu_after_access(struct qemu_plugin_insn *insn, qemu_access_callback *callback, void *data)
{
	qemu_plugin_register_vcpu_mem_cb(insn, callback, flags(), LOADS_AND_STORES, data);
}

uint64_t qemu_tally;

static void add_to_tally(unsigned vcpu, void *amount)
{
	qemu_tally += (uintptr_t)amount;
}

void qemu_tally_before_insn(struct qemu_plugin_insn *insn, uint64_t amount)
{
	if (qemu_plugin_register_vcpu_insn_exec_inline)
		qemu_plugin_register_vcpu_insn_exec_inline(insn, INLINE_ADD, &qemu_tally, amount);
	else
		qemu_plugin_register_vcpu_insn_exec_cb(insn, add_to_tally, 0,
						       (void *)(uintptr_t)amount);
}

size_t qemu_insn_code(const struct qemu_plugin_insn *insn, uint8_t code[INSN_ROOM])
{
	size_t size = MIN(qemu_plugin_insn_size(insn), INSN_ROOM);
	const void *own = qemu_plugin_insn_data(insn, code, size);

	if (qemu.version < COPIES_CODE && size)
		memcpy(code, own, size);
	return size;
}

struct insn qemu_decode(const struct qemu_plugin_insn *insn)
{
	uint8_t code[INSN_ROOM];

	return insn_decode(code, qemu_insn_code(insn, code));
}

bool qemu_has_registers(void)
{
	return qemu_plugin_get_registers;
}

static bool find_registers(const char *const *names, size_t count, void **handles)
{
	GArray *all = qemu_plugin_get_registers();
	size_t found = 0;

	for (guint i = 0; i < all->len; i++) {
		const struct {
			void *handle;
			const char *name;
		} *descriptor = (void *)(all->data + (size_t)i * g_array_get_element_size(all));

		for (size_t j = 0; j < count; j++) {
			if (strcmp(descriptor->name, names[j]) == 0) {
				handles[j] = descriptor->handle;
				found++;
			}
		}
	}
	g_array_unref(all);
	return found == count;
}

bool qemu_read_registers(const char *const *names, size_t count, uint64_t *values)
{
	static _Thread_local void *handles[MAX_REGISTERS];
	static _Thread_local GByteArray *bytes;

	if (!bytes && !find_registers(names, count, handles))
		return false;
	bytes = bytes ?: g_byte_array_new();
	for (size_t i = 0; i < count; i++) {
		qemu_plugin_read_register(handles[i], g_byte_array_set_size(bytes, 0));
		if (!bytes->len)
			return false;
		values[i] = 0;
		memcpy(&values[i], bytes->data, MIN(bytes->len, sizeof(*values)));
	}
	return true;
}
