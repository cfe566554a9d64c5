#include "host/export/classic/readprofile.h"

#include "base/error.h"

#define MAX_STEP (1U << 20)

/* As in the kernel, the last counter holds what lies outside the text. */
bool export_readprofile(const struct export_job *job, GError **error)
{
	OWNED(resampler) resampler = resampler_new(job);
	OWNED(hits) hits = hits_collect(job, resampler, error);
	g_autofree uint32_t *words = NULL;
	uint64_t ticks = 0;
	size_t count;

	if (!hits)
		return false;
	count = (hits->text.end - hits->text.start) / READPROFILE_STEP + 1;
	words = g_new0(uint32_t, count + 1);
	words[0] = READPROFILE_STEP;
	for (guint i = 0; i < hits->hits->len; i++) {
		const struct hit *hit = hits_at(hits, i);
		size_t bin = count - 1;

		/* A counter goes to the function that holds its first byte. */
		if (hits_in_text(hits, hit))
			bin = MAX(hit->place.address - hits->text.start,
				  align_up(hit->place.function->address -
						   MIN(hit->place.function->address,
						       hits->text.start),
					   READPROFILE_STEP)) /
			      READPROFILE_STEP;
		bin = MIN(bin, count - 1);
		words[1 + bin] = (uint32_t)MIN(words[1 + bin] + hit->ticks, UINT32_MAX);
		ticks += hit->ticks;
	}
	g_string_append_len(job->out, (const char *)words, (gssize)((count + 1) * sizeof(*words)));
	hits_note_missing(job, hits->period, ticks, "/proc/profile holds only time in kernel mode");
	if (job->map)
		hits_write_map(hits, hits->text, job);
	return true;
}

static bool is_step(uint32_t step)
{
	return step && step <= MAX_STEP && !(step & (step - 1));
}

/* Counters are mostly small, so most have bits only in their low half. */
static bool looks_swapped(const struct proc_profile *profile)
{
	size_t high = 0, low = 0;

	if (is_step(profile->step) != is_step(GUINT32_SWAP_LE_BE(profile->step)))
		return !is_step(profile->step);
	for (size_t i = 0; i < profile->count; i++) {
		high += profile->bins[i] >> 16 != 0;
		low += (profile->bins[i] & 0xffff) != 0;
	}
	return high > low;
}

bool proc_profile_parse(struct proc_profile *profile, struct bytes file, bool detect_order,
			GError **error)
{
	const size_t word = sizeof(uint32_t);

	*profile = (struct proc_profile){ .step = (uint32_t)bytes_uint(file, 0, word) };
	if (file.size >= 2 * word && file.size % word == 0) {
		profile->count = file.size / word - 1;
		profile->bins = g_memdup2(file.data + word, file.size - word);
		profile->swapped = detect_order && looks_swapped(profile);
	}
	for (size_t i = 0; profile->swapped && i < profile->count; i++)
		profile->bins[i] = GUINT32_SWAP_LE_BE(profile->bins[i]);
	if (profile->swapped)
		profile->step = GUINT32_SWAP_LE_BE(profile->step);
	return (profile->count && is_step(profile->step)) ||
	       fail(error,
		    "it is neither a recording nor a whole /proc/profile\n"
		    "Boot the guest with profile=2, and copy /proc/profile as a binary file.");
}

void proc_profile_clear(struct proc_profile *profile)
{
	g_clear_pointer(&profile->bins, g_free);
}

struct hits *proc_profile_hits(const struct proc_profile *now, const struct proc_profile *before,
			       const struct code *kernel, GError **error)
{
	OWNED(hits) hits = hits_new(kernel);
	size_t expected = (hits->text.end - hits->text.start) / now->step;

	if (now->count != expected && now->count != expected + 1)
		return fail_null(
			error,
			"the profile has %zu counters, and the text of these symbols would need "
			"%zu\n"
			"Use the map of the kernel that made it, and check that the file is whole.",
			now->count, expected);
	for (size_t bin = 0; bin < now->count; bin++) {
		uint32_t earlier = before && before->count == now->count ? before->bins[bin] : 0;
		/* Less than before means that the counters were reset. */
		struct hit hit = { .ticks = now->bins[bin] -
					    (earlier <= now->bins[bin] ? earlier : 0) };
		uint64_t address = hits->text.start + bin * now->step;

		if (hit.ticks && bin < now->count - 1)
			hit.place = place_in(kernel, address);
		if (hit.ticks)
			g_array_append_val(hits->hits, hit);
	}
	return g_steal_pointer(&hits);
}
