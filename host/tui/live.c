#include "host/tui/live.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/error.h"
#include "host/profile/recording.h"
#include "host/sample/output.h"

static void *execute(void *context)
{
	struct live *live = context;

	run_execute(live->run, NULL, NULL, &live->result, &live->error);
	eventfd_write(live->ended_fd, 1);
	return NULL;
}

bool live_start(struct live *live, struct run *run, GError **error)
{
	live->ended_fd = eventfd(0, EFD_CLOEXEC);
	if (live->ended_fd < 0)
		return fail(error, "cannot make an eventfd: %s", g_strerror(errno));
	live->run = run;
	live->thread = g_thread_new("session", execute, live);
	return true;
}

void live_stop(struct live *live)
{
	session_interrupt(live->run->session);
	g_thread_join(live->thread);
	fd_close(&live->ended_fd);
}

bool live_wait(const struct live *live, uint64_t timeout_ns)
{
	struct timespec timeout = clock_timespec(timeout_ns);

	return ppoll(&(struct pollfd){ live->ended_fd, POLLIN, 0 }, 1, &timeout, NULL) > 0;
}

bool live_ended_by_guest(const struct live *live)
{
	enum session_end end = live->result.end;

	return !live->error && !live->result.exec_errno && end != SESSION_DURATION &&
	       end != SESSION_SIGNAL && end != SESSION_CONTROL && end != SESSION_FAILED;
}

const char *live_path(const struct live *live)
{
	return recording_file_handle(live->run->options->recording);
}

/* Copies the whole chunks, and ends them, as the writer may be in the middle of the next. */
static bool copy_recording(const struct recording *recording, const char *path, GError **error)
{
	OWNED(recording_file) file = recording_file_new(path);
	int fd = recording_file_start(file, error);

	if (fd < 0)
		return false;
	if (!fd_write_all(fd, bytes_of(recording->file).data, recording->size) ||
	    !output_write_chunk(fd, CHUNK_END, (struct bytes){ 0 }))
		return fail(error, "cannot write the recording to '%s': %s\nName another file.",
			    path, g_strerror(errno));
	recording_file_settle(file, true);
	return true;
}

bool live_save(const struct live *live, const char *path, GError **error)
{
	OWNED(recording) recording = NULL;

	/* The file of -o has all of it already. */
	if (file_is_same(path, live_path(live)))
		return true;
	return file_rule_check_output(live->files, FILE_RECORDED, "the copy", path, error) &&
	       (recording = recording_open(live_path(live), error)) &&
	       copy_recording(recording, path, error);
}
