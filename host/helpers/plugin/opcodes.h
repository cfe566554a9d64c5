/* What the plugin must know about an instruction, from its @size bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OP_OUT_BYTE 0xee
#define OP_CLI 0xfa

bool opcode_is_rep(const uint8_t *code, size_t size);
bool opcode_is_halt(const uint8_t *code, size_t size);
bool opcode_is_pause(const uint8_t *code, size_t size);
bool opcode_reads_time(const uint8_t *code, size_t size);
bool opcode_sets_root(const uint8_t *code, size_t size);

/* True only for common instructions that touch nothing but general registers and flags. */
bool opcode_cannot_fault(const uint8_t *code, size_t size);
