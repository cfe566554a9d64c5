#include "host/export/interchange/stacks.h"

#define NOT_YET UINT32_MAX

struct reading {
	struct stacks *stacks;
	struct naming *naming;
	uint32_t *frame_sites;
	GArray *sample_sites; /* by grouping_stack_key() */
	stacks_visitor *visit;
	void *context;
};

struct stacks *stacks_new(void)
{
	struct stacks *stacks = g_new0(struct stacks, 1);

	stacks->names = profile_new();
	stacks->sites = g_array_new(false, true, sizeof(struct site));
	g_array_set_size(stacks->sites, 1);
	return stacks;
}

void stacks_free(struct stacks *stacks)
{
	profile_free(stacks->names);
	g_array_unref(stacks->sites);
	g_free(stacks);
}

/* Extends @caller by the functions from below the node @outer down to the node @inner. */
static uint32_t add_sites(struct stacks *stacks, uint32_t caller, uint32_t outer, uint32_t inner,
			  const struct place *place)
{
	const struct call_node *node = calltree_node(&stacks->names->tree, inner);
	struct site site = { 0, node->function, *place };

	if (inner == outer)
		return caller;
	site.caller = add_sites(stacks, caller, outer, node->parent, place);
	g_array_append_val(stacks->sites, site);
	return stacks->sites->len - 1;
}

static uint32_t site_of_frame(struct reading *reading, uint32_t frame)
{
	const struct recording *recording = reading->stacks->recording;
	uint32_t caller = recording_frame(recording, frame)->caller;

	if (reading->frame_sites[frame] == NOT_YET) {
		struct place place = recording_place(recording, frame);
		uint32_t site = site_of_frame(reading, caller);

		reading->frame_sites[frame] =
			add_sites(reading->stacks, site, naming_frame_node(reading->naming, caller),
				  naming_frame_node(reading->naming, frame), &place);
	}
	return reading->frame_sites[frame];
}

static void read_sample(void *context, const struct sample_row *sample)
{
	struct reading *reading = context;
	uint32_t *site = array_slot(reading->sample_sites,
				    grouping_stack_key(reading->stacks->recording, sample));

	if (!*site) {
		uint32_t caller = site_of_frame(reading, sample->stack);

		*site = add_sites(reading->stacks, caller,
				  naming_frame_node(reading->naming, sample->stack),
				  naming_node(reading->naming, sample), &(struct place){ 0 });
	}
	reading->visit(reading->context, sample, *site);
}

bool stacks_read(struct stacks *stacks, const struct export_job *job, bool inlined,
		 stacks_visitor *visit, void *context, GError **error)
{
	for (guint i = 0; i < job->recordings->len; i++) {
		const struct recording *recording = job->recordings->pdata[i];
		OWNED(sources) sources =
			sources_new(recording, job->options->debug_places, stacks->names->warnings);
		OWNED(naming) naming =
			naming_new(stacks->names, recording, inlined ? sources : NULL);
		g_autofree uint32_t *frame_sites = g_new(uint32_t, recording->frames->len);
		g_autoptr(GArray) sample_sites = g_array_new(false, true, sizeof(uint32_t));
		struct reading reading = {
			stacks, naming, frame_sites, sample_sites, visit, context
		};

		memset(frame_sites, 0xff, recording->frames->len * sizeof(uint32_t));
		frame_sites[0] = 0;
		stacks->recording = recording;
		stacks->recording_index = i;
		stacks->sources = sources;
		if (!selection_read(&job->options->selection, recording, read_sample, &reading,
				    error))
			return false;
	}
	return true;
}
