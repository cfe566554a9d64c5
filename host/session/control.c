#include "host/session/control.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/error.h"
#include "base/owned.h"

#define ANSWER_TIMEOUT_S 10

/* Binds or connects @fd to the address that belongs to @file. */
static bool use_address(int fd, const struct stat *file, typeof(bind) *call)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int length = g_snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "tprof-vm/%lx/%lx",
				file->st_dev, file->st_ino);
	size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length;

	return call(fd, (struct sockaddr *)&name, (socklen_t)size) == 0;
}

/* Asking for credentials also gives a socket a name, to which the answer can go. */
static int open_socket(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int));
	return fd;
}

int control_listen(int recording_fd, GError **error)
{
	OWNED_FD fd = open_socket();
	struct stat file;

	if (fstat(recording_fd, &file) == 0 && use_address(fd, &file, bind))
		return fd_steal(&fd);
	return fail_fd(error, "'tprof-vm control' cannot reach this run: %s", g_strerror(errno));
}

void control_serve(int fd, void (*obey)(void *context, const char *word), void *context)
{
	_Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof(struct ucred))];
	char word[CONTROL_MAX_WORD + 1] = "";
	struct sockaddr_un sender;
	struct msghdr message = {
		.msg_name = &sender,
		.msg_namelen = sizeof(sender),
		.msg_iov = &(struct iovec){ word, CONTROL_MAX_WORD },
		.msg_iovlen = 1,
		.msg_control = room,
		.msg_controllen = sizeof(room),
	};
	const struct cmsghdr *header;
	struct ucred peer;
	bool allowed;

	if (recvmsg(fd, &message, MSG_DONTWAIT) <= 0 || !(header = CMSG_FIRSTHDR(&message)) ||
	    header->cmsg_type != SCM_CREDENTIALS)
		return;
	memcpy(&peer, CMSG_DATA(header), sizeof(peer));
	allowed = peer.uid == 0 || peer.uid == getuid();
	if (allowed && obey)
		obey(context, word);
	sendto(fd, &allowed, sizeof(allowed), MSG_DONTWAIT, (struct sockaddr *)&sender,
	       message.msg_namelen);
}

void control_close(int *fd)
{
	shutdown(*fd, SHUT_RD);
	while (recv(*fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) > 0)
		control_serve(*fd, NULL, NULL);
	fd_close(fd);
}

bool control_send(const char *recording_path, const char *word, GError **error)
{
	const struct timeval timeout = { .tv_sec = ANSWER_TIMEOUT_S };
	OWNED_FD fd = open_socket();
	uint8_t allowed = 0;
	struct stat file;

	if (stat(recording_path, &file) < 0)
		return fail(error, "cannot find '%s': %s\nName the file that the run is writing.",
			    recording_path, g_strerror(errno));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	if (!use_address(fd, &file, connect))
		return fail(error, "no run is writing '%s'\nName the file that was given to -o.",
			    recording_path);
	if (send(fd, word, strlen(word), 0) < 0 ||
	    TEMP_FAILURE_RETRY(recv(fd, &allowed, sizeof(allowed), 0)) < 0)
		return fail(error, "the run that writes '%s' does not answer", recording_path);
	return allowed || fail(error, "the run that writes '%s' is another user's", recording_path);
}
