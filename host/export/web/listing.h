/* What the page keeps of a function's instructions. */
#pragma once

#include "host/export/web/cells.h"

/*
 * Drops the padding from the end of @listing, which is from annotate_json(). In a long function,
 * one row takes the place of each stretch that is far from any sample. No sample loses its row.
 */
void listing_shorten(json_object *listing, const struct origin *origin);
