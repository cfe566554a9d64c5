/* A program made by hand, with one function and its entry in .eh_frame. */
#pragma once

#include "x86/bytes.h"

/* Its file offsets are its addresses. */
#define FAKE_PROGRAM_FUNCTION 0x400
#define FAKE_PROGRAM_FUNCTION_SIZE 0x100

/* On entry the return address is on top of the stack. @instructions go on from there. */
GBytes *fake_program_make(struct bytes instructions);
