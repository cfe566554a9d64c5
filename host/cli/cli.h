/* What the commands share. This folder alone prints and chooses exit codes. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

enum exit_code {
	EXIT_REGRESSION = 1,
	EXIT_ERROR = 2, /* of every command but record, whose low codes are COMMAND's */
	EXIT_INCONCLUSIVE = 3,
	EXIT_CRASH = 123,
	EXIT_TIMEOUT = 124,
	EXIT_RECORD_ERROR = 125,
	EXIT_NOT_RUNNABLE = 126,
	EXIT_NOT_FOUND = 127,
};

#define DEFAULT_RECORDING "tprof.data"
#define MONITOR_OUTPUT "tprof.out"

/* Rows of a GOptionEntry table. Values are taken as bytes, whatever the locale. */
#define OPTION_FLAG(name, letter, field, help) \
	((GOptionEntry){ name, letter, 0, G_OPTION_ARG_NONE, field, help, NULL })
/* One of perf's flags, for what we do anyway or under another name. --help leaves it out. */
#define OPTION_HABIT(name, letter, field) \
	((GOptionEntry){ name, letter, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, field, NULL, NULL })
#define OPTION_TEXT(name, letter, field, value, help) \
	((GOptionEntry){ name, letter, 0, G_OPTION_ARG_FILENAME, field, help, value })
#define OPTION_LIST(name, letter, field, value, help) \
	((GOptionEntry){ name, letter, 0, G_OPTION_ARG_FILENAME_ARRAY, field, help, value })

struct cli_call {
	const struct cli_command *command;
	char **arguments; /* they start with the command's name, and are the command's to change */
	int exit_code;	  /* if a command fails and leaves this 0, the error decides */
};

struct cli_command {
	const char *name;
	const char *arguments;
	const char *summary;
	bool (*run)(struct cli_call *call, GError **error); /* main() prints the error */
};

extern const struct cli_command cli_record, cli_report, cli_annotate, cli_export, cli_symbols,
	cli_top, cli_count, cli_list, cli_doctor, cli_control, cli_monitor, cli_analyze,
	cli_readprofile, cli_compare, cli_check;

/* Takes the options and the command's name out of the arguments. @shared may be NULL. */
bool cli_parse(struct cli_call *call, const GOptionEntry *entries, const GOptionEntry *shared,
	       GError **error);

bool cli_was_given(const GOptionEntry *entry);

/* Frees the values that cli_parse() stored through a @table of GOptionEntry. */
void cli_free_options(const void *table);
#define OWNED_OPTIONS __attribute__((cleanup(cli_free_options))) const GOptionEntry

/* Each leaves @value alone if @text is NULL. */
bool cli_parse_number(const char *option, const char *text, uint64_t low, uint64_t high,
		      uint64_t *value, GError **error);
bool cli_parse_seconds(const char *option, const char *text, uint64_t *ns, GError **error);
bool cli_parse_interval(const char *option, const char *text, uint64_t least_ms, uint64_t *ns,
			GError **error);
bool cli_parse_percent(const char *option, const char *text, double least, double most,
		       double *percent, GError **error);
/* A percentage above zero, as a fraction. */
bool cli_parse_share(const char *option, const char *text, double most_percent, double *share,
		     GError **error);
bool cli_parse_size(const char *option, const char *text, uint64_t *bytes, GError **error);

/* Loads a kernel from an image, a build tree or a package. @vmlinux and @map may be NULL. */
struct kernel *cli_load_kernel(const char *path, const char *vmlinux, const char *map,
			       GError **error);

/* Prints a message to standard error, escaped. */
G_GNUC_PRINTF(1, 2) void cli_say(const char *format, ...);
void cli_say_all(const GPtrArray *messages);

/* Writes to standard output if @path is NULL or "-". A file is either whole or left as it was. */
bool cli_write(const GString *text, const char *path, GError **error);
