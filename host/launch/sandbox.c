#include "host/launch/sandbox.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/file.h"

#define ACCESS_REFER (1ULL << 13)    /* from Landlock's version 2 */
#define ACCESS_TRUNCATE (1ULL << 14) /* from 3 */

static const int changing_calls[] = {
	SYS_creat,	  SYS_truncate,	   SYS_open_by_handle_at,
	SYS_mkdir,	  SYS_mkdirat,	   SYS_mknod,
	SYS_mknodat,	  SYS_link,	   SYS_linkat,
	SYS_symlink,	  SYS_symlinkat,   SYS_unlink,
	SYS_unlinkat,	  SYS_rmdir,	   SYS_rename,
	SYS_renameat,	  SYS_renameat2,   SYS_chmod,
	SYS_fchmod,	  SYS_fchmodat,	   SYS_chown,
	SYS_fchown,	  SYS_lchown,	   SYS_fchownat,
	SYS_utime,	  SYS_utimes,	   SYS_futimesat,
	SYS_utimensat,	  SYS_setxattr,	   SYS_lsetxattr,
	SYS_fsetxattr,	  SYS_removexattr, SYS_lremovexattr,
	SYS_fremovexattr,
};

/* Like libseccomp, the functions that add rules return a negative errno. */
static int allow_only_reading(scmp_filter_ctx rules, int call, unsigned argument)
{
	static const uint64_t flags[] = { O_WRONLY, O_RDWR, O_CREAT, O_TRUNC };
	int status = seccomp_rule_add(
		rules, SCMP_ACT_ALLOW, call, 1,
		SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, O_ACCMODE | O_CREAT | O_TRUNC, 0));

	for (size_t i = 0; !status && i < G_N_ELEMENTS(flags); i++)
		status = seccomp_rule_add(
			rules, SCMP_ACT_ERRNO(EROFS), call, 1,
			SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, flags[i], flags[i]));
	return status;
}

static int allow_unless_changing(scmp_filter_ctx rules, int call)
{
	if (call == SYS_open || call == SYS_openat)
		return allow_only_reading(rules, call, call == SYS_open ? 1 : 2);
	for (size_t i = 0; i < G_N_ELEMENTS(changing_calls); i++)
		if (call == changing_calls[i])
			return seccomp_rule_add(rules, SCMP_ACT_ERRNO(EROFS), call, 0);
	return seccomp_rule_add(rules, SCMP_ACT_ALLOW, call, 0);
}

/* Takes @rules over. i386 and x32 number their calls differently, so no rule would cover those. */
static void compile(struct sandbox_filter *filter, scmp_filter_ctx rules, int status)
{
	OWNED_FD fd = file_in_memory("filter", (struct bytes){ 0 }, NULL);
	ssize_t size = 0;

	seccomp_attr_set(rules, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
	if (!status && seccomp_export_bpf(rules, fd) == 0)
		size = pread(fd, filter->code, sizeof(filter->code), 0);
	filter->length = (unsigned short)((size_t)MAX(size, 0) / sizeof(*filter->code));
	seccomp_release(rules);
}

/* A filter cannot read the flags of openat2(), nor know later calls; the daemon does without. */
void sandbox_compile_read_only(struct sandbox_filter *filter)
{
	scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
	int status = 0;

	for (int call = 0; !status && call < SYS_openat2; call++)
		status = allow_unless_changing(rules, call);
	compile(filter, rules, status);
}

void sandbox_compile_kept_groups(struct sandbox_filter *filter)
{
	scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);

	compile(filter, rules, seccomp_rule_add(rules, SCMP_ACT_ERRNO(0), SYS_setgroups, 0));
}

bool sandbox_load(const struct sandbox_filter *filter)
{
	struct sock_fprog program = { filter->length, (struct sock_filter *)filter->code };

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

bool sandbox_allow_writes_below(const char *directory)
{
	long version =
		syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
	uint64_t writes = LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR |
			  LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_CHAR |
			  LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |
			  LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO |
			  LANDLOCK_ACCESS_FS_MAKE_BLOCK | LANDLOCK_ACCESS_FS_MAKE_SYM |
			  (version >= 2 ? ACCESS_REFER : 0) | (version >= 3 ? ACCESS_TRUNCATE : 0);
	struct landlock_ruleset_attr handled = { .handled_access_fs = writes };
	OWNED_FD folder = open(directory, O_PATH | O_CLOEXEC);
	OWNED_FD rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
	struct landlock_path_beneath_attr below = { writes, folder };

	return rules >= 0 &&
	       syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &below, 0) == 0 &&
	       prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	       syscall(SYS_landlock_restrict_self, rules, 0) == 0;
}
