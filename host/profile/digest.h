/* Running sums of a recording that may still grow. No sample is read twice. */
#pragma once

#include "host/profile/profile.h"

enum digest_span {
	DIGEST_ALL,	 /* since the last reset */
	DIGEST_DECAYING, /* the same, with less weight for each interval of age */
	DIGEST_INTERVAL, /* since digest_next_interval() */
};

struct digest;

/* Both arguments must outlive it. The selection's event is ignored: all are summed. */
struct digest *digest_new(const struct recording *recording, const struct selection *selection);
void digest_free(struct digest *digest);

/* Adds the samples that the recording has gained. A reset in it empties the digest first. */
bool digest_update(struct digest *digest, GError **error);
void digest_next_interval(struct digest *digest);

/* A new array of struct sample_sum. */
GArray *digest_sums(const struct digest *digest, unsigned event, enum digest_span span);

/* The samples of @event that the selection has dropped. */
struct tally digest_passed_over(const struct digest *digest, unsigned event);
