#include "host/launch/sandbox.h"

#include <fcntl.h>
#include <glib.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/owned.h"

#define ACCESS_REFER (1ULL << 13)    /* from Landlock's version 2 */
#define ACCESS_TRUNCATE (1ULL << 14) /* from 3 */

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define REFUSE(call) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), RETURN(SECCOMP_RET_ERRNO | EROFS)
#define REFUSE_TO_WRITE(call, flags)                                                       \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 4), LOAD(flags),                \
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_ACCMODE | O_CREAT | O_TRUNC, 0, 1), \
		RETURN(SECCOMP_RET_ERRNO | EROFS), RETURN(SECCOMP_RET_ALLOW)

/* A filter cannot read the flags of openat2(), nor know later calls; the daemon does without. */
bool sandbox_forbid_changes(void)
{
	struct sock_filter filter[] = {
		LOAD(nr),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SYS_openat2, 0, 1),
		RETURN(SECCOMP_RET_ERRNO | ENOSYS),
		REFUSE_TO_WRITE(open, args[1]),
		REFUSE_TO_WRITE(openat, args[2]),
		REFUSE(creat),
		REFUSE(truncate),
		REFUSE(open_by_handle_at),
		REFUSE(mkdir),
		REFUSE(mkdirat),
		REFUSE(mknod),
		REFUSE(mknodat),
		REFUSE(link),
		REFUSE(linkat),
		REFUSE(symlink),
		REFUSE(symlinkat),
		REFUSE(unlink),
		REFUSE(unlinkat),
		REFUSE(rmdir),
		REFUSE(rename),
		REFUSE(renameat),
		REFUSE(renameat2),
		REFUSE(chmod),
		REFUSE(fchmod),
		REFUSE(fchmodat),
		REFUSE(chown),
		REFUSE(fchown),
		REFUSE(lchown),
		REFUSE(fchownat),
		REFUSE(utime),
		REFUSE(utimes),
		REFUSE(futimesat),
		REFUSE(utimensat),
		REFUSE(setxattr),
		REFUSE(lsetxattr),
		REFUSE(fsetxattr),
		REFUSE(removexattr),
		REFUSE(lremovexattr),
		REFUSE(fremovexattr),
		RETURN(SECCOMP_RET_ALLOW),
	};

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		     &(struct sock_fprog){ G_N_ELEMENTS(filter), filter }) == 0;
}

static uint64_t kinds_of_write(long version)
{
	return LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR |
	       LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_CHAR |
	       LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |
	       LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO |
	       LANDLOCK_ACCESS_FS_MAKE_BLOCK | LANDLOCK_ACCESS_FS_MAKE_SYM |
	       (version >= 2 ? ACCESS_REFER : 0) | (version >= 3 ? ACCESS_TRUNCATE : 0);
}

bool sandbox_allow_writes_below(const char *directory)
{
	uint64_t writes = kinds_of_write(
		syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION));
	struct landlock_ruleset_attr handled = { .handled_access_fs = writes };
	OWNED_FD folder = open(directory, O_PATH | O_CLOEXEC);
	OWNED_FD rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
	struct landlock_path_beneath_attr below = { writes, folder };

	return rules >= 0 &&
	       syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &below, 0) == 0 &&
	       prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	       syscall(SYS_landlock_restrict_self, rules, 0) == 0;
}
