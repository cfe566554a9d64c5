/*
 * The guardian is a process of its own, which makes every change to a domain and undoes it when its
 * client hangs up. So a normal end, a crash and a SIGKILL of tprof-vm are all the same to it.
 *
 * Its arguments are the domain and, if one was given, the URI. It speaks QMP, and passes on to QEMU
 * every command but those below.
 */
#pragma once

enum guardian_fd {
	GUARDIAN_FD_CLIENT = 3,
	GUARDIAN_FD_STUB_PEER,	/* QEMU's end of the connection to the gdb stub */
	GUARDIAN_FD_STUB,	/* the client's end */
	GUARDIAN_FD_STUB_SPARE, /* the client's socket if QEMU takes no descriptor; unconnected */
	GUARDIAN_FD_PAUSES,	/* a struct pauses */
};

#define GUARDIAN_OPEN "tprof-open" /* returns "name", "uuid" and "kvm" */
#define GUARDIAN_CHECK_PAUSES "tprof-check-pauses"
#define GUARDIAN_OPEN_STUB "tprof-open-stub" /* returns whether it took the "spare" */
#define GUARDIAN_AGENT "tprof-agent"	     /* the argument "request" goes to qemu-guest-agent */
