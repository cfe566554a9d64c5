/*
 * One static program that is, by the name it is run under, the built-in init, tprof-mark,
 * tprof-verify, tprof-agent or modprobe. It uses libc alone.
 */
#pragma once

#include <string.h>

#include "base/owned.h"
#include "guest-agent/protocol.h"

struct message {
	struct message_header header;
	char payload[MESSAGE_MAX_PAYLOAD + 1]; /* a NUL follows what was received */
};

/* link.c: the line to the host. */
#define LINK_SERIAL "/dev/ttyS1"
#define LINK_VIRTIO "/dev/hvc0"
#define LINK_REQUESTS GUEST_DIRECTORY "/requests"
#define LINK_REPLIES GUEST_DIRECTORY "/replies"

int link_open(const char *path);
bool link_send(int fd, enum message_type type, const void *payload, size_t size);
bool link_receive(int fd, struct message *message);

/* Sends it to the second serial port without the kernel's driver, and can get no answer. */
bool link_send_by_port(enum message_type type, const void *payload, size_t size);

/*
 * Sends it by LINK_CALL_INSTRUCTION. False if the host does not listen for that, and then the line
 * must be used. @payload may lie in @answer.
 */
bool link_call(enum message_type type, const void *payload, size_t size, struct message *answer);

/* Asks the host, through init if it holds the line. False, with the reason in @reply, if not. */
bool link_request(enum message_type type, const void *payload, size_t size, struct message *reply);

/* The same, for a caller that needs no reply. Prints any reason, as a message of @program. */
bool link_tell(const char *program, enum message_type type, const void *payload, size_t size);

/* From now on this process asks on @line itself, while init waits for it. */
void link_hold(int line);

/* job.c: what the host wants run. */
struct job {
	char *text;
	size_t size;
};

bool job_read(struct job *job);

/* The first value of @key after @previous, which is NULL at first; NULL if there is none. */
char *job_next(const struct job *job, enum job_key key, const char *previous);

/* All the values of @key, and then NULL. */
char **job_list(const struct job *job, enum job_key key);

/* setup.c: these return NULL, or a text that says what went wrong. */
const char *setup_early(const struct job *job);
const char *setup_files(const struct job *job);

/* Hands over to the init of a root disk, and returns only if it cannot. */
const char *setup_root_disk(const struct job *job);

/* tracepoint.c: returns NULL, or a text that says what went wrong. */
const char *tracepoints_enable(const struct job *job, int link);

/*
 * listeners.c: both take a tracepoint's id, and set errno if they fail. The second is for the
 * tracepoint of CPU hotplug, whose hits wake listeners_keep().
 */
bool listeners_add(unsigned long id);
bool listeners_add_hotplug(unsigned long id);
_Noreturn void listeners_keep(void);

/* settle.c: waits for the moment that the job names, if it does. */
void settle(const struct job *job);

/* backlog.c: keeps what the command writes to @fds. What the kernel lacks for that is left out. */
void backlog_open(const int fds[BACKLOG_STREAMS], struct backlog_places *places);

/* As read(), which must not be used on these pipes. Call backlog_forget() before closing one. */
ssize_t backlog_read(unsigned index, int fd, char *data, size_t room);
void backlog_forget(unsigned index);

/* command.c: runs the job's command and carries its input and output. Fails as setup.c does. */
const char *command_run(const struct job *job, int link);

int init_main(void);
int verify_main(int argc, char **argv);
int modprobe_main(int argc, char **argv);
void modprobe_quietly(const char *name);

/* Closes @ready_fd, unless that is -1, once the host has what it first asked for. */
int agent_main(int ready_fd);

/* Sets errno if it fails. */
bool network_raise(void);
