/* Read-only data with kallsyms tables, in each layout that they have had. */
#pragma once

#include "base/bytes.h"

#define KALLSYMS_STEXT 0xffffffff81000000
#define KALLSYMS_DATA 0xffffffff82000000
#define KALLSYMS_COUNT 1001
#define KALLSYMS_VERSIONS 8
#define KALLSYMS_6_4 5

GByteArray *fake_kallsyms_make(unsigned layout);

/* What the tables hold. A name starts with its type. */
char *fake_kallsyms_name(unsigned index);
uint64_t fake_kallsyms_address(unsigned layout, unsigned index);
