#include "host/session/streams.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MAX_QUEUED_OUTPUTS 256

struct output {
	int stream;
	bool acknowledge;
	size_t size;
	uint8_t data[];
};

void streams_add_output(struct streams *streams, int stream, struct bytes data, bool acknowledge)
{
	struct output *output = g_malloc(sizeof(*output) + data.size);

	*output = (struct output){ stream, acknowledge, data.size };
	memcpy(output->data, data.data, data.size);
	g_queue_push_tail(&streams->outputs, output);
	if (acknowledge)
		streams->received[stream - STDOUT_FILENO] += data.size;
}

void streams_add_backlog(struct streams *streams, unsigned index, const struct guest_ram *ram)
{
	uint64_t offset = streams->received[index];
	struct backlog_page page;

	for (unsigned i = 0; i < BACKLOG_PAGES; i++, offset = page.end) {
		size_t used = offset % sizeof(page.data);

		if (!guest_ram_read(ram, streams->backlog.gpas[index][backlog_page_index(offset)],
				    &page, sizeof(page)) ||
		    page.magic != BACKLOG_MAGIC || page.end <= offset ||
		    page.end - offset > sizeof(page.data) - used)
			return;
		streams_add_output(streams, STDOUT_FILENO + (int)index,
				   (struct bytes){ page.data + used, page.end - offset }, false);
	}
}

bool streams_are_full(const struct streams *streams)
{
	return streams->outputs.length >= MAX_QUEUED_OUTPUTS;
}

int streams_output_fd(const struct streams *streams)
{
	const struct output *output = streams->outputs.head ? streams->outputs.head->data : NULL;

	return output ? streams->fds[output->stream] : -1;
}

void streams_send_input(struct streams *streams)
{
	uint8_t data[MESSAGE_MAX_PAYLOAD / 2];
	ssize_t size = read(streams->fds[STDIN_FILENO], data, sizeof(data));

	if (size < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	streams->input_wanted = false;
	channel_send(streams->channel, MESSAGE_STDIN, data, (size_t)MAX(size, 0));
}

/*
 * Other processes share these descriptors, so we must not make them non-blocking. But one that is
 * ready takes PIPE_BUF bytes without blocking.
 */
void streams_write_output(struct streams *streams)
{
	struct output *output = g_queue_peek_head(&streams->outputs);
	ssize_t size = write(streams->fds[output->stream], output->data + streams->written,
			     MIN(output->size - streams->written, PIPE_BUF));
	uint8_t closed = 0;

	if (size < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	if (size > 0 && isatty(streams->fds[output->stream]))
		streams->mid_line = output->data[streams->written + (size_t)size - 1] != '\n';
	if (size < 0)
		closed = output->stream == STDOUT_FILENO ? MESSAGE_STDOUT : MESSAGE_STDERR;
	else if ((streams->written += (size_t)size) < output->size)
		return;
	if (size < 0 && errno != EPIPE)
		streams->write_errno = errno;
	if (output->acknowledge)
		channel_send(streams->channel, MESSAGE_OUTPUT_DONE, &closed, sizeof(closed));
	streams->written = 0;
	g_free(g_queue_pop_head(&streams->outputs));
}

void streams_send_window_size(const struct streams *streams)
{
	struct winsize size;

	if (streams->channel && ioctl(streams->fds[STDIN_FILENO], TIOCGWINSZ, &size) == 0)
		channel_send(streams->channel, MESSAGE_WINDOW_SIZE,
			     (uint16_t[]){ size.ws_row, size.ws_col }, 2 * sizeof(uint16_t));
}
