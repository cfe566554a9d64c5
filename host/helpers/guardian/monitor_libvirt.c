/* A domain of libvirt's. A monitor command taints it, so the checks here use none. */
#include <libvirt/libvirt-qemu.h>
#include <libvirt/libvirt.h>
#include <libvirt/virterror.h>
#include <unistd.h>

#include "base/error.h"
#include "host/helpers/guardian/monitor.h"

#define MAX_LISTED 30
#define AGENT_TIMEOUT_S 30

struct libvirt_monitor {
	struct monitor monitor;
	char *uri;
	char uuid[VIR_UUID_STRING_BUFLEN];
	virConnectPtr connection;
	virDomainPtr domain;
};

static struct libvirt_monitor *self(struct monitor *monitor)
{
	return (struct libvirt_monitor *)monitor;
}

static void keep_quiet(void *context, virErrorPtr error)
{
}

static void disconnect(struct libvirt_monitor *libvirt)
{
	if (libvirt->domain)
		virDomainFree(g_steal_pointer(&libvirt->domain));
	if (libvirt->connection)
		virConnectClose(g_steal_pointer(&libvirt->connection));
}

/* Domains run on while libvirtd restarts, and the stub must still be removed afterwards. */
static void reconnect(struct libvirt_monitor *libvirt)
{
	if (libvirt->domain &&
	    virConnectGetLibVersion(libvirt->connection, &(unsigned long){ 0 }) == 0)
		return;
	disconnect(libvirt);
	libvirt->connection = virConnectOpen(libvirt->uri);
	if (libvirt->connection)
		libvirt->domain = virDomainLookupByUUIDString(libvirt->connection, libvirt->uuid);
}

static json_object *call(struct monitor *monitor, json_object *request, int passed_fd,
			 GError **error)
{
	g_autoptr(json_object) owned = request;
	g_autofree char *reply = NULL;

	if (!self(monitor)->domain)
		reconnect(self(monitor));
	if (virDomainQemuMonitorCommandWithFiles(self(monitor)->domain,
						 json_object_to_json_string(owned), passed_fd >= 0,
						 &passed_fd, NULL, NULL, &reply, 0) == 0)
		return qmp_check_reply(json_tokener_parse(reply), error);
	(void)fail(error, "libvirt refuses a command for '%s': %s", monitor->name,
		   virGetLastErrorMessage());
	reconnect(self(monitor));
	return NULL;
}

static json_object *call_agent(struct monitor *monitor, json_object *request, GError **error)
{
	g_autoptr(json_object) owned = request;
	g_autofree char *reply = virDomainQemuAgentCommand(
		self(monitor)->domain, json_object_to_json_string(owned), AGENT_TIMEOUT_S, 0);

	return reply ? qmp_check_reply(json_tokener_parse(reply), error) :
		       fail_null(error, "%s", virGetLastErrorMessage());
}

static bool has_element(const struct libvirt_monitor *libvirt, const char *pattern)
{
	g_autofree char *xml = virDomainGetXMLDesc(libvirt->domain, 0);

	return xml && g_regex_match_simple(pattern, xml, 0, 0);
}

static bool runs_lock_daemon(void)
{
	g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);

	for (const char *entry; processes && (entry = g_dir_read_name(processes));) {
		g_autofree char *path = g_build_filename("/proc", entry, "comm", NULL);
		g_autofree char *name = NULL;

		if (g_ascii_isdigit(*entry) && g_file_get_contents(path, &name, NULL, NULL) &&
		    (strcmp(name, "virtlockd\n") == 0 || strcmp(name, "sanlock\n") == 0))
			return true;
	}
	return false;
}

/* libvirt has no call that tells. Where its settings cannot be read, a running manager counts. */
static bool has_lock_manager(const struct libvirt_monitor *libvirt)
{
	bool system = strstr(libvirt->uri, "/system");
	g_autofree char *path = g_build_filename(system ? "/etc" : g_get_user_config_dir(),
						 "libvirt/qemu.conf", NULL);
	g_autofree char *settings = NULL;

	if (has_element(libvirt, "<lease>"))
		return true;
	if (g_file_get_contents(path, &settings, NULL, NULL))
		return g_regex_match_simple("^\\s*lock_manager\\s*=\\s*[\"'](?!nop)", settings,
					    G_REGEX_MULTILINE, 0);
	return system && runs_lock_daemon();
}

static bool check_pauses(struct monitor *monitor, GError **error)
{
	virDomainJobInfo job;

	if (virDomainGetJobInfo(self(monitor)->domain, &job) == 0 &&
	    job.type != VIR_DOMAIN_JOB_NONE)
		return fail(error,
			    "'%s' is being migrated, saved or dumped, and pauses would upset that\n"
			    "Wait for the job to end. " MONITOR_PAUSE_ADVICE,
			    monitor->name);
	if (has_lock_manager(self(monitor)))
		return fail(error,
			    "'%s' is under a lock manager: at each pause libvirt would give up its "
			    "disk leases\n" MONITOR_PAUSE_ADVICE,
			    monitor->name);
	return true;
}

static void close_monitor(struct monitor *monitor)
{
	disconnect(self(monitor));
	g_free(self(monitor)->uri);
	g_free(monitor->name);
	g_free(monitor);
}

static bool check_local(const char *uri, GError **error)
{
	g_autofree char *host = NULL;

	if (!uri ||
	    !g_uri_split(uri, G_URI_FLAGS_PARSE_RELAXED, NULL, NULL, &host, NULL, NULL, NULL, NULL,
			 NULL) ||
	    !host || !*host)
		return true;
	return fail(error,
		    "'%s' is a remote URI, and a guest can only be sampled from its own host\n"
		    "Run tprof-vm on %s, with --connect qemu:///system.",
		    uri, host);
}

static bool open_connection(struct libvirt_monitor *libvirt, const char *uri, GError **error)
{
	const char *type;

	if (!check_local(uri, error))
		return false;
	libvirt->connection = virConnectOpen(uri);
	if (!libvirt->connection)
		return fail(error, "cannot connect to libvirt at %s: %s\n%s",
			    uri ?: "its default URI", virGetLastErrorMessage(),
			    uri && strcasestr(uri, "xen") ?
				    "Only QEMU and KVM domains can be profiled." :
				    "libvirtd must run, and a system domain needs root or the "
				    "group 'libvirt'.");
	libvirt->uri = virConnectGetURI(libvirt->connection) ?: g_strdup(uri ?: "");
	type = virConnectGetType(libvirt->connection) ?: "unknown";
	if (strcmp(type, "QEMU") != 0)
		return fail(error,
			    "'%s' runs %s domains, and only QEMU and KVM ones can be profiled\n"
			    "Give --connect qemu:///system or qemu:///session.",
			    libvirt->uri, type);
	return check_local(libvirt->uri, error);
}

static bool fail_with_list(const struct libvirt_monitor *libvirt, const char *name, GError **error)
{
	g_autoptr(GString) list = g_string_new(NULL);
	g_autofree virDomainPtr *domains = NULL;
	int count = virConnectListAllDomains(libvirt->connection, &domains, 0);

	for (int i = 0; i < count; i++) {
		if (i < MAX_LISTED)
			g_string_append_printf(
				list, "%s%s%s",
				i ? ", " : "There are: ", virDomainGetName(domains[i]),
				virDomainGetID(domains[i]) == UINT_MAX ? " (shut off)" : "");
		virDomainFree(domains[i]);
	}
	if (count <= 0)
		g_string_append(
			list,
			"It has none at all. --connect names another URI, such as qemu:///system");
	return fail(error, "%s has no domain '%s'\n%s%s.", libvirt->uri, name, list->str,
		    count > MAX_LISTED ? ", and more" : "");
}

/* In the order that virsh tries. */
static bool find_domain(struct libvirt_monitor *libvirt, const char *name, GError **error)
{
	guint64 id;

	if (g_ascii_string_to_unsigned(name, 10, 0, INT_MAX, &id, NULL))
		libvirt->domain = virDomainLookupByID(libvirt->connection, (int)id);
	libvirt->domain = libvirt->domain ?: virDomainLookupByUUIDString(libvirt->connection, name);
	libvirt->domain = libvirt->domain ?: virDomainLookupByName(libvirt->connection, name);
	if (!libvirt->domain)
		return fail_with_list(libvirt, name, error);
	name = libvirt->monitor.name = g_strdup(virDomainGetName(libvirt->domain));
	virDomainGetUUIDString(libvirt->domain, libvirt->uuid);
	libvirt->monitor.uuid = libvirt->uuid;
	libvirt->monitor.kvm = has_element(libvirt, "^<domain type='kvm'");
	if (has_element(libvirt, "<launchSecurity"))
		return fail(error, MONITOR_ENCRYPTED, name);
	if (virDomainIsActive(libvirt->domain) != 1)
		return fail(error, "the domain '%s' is shut off\nStart it with 'virsh start'.",
			    name);
	if (!has_element(libvirt, "<type arch='x86_64'"))
		return fail(error, "the domain '%s' is not an x86-64 machine", name);
	return true;
}

struct monitor *monitor_open_libvirt(const char *uri, const char *domain, GError **error)
{
	struct libvirt_monitor *libvirt = g_new0(struct libvirt_monitor, 1);

	libvirt->monitor = (struct monitor){
		.event_fd = -1,
		.call = call,
		.close = close_monitor,
		.call_agent = call_agent,
		.check_pauses = check_pauses,
	};
	virSetErrorFunc(NULL, keep_quiet);
	if (open_connection(libvirt, uri ?: g_getenv("LIBVIRT_DEFAULT_URI"), error) &&
	    find_domain(libvirt, domain, error))
		return &libvirt->monitor;
	close_monitor(&libvirt->monitor);
	return NULL;
}
