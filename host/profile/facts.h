/* The facts of several runs as one. */
#pragma once

#include "base/info.h"

/* A copy of @earlier whose counts take in those of @next. All other facts stay @earlier's. */
json_object *facts_sum(json_object *earlier, json_object *next);
