/* Gives the guest's card the address that the router's DHCP would, without the wait. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/route.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "guest-agent/guest.h"

#define RESOLVER_FILE "/etc/resolv.conf"

static struct sockaddr address(uint32_t value)
{
	union {
		struct sockaddr_in internet;
		struct sockaddr any;
	} both = { .internet = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(value) } };

	return both.any;
}

/* The host's own file, or the link in its place, names a server that the guest cannot reach. */
static void name_the_resolver(void)
{
	OWNED_FD fd = -1;

	unlink(RESOLVER_FILE);
	fd = open(RESOLVER_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	if (fd >= 0)
		dprintf(fd, "nameserver %s\n",
			inet_ntoa((struct in_addr){ htonl(NETWORK_NAME_SERVER) }));
}

bool network_raise(void)
{
	OWNED_FD fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq own = { .ifr_name = NETWORK_CARD, .ifr_addr = address(NETWORK_GUEST) };
	struct ifreq mask = { .ifr_name = NETWORK_CARD, .ifr_netmask = address(NETWORK_MASK) };
	struct ifreq up = { .ifr_name = NETWORK_CARD, .ifr_flags = IFF_UP | IFF_MULTICAST };
	struct rtentry route = {
		.rt_dst = address(0),
		.rt_genmask = address(0),
		.rt_gateway = address(NETWORK_GATEWAY),
		.rt_flags = RTF_UP | RTF_GATEWAY,
	};

	if (fd < 0 || ioctl(fd, SIOCSIFADDR, &own) < 0 || ioctl(fd, SIOCSIFNETMASK, &mask) < 0 ||
	    ioctl(fd, SIOCSIFFLAGS, &up) < 0 || ioctl(fd, SIOCADDRT, &route) < 0)
		return false;
	name_the_resolver();
	return true;
}
