/*
 * What the guest programs and the host say to each other, over a virtio console if the guest has
 * a driver for one, else over the second serial port. Each message is a header and a payload.
 *
 * The guest leads. A serial line has no flow control, and QEMU drops what a console's reader is
 * not ready for. So each side has only a few messages under way, and waits for their answers.
 */
#pragma once

#include <stdint.h>

#define MESSAGE_MAGIC 0xb7
#define MESSAGE_MAX_PAYLOAD 32768
#define MESSAGE_OUTPUT_WINDOW 2

struct message_header {
	uint8_t magic;
	uint8_t type;
	uint16_t size;
};

enum message_type {
	/* From init; MESSAGE_START is from its child, which then becomes the command. */
	MESSAGE_HELLO = 1, /* the kernel has booted; answered once the host is ready */
	MESSAGE_START,	   /* struct backlog_places; answered once sampling is on */
	MESSAGE_STOP,	   /* the command has ended, but more output may follow */
	MESSAGE_STDOUT,	   /* these two are answered by MESSAGE_OUTPUT_DONE */
	MESSAGE_STDERR,
	MESSAGE_WANT_STDIN, /* answered by one MESSAGE_STDIN, whenever there is input */
	MESSAGE_EXIT,	    /* struct message_exit */
	MESSAGE_FAILED,	    /* text: init could not set the guest up */

	/* From tprof-mark, modprobe and the agent. Each is answered by a reply or a refusal. */
	MESSAGE_MARK,	     /* text: "start", "stop", "reset" or the name of a phase */
	MESSAGE_MODULE_LIST, /* text: a name or alias. Reply: names to load, each with its NUL */
	MESSAGE_MODULE_READ, /* a u32 offset, then a name. Reply: bytes, none at the end */
	MESSAGE_AGENT_POLL,  /* reply: struct agent_wants */
	MESSAGE_AGENT_TEXT,  /* part of a listing */
	MESSAGE_AGENT_END,   /* struct agent_listing: what the parts so far were */
	MESSAGE_AGENT_TASK,  /* struct agent_task: a thread that is spinning, to be found */

	/* From init, with a reply or a refusal: a name, a NUL and a format. Empty at the end. */
	MESSAGE_TRACEPOINT,

	/* From the host. */
	MESSAGE_REPLY,
	MESSAGE_REFUSAL,     /* text: why */
	MESSAGE_STDIN,	     /* empty at the end of input */
	MESSAGE_WINDOW_SIZE, /* u16 rows, u16 columns */
	MESSAGE_OUTPUT_DONE, /* u8: 0, or the type of the output if its reader has gone */
};

/*
 * While instructions are counted, a guest must not see how long the host takes to answer. So in
 * place of the line it makes a call: it runs this NOP at the start of a block, with RDI pointing to
 * a message and RSI to a buffer. The plugin stops the vCPU until the answer is in the buffer. Where
 * no plugin listens, the buffer stays as it was.
 */
#define LINK_CALL_INSTRUCTION 0x0f, 0x1f, 0x84, 0x00, 0x74, 0x70, 0x76, 0x6d

/* The type of the answer to a call that has none, or none yet. */
#define MESSAGE_TAKEN 0

struct message_exit {
	int32_t code;	    /* as a shell would give it */
	int32_t exec_errno; /* not zero if the command never ran */
};

/*
 * The backlog: the latest bytes of the command's output and of its errors, each in a ring of pages.
 * If the run ends before the command does, the host reads from there what it has not been sent.
 * A ring has room for a full pipe, and for the messages that are under way.
 */
#define BACKLOG_STREAMS 2
#define BACKLOG_PIPE_SIZE 65536
#define BACKLOG_PAGE_DATA 4080
#define BACKLOG_PAGES \
	((BACKLOG_PIPE_SIZE + MESSAGE_OUTPUT_WINDOW * MESSAGE_MAX_PAYLOAD) / BACKLOG_PAGE_DATA + 2)
#define BACKLOG_MAGIC 0x676f6c6b63616274ULL
#define BACKLOG_THREAD "tprof-output"

struct backlog_page {
	uint64_t magic; /* gone if the guest's kernel has moved the page and reused its place */
	uint64_t end;	/* the offset in the stream after the page's last byte */
	uint8_t data[BACKLOG_PAGE_DATA];
};

struct backlog_places {
	uint64_t gpas[BACKLOG_STREAMS][BACKLOG_PAGES];
};

static inline unsigned backlog_page_index(uint64_t offset)
{
	return (unsigned)(offset / BACKLOG_PAGE_DATA % BACKLOG_PAGES);
}

enum agent_want {
	AGENT_WANT_KALLSYMS = 1 << 0,
	AGENT_WANT_MODULES = 1 << 1,
	AGENT_WANT_TASK = 1 << 2,
};

struct agent_wants {
	uint32_t flags;
	uint32_t maps_pid; /* 0 for none */
};

enum agent_listing_kind {
	AGENT_LISTING_KALLSYMS, /* the kernel's lines of /proc/kallsyms */
	AGENT_LISTING_MODULES,	/* the modules' lines, and "ADDRESS s SECTION [module]" lines */
	AGENT_LISTING_MAPS,	/* /proc/PID/maps */
};

struct agent_listing {
	uint32_t kind;
	uint32_t pid;
};

/* After this many polls, both sides give up the search for the calibration task. */
#define AGENT_CALIBRATION_POLLS 100

struct agent_task {
	uint32_t pid;
	uint32_t tid;
	char name[16];
	uint64_t gs_base; /* in user mode; it tells that this very thread is running */
};

/*
 * "tprof-verify NANOSECONDS" makes random bytes: 50% by read(), 30% by pread() and 20% by readv().
 * In each round it does so for about that long, first unsampled and then sampled. It prints a line
 * with the nanoseconds of the two, and the kernel's cycles in the second by its own counter, or 0.
 */
#define VERIFY_PROGRAM "tprof-verify"
#define VERIFY_ROUNDS 15

/*
 * The job, which the host puts in the initramfs: a series of strings, each a letter from below,
 * a value and a NUL.
 */
#define GUEST_DIRECTORY "/.tprof"
#define GUEST_JOB GUEST_DIRECTORY "/job"
#define GUEST_BIN GUEST_DIRECTORY "/bin"

/* The network of --net user, which is laid out as QEMU's is. */
#define NETWORK_CARD "eth0"
#define NETWORK_MASK 0xffffff00
#define NETWORK_GATEWAY 0x0a000202
#define NETWORK_NAME_SERVER 0x0a000203
#define NETWORK_GUEST 0x0a00020f

/* The process that keeps tracepoints switched on, and the tracepoint that alone wakes it. */
#define TRACEPOINT_TASK_NAME "tprof-events"
#define TRACEPOINT_OF_HOTPLUG "cpuhp:cpuhp_exit"

enum job_key {
	JOB_ARGUMENT = 'a',
	JOB_ENVIRONMENT = 'e',
	JOB_DIRECTORY = 'd',
	JOB_DRIVER = 'm',	  /* a module file to load first of all */
	JOB_VIRTIO_CONSOLE = 'v', /* talk over /dev/hvc0 */
	JOB_HOST_ROOT = 'r',	  /* the tag of the share that becomes the root */
	JOB_NO_HOST_RIGHTS = 'u', /* the host serves that root without being root */
	JOB_KEEP = 'k',		  /* a path of the initramfs that stays visible in that root */
	JOB_SHARE = 's',	  /* TAG:PATH */
	JOB_ROOT_DISK = 'b',  /* instead of a command: boot from this device; if empty, find one */
	JOB_ROOT_INIT = 'i',  /* and run this from it */
	JOB_NETWORK = 'n',    /* bring NETWORK_CARD up */
	JOB_TERMINAL = 't',   /* run the command on a pseudo-terminal */
	JOB_AGENT = 'g',      /* start the agent before the command */
	JOB_SETTLE = 'w',     /* let the boot settle, and start so many microseconds after a tick */
	JOB_TRACEPOINT = 'p', /* [MODULE:]SUBSYSTEM:NAME, a glob, to switch on */
};
