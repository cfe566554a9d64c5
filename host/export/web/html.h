/* What the page of export_html() shows besides its job's profile, and that of a comparison. */
#pragma once

#include "host/export/export.h"

struct html_event {
	const struct event_facts *event; /* as a recording describes it */
	unsigned traits;
	unsigned estimates; /* of enum estimate_figure */
	char *header;	    /* as the job's */
};

/* What views make, and an export cannot make itself. */
struct html_extras {
	GArray *events; /* of struct html_event: those besides the profile's own */
	/* As annotate_json(), for a function of the job's recording with that @index. */
	json_object *(*list_code)(const struct html_extras *extras, guint index,
				  const struct place *place);
};

/* A side's weights times its scale are its cost per run. */
struct html_comparison {
	const struct profile *base;
	double base_scale, scale;
	const char *verdict;   /* one word */
	const char *summary;   /* lines of text for the top */
	json_object *findings; /* by the key of each function, as summary_findings() gives them */
	bool has_stacks;
};

/* The new side is @job's profile. Its recordings and options are not used. */
bool export_html_comparison(const struct export_job *job, const struct html_comparison *comparison,
			    GError **error);
