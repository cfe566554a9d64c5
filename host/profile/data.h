/* The fields that say what data a sample was for. docs/many-cores.md describes them. */
#pragma once

#include "base/value.h"

/* Of every event with a data address. The last two are there if the type is known. */
#define DATA_ADDRESS "addr"
#define DATA_MEMBER "member"
#define DATA_OFFSET "offset"

/* Of line transfers. */
#define DATA_SIZE "size"
#define DATA_ACCESS "access"
#define DATA_READ "read"
#define DATA_WRITE "write"
#define DATA_CYCLES "cycles"
#define DATA_FROM "from"
#define DATA_NEAR "near"
#define DATA_FAR "far"
#define DATA_SHARING "sharing"
#define DATA_TRUE "true"
#define DATA_FALSE "false"

/* Before the names of the first five, for the access that took the line away. */
#define DATA_OTHER "other_"
#define DATA_OTHER_FUNCTION "other_function"

#define DATA_TRANSFERS_EVENT "model-line-transfers"

/* Of lock-contention. Its text is a member, or else a place. */
#define DATA_LOCK "lock"

/* The best name of a sample's data, and of what holds it. NULL if it has no address of data. */
char *data_member_name(struct bytes fields);
char *data_type_name(struct bytes fields);
