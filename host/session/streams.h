/* The command's input and output on the host's side. A slow reader holds up the guest, never us. */
#pragma once

#include "host/guest/channel.h"
#include "x86/paging.h"

struct streams {
	int fds[3];
	const struct channel *channel; /* the line that init chose */
	bool input_wanted;
	GQueue outputs;	 /* its user frees those that are left, with g_free() */
	size_t written;	 /* of the first of them */
	bool mid_line;	 /* on a terminal, the last output did not end its line */
	int write_errno; /* output was lost for another reason than that its reader had gone */

	struct backlog_places backlog;
	uint64_t received[BACKLOG_STREAMS]; /* in bytes */
};

/* @acknowledge: the guest waits to hear that this has been written. */
void streams_add_output(struct streams *streams, int stream, struct bytes data, bool acknowledge);

/* Once the guest has stopped: adds what init did not get to send of the output @index. */
void streams_add_backlog(struct streams *streams, unsigned index, const struct guest_ram *ram);

/* More than an honest guest sends is waiting, so the lines should not be read for now. */
bool streams_are_full(const struct streams *streams);

/* What to wait for, or -1; and what to do once it is ready. */
int streams_output_fd(const struct streams *streams);
void streams_write_output(struct streams *streams);

void streams_send_input(struct streams *streams);
void streams_send_window_size(const struct streams *streams);
