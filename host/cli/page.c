#include "host/cli/page.h"

#include "host/profile/estimate.h"
#include "host/report/annotate.h"
#include "host/report/report.h"

static json_object *list_code(const struct html_extras *html, guint index,
			      const struct place *place)
{
	const struct page_extras *extras = (const struct page_extras *)html;

	return annotate_json(
		extras->view->recordings->pdata[index], place,
		&(struct annotate_options){ .source_directory = extras->source_directory },
		extras->sources->pdata[index], extras->with_source);
}

/* One that not all of the recordings have is left out. */
static void add_event(struct page_extras *extras, const struct event_facts *event)
{
	const GPtrArray *recordings = extras->view->recordings;
	struct profile_options options = { .selection = extras->view->options.selection };
	OWNED(profile) profile = profile_new();
	struct html_event added = { .event = event };
	GString *header;

	options.selection.event = event->requested;
	for (guint i = 0; i < recordings->len; i++)
		if (!profile_add(profile, recordings->pdata[i], &options, NULL))
			return;
	profile_finish(profile);
	profile->estimates |= estimate_figures(profile->traits, &extras->view->options);
	header = g_string_new(NULL);
	report_header(header, profile);
	selection_describe(&options.selection, header);
	added.traits = profile->traits;
	added.estimates = profile->estimates;
	added.header = g_string_free(header, false);
	g_array_append_val(extras->html.events, added);
}

struct page_extras *page_extras_new(const struct view *view, bool with_source,
				    const char *source_directory)
{
	const struct recording *first = view->recordings->pdata[0];
	struct page_extras *extras = g_new(struct page_extras, 1);

	*extras = (struct page_extras){
		{ g_array_new(false, false, sizeof(struct html_event)), list_code },
		view,
		source_directory,
		with_source,
		g_ptr_array_new_with_free_func((GDestroyNotify)sources_free),
		g_ptr_array_new_with_free_func(g_free),
	};
	for (guint i = 0; i < view->recordings->len; i++)
		g_ptr_array_add(extras->sources,
				sources_new(view->recordings->pdata[i], view->options.debug_places,
					    extras->misses));
	for (unsigned i = 1; !view->options.selection.event && i < first->facts->event_count; i++)
		add_event(extras, recording_event(first, i));
	return extras;
}

void page_extras_free(struct page_extras *extras)
{
	for (guint i = 0; i < extras->html.events->len; i++)
		g_free(g_array_index(extras->html.events, struct html_event, i).header);
	g_array_unref(extras->html.events);
	g_ptr_array_unref(extras->sources);
	g_ptr_array_unref(extras->misses);
	g_free(extras);
}
