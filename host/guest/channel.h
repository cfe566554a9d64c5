/* The host's end of one line to the guest programs; see guest-agent/protocol.h. */
#pragma once

#include "base/bytes.h"
#include "guest-agent/protocol.h"

struct channel {
	int fd;
	size_t start;
	size_t end;
	uint8_t input[2 * (sizeof(struct message_header) + MESSAGE_MAX_PAYLOAD)];
};

struct channel_message {
	enum message_type type;
	struct bytes payload; /* valid until the next channel_fill() */
};

/* Reads what has arrived, without waiting. Returns whether there was anything. */
bool channel_fill(struct channel *channel);

/* The next whole message. Bytes that start none, such as a getty's, are skipped. */
bool channel_next(struct channel *channel, struct channel_message *message);

/* Never waits: a guest that asks without reading the answers loses them. */
void channel_send(const struct channel *channel, enum message_type type, const void *payload,
		  size_t size);

/* A copy of the payload as a string. */
char *channel_text(const struct channel_message *message);
