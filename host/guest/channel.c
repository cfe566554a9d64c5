#include "host/guest/channel.h"

#include <sys/socket.h>

bool channel_fill(struct channel *channel)
{
	ssize_t size;

	memmove(channel->input, channel->input + channel->start, channel->end - channel->start);
	channel->end -= channel->start;
	channel->start = 0;
	size = recv(channel->fd, channel->input + channel->end,
		    sizeof(channel->input) - channel->end, MSG_DONTWAIT);
	channel->end += (size_t)MAX(size, 0);
	return size > 0;
}

bool channel_next(struct channel *channel, struct channel_message *message)
{
	struct bytes input = { channel->input, channel->end };
	struct message_header header;

	for (; bytes_has(input, channel->start, sizeof(header)); channel->start++) {
		memcpy(&header, input.data + channel->start, sizeof(header));
		if (header.magic != MESSAGE_MAGIC || !header.type || header.type >= MESSAGE_REPLY ||
		    header.size > MESSAGE_MAX_PAYLOAD)
			continue;
		message->type = header.type;
		message->payload = bytes_slice(input, channel->start + sizeof(header), header.size);
		if (message->payload.data)
			channel->start += sizeof(header) + header.size;
		return message->payload.data;
	}
	return false;
}

void channel_send(const struct channel *channel, enum message_type type, const void *payload,
		  size_t size)
{
	struct message_header header = { MESSAGE_MAGIC, (uint8_t)type,
					 (uint16_t)MIN(size, MESSAGE_MAX_PAYLOAD) };
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)payload, header.size } };

	sendmsg(channel->fd,
		&(struct msghdr){ .msg_iov = parts, .msg_iovlen = G_N_ELEMENTS(parts) },
		MSG_DONTWAIT | MSG_NOSIGNAL);
}

char *channel_text(const struct channel_message *message)
{
	return g_strndup((const char *)message->payload.data, message->payload.size);
}
