#include "host/compare/allowance.h"

static const struct allowance for_instructions = { 0.0005, 0.001, 0.0001 },
			      for_model = { 0.002, 0.005, 0.0002 };

/* Recordings without TRAIT_EXACT_SELF are of a model whose caches had sets by address. */
static const struct allowance for_first_model = { 0.025, 0.05, 0.01 };

/*
 * Runs that share a layout do not show how much the order in which tasks run varies by chance, so
 * their allowance is multiplied: the more so with several vCPUs.
 */
#define ONE_LAYOUT 2
#define ONE_LAYOUT_AND_VCPUS 8

static struct allowance scale(struct allowance allowance, const struct runs *runs)
{
	double factor = runs->layouts_vary		  ? 1 :
			runs->facts[SIDE_BASE]->vcpus > 1 ? ONE_LAYOUT_AND_VCPUS :
							    ONE_LAYOUT;

	return (struct allowance){ factor * allowance.total, factor * allowance.own,
				   factor * allowance.own_of_total };
}

struct allowance allowance_for_cost(const struct runs *runs)
{
	if (!(runs->traits & TRAIT_REPEATABLE))
		return (struct allowance){ 0 };
	if (!(runs->traits & TRAIT_MODELLED) && !runs->percentile)
		return scale(for_instructions, runs);
	return runs->percentile || (runs->traits & TRAIT_EXACT_SELF) ? scale(for_model, runs) :
								       for_first_model;
}

struct allowance allowance_for_work(const struct runs *runs)
{
	return runs->traits & TRAIT_EXACT_SELF ? scale(for_instructions, runs) :
						 allowance_for_cost(runs);
}
