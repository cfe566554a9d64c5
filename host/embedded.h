/* Programs that are built with tprof-vm and carried inside it, so that it needs no data files. */
#pragma once

#include "base/bytes.h"

struct bytes embedded_guest_program(void);
struct bytes embedded_tcg_plugin(void);
struct bytes embedded_guardian(void);
struct bytes embedded_tracer(void);
struct bytes embedded_router(void);
