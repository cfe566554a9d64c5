/* Reading a recording: its tables at once, and its samples as a stream. */
#pragma once

#include "base/value.h"
#include "host/profile/facts.h"
#include "symbols/linux/code_loaded.h"

#define RECORDING_MAX_FRAMES (32U << 20)
#define RECORDING_MAX_TASKS (16U << 20)
#define RECORDING_MAX_OBJECTS (1U << 20)
#define RECORDING_MAX_FIELDS GIB /* in bytes */
#define RECORDING_MAX_DEPTH 1024

/* Stacks share their outer frames, so they form a tree. */
struct stack_node {
	uint64_t address;
	uint32_t object;
	uint32_t caller; /* a lower index; 0 for none */
	uint16_t flags;	 /* enum frame_flags */
	uint16_t depth;
};

/* The bytes of one function, as they were when it was first sampled. */
struct function_bytes {
	uint32_t object;
	uint64_t address;
	uint64_t gva;
	size_t size;
	uint8_t data[];
};

struct phase {
	uint64_t start_ns;
	char *name;
};

struct recording {
	char *path;
	struct run_facts *facts; /* replaced when recording_follow() finds more */
	char *damage; /* what is wrong with the file past the part that is read, or NULL */

	/* Index 0 of each of these four stands for none. */
	GArray *fields;	    /* of struct bytes: packed values */
	GPtrArray *objects; /* of struct code */
	GArray *frames;	    /* of struct stack_node */
	GArray *tasks;	    /* of struct task */

	GPtrArray *functions; /* of struct function_bytes */
	GArray *phases;	      /* of struct phase, in order */
	bool has_late_names;  /* user code has got names that it lacked during the run */
	uint64_t reset_ns;
	uint64_t origin_ns; /* when the profile starts */
	bool mangled;	    /* set by its user: show the names of C++ and Rust as their symbols */

	const char *excess;	/* the limit at which reading stopped */
	json_object *new_facts; /* the keys of the info chunks that @facts lacks, or NULL */
	GStringChunk *texts;
	size_t texts_size;
	GHashTable *demangled;	/* the result for each symbol so far */
	GHashTable *perf_maps;	/* of GByteArray, by object */
	GHashTable *grown_maps; /* those that their struct code has yet to get its symbols from */
	size_t perf_maps_size;
	GBytes *file;
	size_t size;	       /* of the part that is read, which never includes the end chunk */
	GArray *sample_chunks; /* of size_t: their offsets */
};

/* A file that is cut off or damaged opens up to its last whole chunk, and has @damage set. */
struct recording *recording_open(const char *path, GError **error);
void recording_free(struct recording *recording);
DEFINE_OWNED(recording);

/*
 * Takes in the chunks that were appended since. Not having an end yet is no @damage. Generated code
 * may get new symbols, so no struct place outlasts this.
 */
bool recording_follow(struct recording *recording, GError **error);

/* Every index in @sample is valid. */
typedef void sample_visitor(void *context, const struct sample_row *sample);

/* @first_chunk is an index into @sample_chunks: 0 to read all of them. */
bool recording_read_samples(const struct recording *recording, guint first_chunk,
			    sample_visitor *visit, void *context, GError **error);

/* @time_ns, counted from the start of the profile. */
static inline uint64_t recording_time(const struct recording *recording, uint64_t time_ns)
{
	return time_ns - MIN(time_ns, recording->origin_ns);
}

static inline const struct event_facts *recording_event(const struct recording *recording,
							unsigned index)
{
	return &recording->facts->events[index];
}

static inline const struct stack_node *recording_frame(const struct recording *recording,
						       uint32_t index)
{
	return &g_array_index(recording->frames, struct stack_node, index);
}

static inline const struct task *recording_task(const struct recording *recording, uint32_t index)
{
	return index ? &g_array_index(recording->tasks, struct task, index) : NULL;
}

/* For value_next(). */
static inline struct cursor recording_fields(const struct recording *recording,
					     const struct sample_row *sample)
{
	return (struct cursor){ .bytes = g_array_index(recording->fields, struct bytes,
						       sample->fields) };
}

/* A frame, resolved. */
struct place {
	const struct code *code;	 /* NULL in unknown code */
	const struct function *function; /* NULL without a symbol */
	uint64_t address;		 /* inside the call, for a return address */
	bool user;
};

/* @code may be NULL. */
static inline struct place place_in(const struct code *code, uint64_t address)
{
	return (struct place){ code, code ? symtab_function_at(code->symtab, address) : NULL,
			       address, false };
}

struct place recording_place(const struct recording *recording, uint32_t frame);

/* How views show @symbol: demangled, unless @mangled is set. It is not escaped. */
const char *recording_name(const struct recording *recording, const char *symbol);

/* Of the function of @frame; "[user]" or "[unknown]" if it has none. */
const char *recording_frame_symbol(const struct recording *recording, uint32_t frame);

static inline const char *recording_frame_name(const struct recording *recording, uint32_t frame)
{
	return recording_name(recording, recording_frame_symbol(recording, frame));
}

/* The first copy that was made of the function at @address, or NULL. */
const struct function_bytes *recording_bytes(const struct recording *recording,
					     const struct code *code, uint64_t address);

/* How many phases have begun by @time_ns. */
uint32_t recording_phase_number(const struct recording *recording, uint64_t time_ns);

/* The phase that @time_ns lies in, or NULL before the first. */
const struct phase *recording_phase(const struct recording *recording, uint64_t time_ns);
