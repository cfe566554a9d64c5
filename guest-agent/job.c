#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "guest-agent/guest.h"

bool job_read(struct job *job)
{
	OWNED_FD fd = open(GUEST_JOB, O_RDONLY | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return false;
	job->size = (size_t)status.st_size;
	job->text = mmap(NULL, job->size, PROT_READ, MAP_PRIVATE, fd, 0);
	return job->text != MAP_FAILED;
}

char *job_next(const struct job *job, enum job_key key, const char *previous)
{
	size_t at = previous ? (size_t)(previous - job->text) + strlen(previous) + 1 : 0;

	for (; at < job->size; at += strlen(job->text + at) + 1)
		if (job->text[at] == (char)key)
			return job->text + at + 1;
	return NULL;
}

char **job_list(const struct job *job, enum job_key key)
{
	char **list = calloc(job->size / 2 + 1, sizeof(*list));
	size_t count = 0;

	for (char *value = NULL; list && (value = job_next(job, key, value));)
		list[count++] = value;
	return list;
}
