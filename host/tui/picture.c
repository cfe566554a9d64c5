#include "host/tui/picture.h"

#include "base/text.h"
#include "host/profile/estimate.h"

#define MAX_VCPUS 4096

static void clear_profiles(struct picture *picture)
{
	for (unsigned event = 0; event < picture->event_count; event++) {
		g_clear_pointer(&picture->events[event].sums, g_array_unref);
		g_clear_pointer(&picture->events[event].profile, profile_free);
	}
	g_clear_pointer(&picture->whole, profile_free);
}

void picture_free(struct picture *picture)
{
	clear_profiles(picture);
	digest_free(picture->digest);
	sources_free(picture->sources);
	g_ptr_array_unref(picture->source_warnings);
	g_free(picture->settings.zoom_name);
	g_free(picture);
}

struct picture *picture_new(struct recording *recording, const struct profile_options *options,
			    const struct picture_settings *settings, GError **error)
{
	OWNED(picture) picture = g_new0(struct picture, 1);
	uint64_t vcpus = recording->facts->vcpus;

	picture->recording = recording;
	picture->options = options;
	picture->settings = *settings;
	picture->digest = digest_new(recording, &options->selection);
	picture->event_count = recording->facts->event_count;
	picture->vcpu_count = (unsigned)CLAMP(vcpus, 1, MAX_VCPUS);
	picture->source_warnings = g_ptr_array_new_with_free_func(g_free);
	picture->sources = sources_new(recording, options->debug_places, picture->source_warnings);
	if (!selection_find_event(&options->selection, recording, &picture->settings.event,
				  error) ||
	    !digest_update(picture->digest, error) || !picture_compose(picture, error))
		return NULL;
	return g_steal_pointer(&picture);
}

bool picture_follow(struct picture *picture, bool new_interval, GError **error)
{
	if (new_interval)
		digest_next_interval(picture->digest);
	return recording_follow(picture->recording, error) &&
	       digest_update(picture->digest, error) && picture_compose(picture, error);
}

/* What the samples in view are chosen by, besides the filters. */
static unsigned chosen_by(const struct picture_settings *settings)
{
	return (settings->span != DIGEST_ALL ? ESTIMATE_TIMES : 0) |
	       (settings->one_vcpu ? ESTIMATE_CONTEXTS : 0) |
	       (settings->zoom ? estimate_grouping(settings->zoom) : 0);
}

static struct profile *sum_up(const struct picture *picture, unsigned event, GArray *sums,
			      const struct grouping *grouping, bool inlined, GError **error)
{
	const struct profile_options options = { .selection = picture->options->selection,
						 .grouping = grouping,
						 .inlined = inlined,
						 .debug_places = picture->options->debug_places };
	OWNED(profile) profile = profile_new();

	if (!profile_add_sums(profile, picture->recording, &options, event, sums, error))
		return NULL;
	profile_finish(profile);
	profile->estimates = estimate_narrow(profile->estimates, chosen_by(&picture->settings));
	return g_steal_pointer(&profile);
}

static bool is_shown(const struct picture_settings *settings, const struct sample_sum *sum)
{
	uint8_t state = sum->sample.state;

	return state != SAMPLE_STEAL && (settings->user || state != SAMPLE_USER) &&
	       (!settings->hide_idle || state != SAMPLE_IDLE) &&
	       (!settings->one_vcpu || sum->sample.vcpu == settings->vcpu) &&
	       (!settings->zoom || strcmp(sum->group->name, settings->zoom_name) == 0);
}

static double user_percent(const GArray *sums)
{
	uint64_t user = 0, all = 0;

	for (guint i = 0; i < sums->len; i++) {
		const struct sample_row *sample = &g_array_index(sums, struct sample_sum, i).sample;

		all += sample->state == SAMPLE_STEAL ? 0 : sample->period;
		user += sample->state == SAMPLE_USER ? sample->period : 0;
	}
	return text_percent(user, all);
}

static bool compose_event(struct picture *picture, unsigned event, GError **error)
{
	const struct picture_settings *settings = &picture->settings;
	GArray *sums = digest_sums(picture->digest, event, settings->span);
	struct sample_sum *all = (struct sample_sum *)sums->data;
	OWNED(profile) groups = NULL;
	guint kept = 0;

	picture->events[event].sums = sums;
	if (event == settings->event)
		picture->user_percent = user_percent(sums);
	if (settings->zoom &&
	    !(groups = sum_up(picture, event, sums, settings->zoom, false, error)))
		return false;
	for (guint i = 0; i < sums->len; i++)
		if (is_shown(settings, &all[i]))
			all[kept++] = all[i];
	g_array_set_size(sums, kept);
	picture->events[event].profile =
		sum_up(picture, event, sums, settings->grouping, picture->options->inlined, error);
	return picture->events[event].profile;
}

bool picture_compose(struct picture *picture, GError **error)
{
	unsigned chosen = picture->settings.event;
	g_autoptr(GArray) all = digest_sums(picture->digest, chosen, DIGEST_ALL);

	clear_profiles(picture);
	for (unsigned event = 0; event < picture->event_count; event++)
		if (!compose_event(picture, event, error))
			return false;
	picture->whole = sum_up(picture, chosen, all, NULL, false, error);
	if (!picture->whole)
		return false;
	picture->whole->passed_over = digest_passed_over(picture->digest, chosen);
	/* Its header stands above the table, and explains the marks there. */
	picture->whole->estimates = picture_chosen(picture)->profile->estimates;
	return true;
}

char *picture_event_name(const struct picture *picture, unsigned event)
{
	return text_escape(picture->events[event].profile->event->used);
}
