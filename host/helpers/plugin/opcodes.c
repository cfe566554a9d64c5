/* The numbers are those of the opcode maps in Intel's manual, volume 2, appendix A. */
#include "host/helpers/plugin/opcodes.h"

#include <string.h>

#define OP_TWO_BYTE 0x0f
#define OP_REPNE 0xf2
#define OP_REP 0xf3

static size_t count_prefixes(const uint8_t *code, size_t size)
{
	static const uint8_t legacy[] = { 0x26, 0x2e, 0x36, 0x3e,     0x64,
					  0x65, 0x66, 0x67, OP_REPNE, OP_REP };
	size_t count = 0;

	while (count < size &&
	       (code[count] >> 4 == 4 || memchr(legacy, code[count], sizeof(legacy))))
		count++;
	return count;
}

static bool opcode_is_string(uint8_t opcode)
{
	switch (opcode) {
	case 0x6c ... 0x6f: /* ins, outs */
	case 0xa4 ... 0xa7: /* movs, cmps */
	case 0xaa ... 0xaf: /* stos, lods, scas */
		return true;
	default:
		return false;
	}
}

bool opcode_is_rep(const uint8_t *code, size_t size)
{
	return size && count_prefixes(code, size) == size - 1 && opcode_is_string(code[size - 1]) &&
	       (memchr(code, OP_REP, size) || memchr(code, OP_REPNE, size));
}

static bool is(const uint8_t *code, size_t size, const char *bytes)
{
	return size == strlen(bytes) && memcmp(code, bytes, size) == 0;
}

/* hlt or mwait */
bool opcode_is_halt(const uint8_t *code, size_t size)
{
	return is(code, size, "\xf4") || is(code, size, "\x0f\x01\xc9");
}

bool opcode_is_pause(const uint8_t *code, size_t size)
{
	return size == 2 && code[0] == 0xf3 && code[1] == 0x90;
}

/* rdtsc or rdtscp */
bool opcode_reads_time(const uint8_t *code, size_t size)
{
	return is(code, size, "\x0f\x31") || is(code, size, "\x0f\x01\xf9");
}

/* A move to CR3. */
bool opcode_sets_root(const uint8_t *code, size_t size)
{
	return size >= 3 && is(code + size - 3, 2, "\x0f\x22") && (code[size - 1] & 0xf8) == 0xd8 &&
	       count_prefixes(code, size) == size - 3;
}

static bool names_register(uint8_t modrm)
{
	return modrm >> 6 == 3;
}

static bool two_byte_cannot_fault(uint8_t opcode, uint8_t modrm)
{
	switch (opcode) {
	case 0x1e ... 0x1f: /* endbr, nop */
	case 0xc8 ... 0xcf: /* bswap */
		return true;
	case 0x40 ... 0x4f: /* cmov */
	case 0x90 ... 0x9f: /* set */
	case 0xa3 ... 0xa5: /* bt, shld */
	case 0xaf:	    /* imul */
	case 0xb6 ... 0xb7: /* movzx */
	case 0xba ... 0xbf: /* bit tests and scans, movsx */
		return names_register(modrm);
	default:
		return false;
	}
}

static bool one_byte_cannot_fault(uint8_t opcode, uint8_t modrm)
{
	switch (opcode) {
	case 0x00 ... 0x3f: /* arithmetic: four forms with a ModRM byte, and two with a constant */
		return opcode % 8 < 4 ? names_register(modrm) : opcode % 8 < 6;
	case 0x8d:	    /* lea */
	case 0x90 ... 0x99: /* nop, xchg, sign extension */
	case 0xa8 ... 0xa9: /* test */
	case 0xb0 ... 0xbf: /* mov of a constant */
		return true;
	case 0x63:	    /* movsxd */
	case 0x69:	    /* imul */
	case 0x6b:	    /* imul */
	case 0x80 ... 0x8b: /* arithmetic, test, xchg, mov */
	case 0xc0 ... 0xc1: /* shifts */
	case 0xc6 ... 0xc7: /* mov */
	case 0xd0 ... 0xd3: /* shifts */
		return names_register(modrm);
	case 0xf6 ... 0xf7: /* test, not, neg and mul, but not div */
		return modrm >= 0xc0 && modrm < 0xf0;
	case 0xfe ... 0xff: /* inc, dec */
		return modrm >= 0xc0 && modrm < 0xd0;
	default:
		return false;
	}
}

bool opcode_cannot_fault(const uint8_t *code, size_t size)
{
	size_t start = count_prefixes(code, size);
	uint8_t head[3] = { 0 };

	if (start == size)
		return false;
	for (size_t i = 0; i < sizeof(head) && start + i < size; i++)
		head[i] = code[start + i];
	return head[0] == OP_TWO_BYTE ? two_byte_cannot_fault(head[1], head[2]) :
					one_byte_cannot_fault(head[0], head[1]);
}
