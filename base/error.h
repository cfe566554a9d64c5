/*
 * Errors as values. The first line of a message says what happened and why;
 * further lines say what to do about it.
 */
#pragma once

#include <stdbool.h>

#include <glib.h>

#define TPROF_ERROR g_quark_from_static_string("tprof-vm")

enum tprof_error {
	TPROF_ERROR_FAILED,
	TPROF_ERROR_NOT_FOUND,	  /* COMMAND does not exist */
	TPROF_ERROR_NOT_RUNNABLE, /* COMMAND cannot be executed */
	TPROF_ERROR_NOT_LINUX,	  /* guest memory holds no Linux kernel */
	TPROF_ERROR_NO_SYMBOLS,	  /* it holds one, but nothing gives its symbols */
};

static inline bool error_false(void)
{
	return false;
}

/* Each sets @error, and is the value that a failing function returns. */
#define fail_as(error, code, ...) \
	(g_set_error(error, TPROF_ERROR, code, __VA_ARGS__), error_false())
#define fail(error, ...) fail_as(error, TPROF_ERROR_FAILED, __VA_ARGS__)
#define fail_null(error, ...) ((void)fail(error, __VA_ARGS__), NULL)
#define fail_fd(error, ...) ((void)fail(error, __VA_ARGS__), -1)
