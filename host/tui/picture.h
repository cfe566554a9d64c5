/* The profiles of one recording at one moment, as the user has chosen to see them. */
#pragma once

#include "host/profile/digest.h"
#include "host/profile/grouping.h"

struct picture_settings {
	enum digest_span span;
	unsigned event; /* the one that sorts the table, and that trees and listings are of */
	const struct grouping *grouping; /* NULL for functions */
	bool user;
	bool hide_idle;
	bool by_total;
	bool vcpu_columns;
	bool counters;
	bool one_vcpu;
	unsigned vcpu;

	/* Unless it is NULL, only the samples in the group of that name count. */
	const struct grouping *zoom;
	char *zoom_name; /* the picture frees it */
};

struct picture_event {
	GArray *sums; /* of struct sample_sum: those in @profile */
	struct profile *profile;
};

struct picture {
	struct recording *recording;
	const struct profile_options *options;
	struct picture_settings settings; /* call picture_compose() after a change */
	struct digest *digest;
	unsigned event_count;
	unsigned vcpu_count;

	struct picture_event events[FORMAT_MAX_EVENTS];
	struct profile *whole; /* the chosen event since the last reset, with nothing hidden */
	double user_percent;   /* of the chosen event and span, shown or not */

	/* Debug data is slow to open, so it is kept from one listing to the next. */
	struct sources *sources;
	GPtrArray *source_warnings;
};

/* @recording and @options must outlive it. The selection in @options chooses the first event. */
struct picture *picture_new(struct recording *recording, const struct profile_options *options,
			    const struct picture_settings *settings, GError **error);
void picture_free(struct picture *picture);
DEFINE_OWNED(picture);

/* Takes in what was appended to the recording. With @new_interval, what was there ages first. */
bool picture_follow(struct picture *picture, bool new_interval, GError **error);
bool picture_compose(struct picture *picture, GError **error);

static inline const struct picture_event *picture_chosen(const struct picture *picture)
{
	return &picture->events[picture->settings.event];
}

/* Escaped. It names what stood in for the event, if anything did. */
char *picture_event_name(const struct picture *picture, unsigned event);
