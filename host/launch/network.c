#include "host/launch/network.h"

#include <sys/socket.h>

#include "base/advice.h"
#include "base/error.h"
#include "base/number.h"
#include "base/owned.h"
#include "host/embedded.h"
#include "host/helpers/network/router.h"

static bool parse(const struct network_options *options, struct router_setup *setup, GError **error)
{
	setup->host_loopback = g_strcmp0(options->mode, "user,host-loopback") == 0;
	if (options->mode && !setup->host_loopback && strcmp(options->mode, "user") != 0)
		return fail(error, "unknown network '%s'\nUse user, or user,host-loopback.",
			    options->mode);
	if (!options->mode && options->forwards)
		return fail(error, "--forward needs a network\nAdd --net user.");
	for (char **text = options->forwards; text && *text; text++) {
		g_auto(GStrv) ports = g_strsplit(*text, ":", -1);
		uint64_t host, guest;

		if (setup->forward_count == ROUTER_MAX_FORWARDS)
			return fail(error, "there are more than %d forwarded ports",
				    ROUTER_MAX_FORWARDS);
		if (g_strv_length(ports) != 2 ||
		    !number_parse_whole(ports[0], 10, 1, UINT16_MAX, &host) ||
		    !number_parse_whole(ports[1], 10, 1, UINT16_MAX, &guest))
			return fail(error,
				    "--forward '%s' is not two port numbers\n"
				    "Give HOSTPORT:GUESTPORT, such as 8080:80.",
				    *text);
		setup->forwards[setup->forward_count++] =
			(struct router_forward){ (uint16_t)host, (uint16_t)guest };
	}
	return true;
}

bool network_check(const struct network_options *options, GError **error)
{
	return parse(options, &(struct router_setup){ 0 }, error);
}

static bool set_up(struct child *router, int control, const struct router_setup *setup,
		   GError **error)
{
	g_autofree char *words = NULL;
	struct router_answer answer;

	if (send(control, setup, sizeof(*setup), MSG_NOSIGNAL) == sizeof(*setup) &&
	    TEMP_FAILURE_RETRY(recv(control, &answer, sizeof(answer), MSG_WAITALL)) ==
		    sizeof(answer))
		return !answer.error_number ||
		       fail(error, "cannot forward the host's port %u: %s\nGive --forward another.",
			    answer.host_port, g_strerror(answer.error_number));
	child_stop(router);
	words = child_last_words(router);
	return fail(error, "the guest's router did not start: %s\n%s", words,
		    advice_install(PACKAGE_SLIRP));
}

int network_start(struct child *router, const struct network_options *options, GError **error)
{
	struct router_setup setup = { 0 };
	OWNED_FD wire = -1;
	OWNED_FD control = -1;

	if (!parse(options, &setup, error))
		return -1;
	child_init_helper(router, CHILD_HELPER, "vm-router", embedded_router());
	/* In the order of ROUTER_WIRE_FD and ROUTER_CONTROL_FD. */
	wire = child_pass_socket(router, SOCK_DGRAM);
	control = child_pass_socket(router, SOCK_STREAM);
	if (!child_spawn(router, NULL, NULL, error) || !set_up(router, control, &setup, error))
		return -1;
	return fd_steal(&wire);
}
