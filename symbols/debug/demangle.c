#include "symbols/debug/demangle.h"

#include <setjmp.h>
#include <signal.h>
#include <time.h>

#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h> /* where Red Hat puts it */
#endif

#include "base/bytes.h"
#include "base/owned.h"

#define OPTIONS (DMGL_PARAMS | DMGL_ANSI | DMGL_VERBOSE)

/*
 * libiberty has no limits of its own, and can spin without writing anything. These two entry points
 * keep their state on the stack, so it is safe to jump out of them.
 */
static int (*const demanglers[])(const char *, int, demangle_callbackref, void *) = {
	rust_demangle_callback, /* first, as Rust's older names are valid C++ ones too */
	cplus_demangle_v3_callback,
};

struct attempt {
	sigjmp_buf escape;
	size_t length;
	char text[DEMANGLE_MAX_SIZE];
};

static _Thread_local struct attempt *volatile running;

static void give_up(int signal)
{
	if (running)
		siglongjmp(running->escape, 1);
}

static void append(const char *part, size_t length, void *context)
{
	struct attempt *attempt = context;

	if (length > sizeof(attempt->text) - attempt->length)
		siglongjmp(attempt->escape, 1);
	if (length)
		memcpy(attempt->text + attempt->length, part, length);
	attempt->length += length;
}

static bool try_each(struct attempt *attempt, const char *symbol)
{
	for (size_t i = 0; i < G_N_ELEMENTS(demanglers); i++) {
		attempt->length = 0;
		if (demanglers[i](symbol, OPTIONS, append, attempt))
			return attempt->length;
	}
	return false;
}

static bool try_until_alarm(struct attempt *attempt, const char *symbol, timer_t timer)
{
	const struct itimerspec limit = { .it_value.tv_nsec = DEMANGLE_MAX_CPU_MS * 1000000L };
	bool done;

	if (sigsetjmp(attempt->escape, false)) {
		running = NULL;
		return false;
	}
	running = attempt;
	done = timer_settime(timer, 0, &limit, NULL) == 0 && try_each(attempt, symbol);
	running = NULL;
	return done;
}

static bool try_within_limits(struct attempt *attempt, const char *symbol)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGVTALRM };
	sigset_t alarm, before;
	timer_t timer;
	bool done;

	event._sigev_un._tid = gettid();
	sigaction(SIGVTALRM, &(struct sigaction){ .sa_handler = give_up }, NULL);
	if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) < 0)
		return false;
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGVTALRM);
	pthread_sigmask(SIG_UNBLOCK, &alarm, &before);
	done = try_until_alarm(attempt, symbol, timer);
	timer_delete(timer);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return done;
}

static bool is_mangled(const char *symbol)
{
	return g_str_has_prefix(symbol, "_Z") || g_str_has_prefix(symbol, "_R");
}

char *demangle(const char *symbol)
{
	/* "@plt", or the version of a symbol. */
	const char *suffix = strchrnul(symbol, '@');
	g_autofree char *mangled = NULL;
	struct attempt attempt;

	if (!is_mangled(symbol))
		return g_strdup(symbol);
	mangled = g_strndup(symbol, (size_t)(suffix - symbol));
	if (!try_within_limits(&attempt, mangled))
		return g_strdup(symbol);
	return g_strdup_printf("%.*s%s", (int)attempt.length, attempt.text, suffix);
}

/* What gcc and clang append to the name of a copy or a part of a function. */
static bool is_suffix(const char *after_dot)
{
	static const char *const numbered[] = { "isra.",     "constprop.", "part.",
						"lto_priv.", "llvm.",	   "specialized.",
						"__uniq.",   "clone.",	   "" };
	static const char *const plain[] = { "cold", "localalias", "cfi", "cfi_jt" };
	size_t length = strcspn(after_dot, ".");

	for (size_t i = 0; i < G_N_ELEMENTS(numbered); i++)
		if (g_str_has_prefix(after_dot, numbered[i]) &&
		    g_ascii_isdigit(after_dot[strlen(numbered[i])]))
			return true;
	for (size_t i = 0; i < G_N_ELEMENTS(plain); i++)
		if (length == strlen(plain[i]) && g_str_has_prefix(after_dot, plain[i]))
			return true;
	return false;
}

/* The names of Go, of generated code and of Rust's older form have dots of their own. */
size_t demangle_stem_length(const char *symbol)
{
	const char *hash = g_str_has_prefix(symbol, "_ZN") ? g_strrstr(symbol, "17h") : NULL;
	const char *dot = strchrnul(hash ?: symbol + !!*symbol, '.');

	while (*dot && !is_mangled(symbol) && !is_suffix(dot + 1))
		dot = strchrnul(dot + 1, '.');
	return (size_t)(dot - symbol);
}

static bool demangles_to(const char *symbol, size_t length, const char *name)
{
	g_autofree char *mangled = g_strndup(symbol, length), *demangled = demangle(mangled);

	return strcmp(demangled, name) == 0;
}

bool demangle_is_named(const char *symbol, const char *name)
{
	size_t length = strlen(name), stem_length = demangle_stem_length(symbol);

	if (strncmp(symbol, name, length) == 0 && length >= stem_length &&
	    (!symbol[length] || symbol[length] == '.'))
		return true;
	/* Demangling is slow, so it is skipped if @name is a plain name of C. */
	if (!is_mangled(symbol) || !strpbrk(name, ":(<@ "))
		return false;
	return demangles_to(symbol, strlen(symbol), name) ||
	       (symbol[stem_length] && demangles_to(symbol, stem_length, name));
}
