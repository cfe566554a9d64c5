/*
 * The facts of a run: what a recording says besides its samples. They are stored as JSON in its
 * info chunks, and each member has the name of its key in docs/recording-format.md.
 *
 * A writer fills in what it knows and leaves the rest 0 or NULL. A reader gets 0, "" or an empty
 * list for whatever the file lacks. A "has_" member tells 0 from missing where that matters.
 */
#pragma once

#include "base/json.h"
#include "base/owned.h"
#include "host/profile/format.h"

/* How the note begins that says why KVM was not used. */
#define FACTS_EMULATOR_NOTE "using QEMU's emulator (tcg)"

struct event_facts {
	const char *requested, *used, *unit;
	const char *fallback; /* why @used is not what was requested */
	unsigned traits;      /* of enum event_trait */
	bool has_traits;
	bool exact;
	uint64_t hz, period, stack_period, per_second;

	/* Worked out on reading. */
	bool weighs_time;
	enum inlined_calls inlined_calls;
	json_object *json; /* for facts_event_json() */
};

struct host_facts {
	const char *cpu, *release, *vmscape;
};

struct kernel_facts {
	const char *release, *build_id, *cpu, *image, *symbols, *unwinder, *command_line;
};

struct attach_facts {
	const char *domain, *mode, *memory;
	uint64_t setup_pause_ns;
	double max_pause;
};

struct pause_facts {
	uint64_t count, total_ns, longest_ns, watched_ns;
};

struct fault_facts {
	uint64_t oopses, warnings;
};

/* A function whose calls were counted. */
struct counted_function {
	uint64_t object, address;
};

/* A function that was to be probed, and could not be. */
struct skipped_function {
	const char *name, *reason;
};

/* A probed function that also has inlined copies, and the functions that they are @in. */
struct inlined_function {
	const char *name;
	uint64_t object, address;
	char **in;
};

struct probe_facts {
	uint64_t hits, cost_ns, functions;
	GArray *counted, *skipped, *inlined; /* of the three structs above */
	GArray *inlined_calls;		     /* of unsigned: each event's enum inlined_calls */
};

/* What had to stand still for a sample of an attached guest. */
enum attach_pause {
	ATTACH_PAUSES_GUEST,
	ATTACH_PAUSES_VCPU,
	ATTACH_PAUSES_NOTHING,
};

struct run_facts {
	const char *program, *accel, *clock, *filter, *task_source, *unrepeatable, *end;
	uint64_t started, vcpus, memory, layout, slide, sees_preemption;
	uint64_t sampled_ns, switch_ns, exit_code;
	char **command, **notes, **debug, **debug_places; /* each ends in NULL */
	struct event_facts events[FORMAT_MAX_EVENTS];
	unsigned event_count; /* 0 if the file has too many */
	uint64_t losses[LOSS_COUNT];
	struct host_facts host;
	struct kernel_facts kernel;
	struct attach_facts attach;
	struct pause_facts pauses;
	struct fault_facts run;
	struct probe_facts probes;
	json_object *phase_ns, *vm_exits; /* numbers under names that the run chose; or NULL */
	bool has_slide, has_exit_code, has_command, has_losses;
	bool has_attach, has_pauses, has_run, has_probes;

	/* Worked out on reading, so that no view compares the name of a backend or of an end. */
	bool cpu_is_emulated;
	bool times_are_modelled;
	bool lacks_symbols;
	bool lacks_guest_state; /* a sample has no stack, task or interrupt state */
	enum attach_pause sample_pause;
	bool ended_badly;	/* in a timeout, a crash, or a failure of ours */
	bool ended_as_asked;	/* nothing cut its command short */
	bool lasted_a_set_time; /* a clock or a person ended it, and not the end of its work */
	bool ran_to_its_end;	/* its command or its boot ended it, so its length is a result */

	/* All that was read, with the keys that we do not know. Only for outputs that copy it. */
	json_object *json;
	GPtrArray *blocks, *lists; /* the memory that it owns */
};

struct run_facts *run_facts_new(void);
const struct run_facts *run_facts_ref(const struct run_facts *facts);

/* Drops a reference. @facts may be NULL. */
void run_facts_free(const struct run_facts *facts);
DEFINE_OWNED(run_facts);

/* @update is any JSON object. Its keys replace those of @earlier, which may be NULL. */
struct run_facts *facts_read(const struct run_facts *earlier, json_object *update);
json_object *facts_write(const struct run_facts *facts);

/* A copy of @earlier whose counts take in those of @next. All other facts stay @earlier's. */
struct run_facts *facts_sum(const struct run_facts *earlier, const struct run_facts *next);

/* An event that was read, as outputs in JSON show it. The caller owns it. */
json_object *facts_event_json(const struct event_facts *event);

/*
 * Members only borrow what they point to. What these three return lasts as long as @facts.
 * @text may be NULL.
 */
const char *facts_copy_text(struct run_facts *facts, const char *text);
char **facts_copy_texts(struct run_facts *facts, const GPtrArray *texts);
GArray *facts_new_list(struct run_facts *facts, size_t item_size);
