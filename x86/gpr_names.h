/* Capstone's names for the general registers. */
#pragma once

#include "x86/regs.h"

/* The register that @name, an x86_reg, is the whole or a part of; else GPR_COUNT. */
enum gpr gpr_named(unsigned name);
