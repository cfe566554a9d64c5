#include "host/attach/domain.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/text.h"
#include "host/embedded.h"
#include "host/helpers/guardian/guardian.h"
#include "host/helpers/guardian/monitor.h"

json_object *domain_call(struct domain *domain, json_object *request, GError **error)
{
	LOCKED(&domain->lock);

	return qmp_call(&domain->qmp, request, -1, error);
}

static json_object *query(struct domain *domain, const char *command, GError **error)
{
	return domain_call(domain, qmp_request(command, NULL), error);
}

char *domain_ask(struct domain *domain, GError **error, const char *format, ...)
{
	g_autofree char *line = TEXT_OF_ARGUMENTS(format);
	g_autoptr(json_object) reply = domain_call(
		domain, qmp_request("human-monitor-command", "command-line", line, NULL), error);

	return reply ? g_strdup(json_get_string(reply, "/return")) : NULL;
}

bool domain_is(struct domain *domain, const char *state)
{
	g_autoptr(json_object) reply = query(domain, "query-status", NULL);

	return strcmp(json_get_string(reply, "/return/status"), state) == 0;
}

bool domain_is_migrating(struct domain *domain)
{
	static const char *const over[] = { "", "none", "completed", "failed", "cancelled", NULL };
	g_autoptr(json_object) reply = query(domain, "query-migrate", NULL);

	return !g_strv_contains(over, json_get_string(reply, "/return/status"));
}

static bool find_domain(struct domain *domain, GError **error)
{
	g_autoptr(GError) failure = NULL;
	g_autoptr(json_object) reply = query(domain, GUARDIAN_OPEN, &failure);
	g_autofree char *words = NULL;

	if (reply) {
		domain->name = g_strdup(json_get_string(reply, "/return/name"));
		domain->uuid = g_strdup(json_get_string(reply, "/return/uuid"));
		domain->kvm = json_get_number(reply, "/return/kvm");
		return true;
	}
	if (lseek(domain->guardian.log_fd, 0, SEEK_END) <= 0 ||
	    !g_str_has_prefix(failure->message, QMP_SILENCE))
		return fail(error, "%s", failure->message);
	words = child_last_words(&domain->guardian);
	return fail(error, "the guardian process did not start: %s\nInstall libvirt's library.",
		    words);
}

/* A number from another PID namespace names some other thread here, or none. */
static bool is_qemu_thread(pid_t tid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", tid);
	g_autofree char *program = NULL;

	return g_file_get_contents(path, &program, NULL, NULL) &&
	       (strstr(program, "qemu") || strstr(program, "kvm"));
}

/* A vCPU's type is "MODEL-x86_64-cpu". */
static char *find_cpu_model(struct domain *domain, const char *qom_path)
{
	g_autoptr(json_object) reply = domain_call(
		domain, qmp_request("qom-get", "path", qom_path, "property", "type", NULL), NULL);
	const char *type = json_get_string(reply, "/return"), *end = strstr(type, "-x86_64-cpu");

	return end ? g_strndup(type, (size_t)(end - type)) : g_strdup("unknown");
}

static bool list_vcpus(struct domain *domain, GError **error)
{
	g_autoptr(json_object) reply = query(domain, "query-cpus-fast", error);
	size_t count = json_get_length(reply, "/return");
	bool visible = true;

	if (!reply)
		return false;
	if (!count || count > DOMAIN_MAX_VCPUS ||
	    strcmp(json_get_string(reply, "/return/0/target"), "x86_64") != 0)
		return fail(error, "'%s' is not an x86-64 machine", domain->name);
	domain->vcpus = (unsigned)count;
	domain->cpu_model = find_cpu_model(domain, json_get_string(reply, "/return/0/qom-path"));
	domain->cpu_indexes = g_new(unsigned, count);
	domain->tids = g_new(pid_t, count);
	for (size_t i = 0; i < count; i++) {
		json_object *vcpu = json_object_array_get_idx(json_get(reply, "/return"), i);

		domain->cpu_indexes[i] = (unsigned)json_get_number(vcpu, "/cpu-index");
		domain->tids[i] = (pid_t)json_get_number(vcpu, "/thread-id");
		visible = visible && is_qemu_thread(domain->tids[i]);
	}
	if (!visible)
		memset(domain->tids, 0, count * sizeof(pid_t));
	return true;
}

static bool describe(struct domain *domain, GError **error)
{
	g_autoptr(json_object) security =
		domain_call(domain,
			    qmp_request("qom-get", "path", "/machine", "property",
					"confidential-guest-support", NULL),
			    NULL);
	g_autoptr(json_object) kvm = query(domain, "query-kvm", error);
	g_autoptr(json_object) memory = query(domain, "query-memory-size-summary", NULL);

	if (!kvm)
		return false;
	if (*json_get_string(security, "/return"))
		return fail(error, MONITOR_ENCRYPTED, domain->name);
	domain->kvm = json_object_get_boolean(json_get(kvm, "/return/enabled"));
	domain->memory_size = json_get_number(memory, "/return/base-memory") +
			      json_get_number(memory, "/return/plugged-memory");
	return list_vcpus(domain, error);
}

bool domain_describe(struct domain *domain, GError **error)
{
	return domain->vcpus || describe(domain, error);
}

bool domain_open_stub(struct domain *domain, GError **error)
{
	g_autoptr(json_object) harmless = query(domain, GUARDIAN_CHECK_PAUSES, error);
	g_autoptr(json_object) reply = NULL;
	bool described;

	if (!harmless || !domain_describe(domain, error))
		return false;
	if (domain_is_migrating(domain))
		return fail(error,
			    "'%s' is being migrated, and pauses would upset that\n"
			    "Wait for it to end. " MONITOR_PAUSE_ADVICE,
			    domain->name);
	reply = query(domain, GUARDIAN_OPEN_STUB, error);
	if (!reply)
		return false;
	if (json_get_number(reply, "/return/spare")) {
		fd_close(&domain->gdb_fd);
		domain->gdb_fd = fd_steal(&domain->spare_fd);
		child_limit_wait(domain->gdb_fd);
	}
	domain->gdb = gdb_new(domain->gdb_fd, domain->vcpus, domain->cpu_indexes, domain->pauses);
	if (gdb_stop(domain->gdb, NULL) != GDB_STOPPED)
		return fail(error, "'%s' has stopped running", domain->name);
	described = gdb_describe(domain->gdb, error);
	gdb_continue(domain->gdb);
	return described;
}

struct domain *domain_open(const char *name, const char *uri, GError **error)
{
	OWNED(domain) domain = g_new0(struct domain, 1);
	struct child *guardian = &domain->guardian;

	domain->gdb_fd = -1;
	qmp_init(&domain->qmp, -1);
	domain->spare_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (domain->spare_fd < 0)
		return fail_null(error, "cannot make a socket: %s", g_strerror(errno));
	child_init_helper(guardian, CHILD_GUARDIAN, "guardian", embedded_guardian());
	child_add(guardian, "%s", name);
	if (uri)
		child_add(guardian, "%s", uri);
	/* In the order of enum guardian_fd. */
	domain->qmp.fd = child_pass_socket(guardian, SOCK_STREAM);
	domain->gdb_fd = child_pass_socket(guardian, SOCK_STREAM);
	child_pass(guardian, domain->gdb_fd);
	child_pass(guardian, domain->spare_fd);
	domain->pauses = child_pass_memory(guardian, "pauses", sizeof(*domain->pauses));
	if (!child_spawn(guardian, NULL, NULL, error) || !find_domain(domain, error))
		return NULL;
	return g_steal_pointer(&domain);
}

void domain_free(struct domain *domain)
{
	if (!domain)
		return;
	/* The guardian hangs up in turn once it has cleaned up. */
	if (domain->guardian.pid && shutdown(domain->qmp.fd, SHUT_WR) == 0)
		json_object_put(qmp_receive(&domain->qmp, true));
	child_clear(&domain->guardian);
	fd_close(&domain->qmp.fd);
	qmp_clear(&domain->qmp);
	gdb_free(domain->gdb);
	fd_close(&domain->gdb_fd);
	fd_close(&domain->spare_fd);
	if (domain->pauses)
		munmap(domain->pauses, sizeof(*domain->pauses));
	g_free(domain->tids);
	g_free(domain->cpu_indexes);
	g_free(domain->cpu_model);
	g_free(domain->name);
	g_free(domain->uuid);
	g_free(domain);
}

static uint64_t listed_register(const char *listing, const char *label)
{
	const char *found = strstr(listing, label);

	return found ? g_ascii_strtoull(found + strlen(label), NULL, 16) : 0;
}

enum gdb_stop domain_enter(struct domain *domain, struct regs *regs)
{
	g_autofree char *text = domain->gdb ? NULL : domain_ask(domain, NULL, "info registers -a");
	g_auto(GStrv) listings = text ? g_strsplit(text, "CPU#", -1) : NULL;

	if (domain->gdb)
		return gdb_stop(domain->gdb, regs);
	if (!listings || g_strv_length(listings) <= domain->vcpus)
		return GDB_LOST;
	for (unsigned i = 0; i < domain->vcpus; i++)
		regs[i] = (struct regs){
			.cr3 = listed_register(listings[i + 1], "CR3="),
			.cr4 = listed_register(listings[i + 1], "CR4="),
			.efer = listed_register(listings[i + 1], "EFER="),
		};
	return GDB_STOPPED;
}
