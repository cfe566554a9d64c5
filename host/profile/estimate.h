/*
 * The model and tcg-instructions count each function's own cost, and share it out among stacks
 * that are sampled. This says which figures of such a profile are estimates, and how far off they
 * may be. Other events are sampled or counted throughout, and have no figure marked.
 */
#pragma once

#include "host/profile/grouping.h"

/* What a figure is told apart by. One that has several of these is an estimate if any is. */
enum estimate_figure {
	ESTIMATE_SELF = 1 << 0,	    /* the rows of functions, which may be inlined ones */
	ESTIMATE_MODULES = 1 << 1,  /* and phases */
	ESTIMATE_CONTEXTS = 1 << 2, /* and tasks, vCPUs, and whether interrupts are off */
	ESTIMATE_STACKS = 1 << 3,   /* totals, call paths, initcalls and stretches */
	ESTIMATE_LINES = 1 << 4,
	ESTIMATE_INSTRUCTIONS = 1 << 5,
	ESTIMATE_FIELDS = 1 << 6,
	ESTIMATE_TIMES = 1 << 7,
	ESTIMATE_ALL = (1 << 8) - 1,
	ESTIMATE_LATE_NAMES = 1 << 8, /* the self cost of functions that the run did not know */
};

/* The figures that are estimates, of an event with @traits that is seen through @options. */
unsigned estimate_figures(unsigned traits, const struct profile_options *options);

/* What @estimates become when only some samples are kept, which are chosen by @figures. */
unsigned estimate_narrow(unsigned estimates, unsigned figures);

/* What the groups of @grouping are told apart by. NULL is for functions. */
unsigned estimate_grouping(const struct grouping *grouping);

bool estimate_is(const struct profile *profile, unsigned figures);

/* What goes before the title of a column of @figures: '~' for an estimate, else a space. */
char estimate_mark(const struct profile *profile, unsigned figures);

/* The weight of @event in which one stack is taken. */
uint64_t estimate_stack_period(const struct event_facts *event);

/* Half the width of the 95% interval of an estimated @weight. It is never 0. */
double estimate_error(double weight, uint64_t stack_period);

/* The same for a sum of recordings. Only the part of @weight beyond @counted has an error. */
double estimate_profile_error(const struct profile *profile, uint64_t weight, uint64_t counted);

/* The part of a function's total that has no error, given its @self cost. */
uint64_t estimate_counted(const struct profile *profile, uint64_t self);

/* A 95% interval, in percent. */
struct estimate_interval {
	double low, high;
};

/* Of the share that an estimated @weight has of @whole. It is never less than that of @counted. */
struct estimate_interval estimate_share(const struct profile *profile, uint64_t weight,
					uint64_t counted, uint64_t whole);

/* The same for an event that is sampled throughout, by the number of samples in @whole. */
struct estimate_interval estimate_sampled_share(uint64_t weight, struct tally whole);

/* Appends a line that says what is exact and what is not, if @profile has estimates. */
void estimate_describe(GString *out, const struct profile *profile);

/* Adds the names of @estimates to @object as the list "estimates", unless there are none. */
void estimate_list(json_object *object, unsigned estimates);
