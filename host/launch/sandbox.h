/* Limits on what a daemon may change, for hosts that give an ordinary user no namespace. */
#pragma once

#include <linux/filter.h>
#include <stdbool.h>

/*
 * A seccomp filter. libseccomp allocates, which is not safe between fork and exec, so the parent
 * compiles the filter and the child only loads it. A call of another architecture kills the child.
 */
struct sandbox_filter {
	unsigned short length; /* 0 if it could not be compiled; loading it then fails */
	struct sock_filter code[BPF_MAXINSNS];
};

/* Every call that would change a file fails with EROFS. */
void sandbox_compile_read_only(struct sandbox_filter *filter);

/* setgroups() succeeds, and does nothing. */
void sandbox_compile_kept_groups(struct sandbox_filter *filter);

/* Both are for a child before its exec, and set errno if they fail. */
bool sandbox_load(const struct sandbox_filter *filter);
bool sandbox_allow_writes_below(const char *directory);
