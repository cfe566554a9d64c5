#include "x86/insn.h"

#define ESCAPE 0x0f
#define REX_B 1
#define REX_X 2
#define REX_R 4
#define REX_W 8

/* In a group, the middle bits of the ModRM byte choose the operation. */
#define GROUP_5 0xff
#define GROUP_5_CALL 2
#define GROUP_5_JMP 4

/* The compiler often puts a loop's PAUSE after the function's return. */
#define SPIN_LOOP_REACH 28

/*
 * What follows each opcode, first of the one-byte map and then of the map after 0x0f.
 *   .  nothing                  m  a ModRM byte            r  one that always names a register
 *   b  1 byte                   B  ModRM and 1 byte        w  2 bytes
 *   z  4 bytes, or 2 by prefix  Z  ModRM and the same      v  as z, but 8 with REX.W
 *   d  4 bytes                  a  an address              ?  unknown, or not an opcode
 */
static const char forms[2][256 + 1] = {
	"mmmmbz??mmmmbz??mmmmbz??mmmmbz??"  /* 00 */
	"mmmmbz??mmmmbz??mmmmbz??mmmmbz??"  /* 20 */
	"????????????????................"  /* 40 */
	"???m????zZbB....bbbbbbbbbbbbbbbb"  /* 60 */
	"BZBBmmmmmmmmmmmm..........?....."  /* 80 */
	"aaaa....bz......bbbbbbbbvvvvvvvv"  /* a0 */
	"BBw.??BZ?.w..b?.mmmm???.mmmmmmmm"  /* c0 */
	"bbbbbbbbdd?b....?.??..BZ......mm", /* e0 */
	"mmmm?.....?.?m.?mmmmmmmmmmmmmmmm"  /* 0f 00 */
	"rrrr????mmmmmmmm......?.m?B?????"  /* 0f 20 */
	"mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm"  /* 0f 40 */
	"mmmmmmmmmmmmmmmmBBBBmmm.?m??mmmm"  /* 0f 60 */
	"ddddddddddddddddmmmmmmmmmmmmmmmm"  /* 0f 80 */
	"...mBm??...mBmmmmmmmmmmmmmBmmmmm"  /* 0f a0 */
	"mmBmBBBm........mmmmmmmmmmmmmmmm"  /* 0f c0 */
	"mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm?", /* 0f e0 */
};

static const uint8_t prefixes[256] = {
	[0x26] = INSN_OTHER_SEGMENT, [0x2e] = INSN_OTHER_SEGMENT, [0x36] = INSN_OTHER_SEGMENT,
	[0x3e] = INSN_OTHER_SEGMENT, [0x64] = INSN_OTHER_SEGMENT, [0x65] = INSN_GS,
	[0x66] = INSN_OPERAND_16,    [0x67] = INSN_ADDRESS_32,	  [0xf0] = INSN_LOCK,
	[0xf2] = INSN_REPNE,	     [0xf3] = INSN_REP,
};

static unsigned modrm_middle(uint8_t modrm)
{
	return (modrm >> 3) & 7;
}

static bool has_sib(uint8_t modrm)
{
	return modrm < 0xc0 && (modrm & 7) == 4;
}

static unsigned displacement_size(uint8_t modrm, uint8_t sib)
{
	unsigned mode = modrm >> 6, base = (has_sib(modrm) ? sib : modrm) & 7;

	return mode == 2 || (mode == 0 && base == 5) ? 4 : mode == 1;
}

static inline uint8_t take_byte(struct cursor *code)
{
	return (uint8_t)cursor_uint(code, 1);
}

static inline int64_t take_signed(struct cursor *code, unsigned size)
{
	return size == 0 ? 0 :
	       size == 1 ? (int8_t)cursor_uint(code, 1) :
	       size == 2 ? (int16_t)cursor_uint(code, 2) :
	       size == 4 ? (int32_t)cursor_uint(code, 4) :
			   (int64_t)cursor_uint(code, 8);
}

static void take_operand(struct cursor *code, struct insn *insn, uint8_t rex, bool is_register)
{
	uint8_t modrm = insn->modrm = take_byte(code) | (is_register ? 0xc0 : 0);
	uint8_t sib = has_sib(modrm) ? take_byte(code) : 0;

	insn->reg = modrm_middle(modrm) + (rex & REX_R ? GPR_R8 : 0);
	insn->rm = (modrm & 7) + (rex & REX_B ? GPR_R8 : 0);
	insn->displacement = take_signed(code, displacement_size(modrm, sib));
	if (has_sib(modrm))
		insn->operand = modrm < 0x40 && sib == 0x25 && !(rex & REX_X) ? INSN_ABSOLUTE :
										INSN_INDEXED;
	else if (modrm >= 0xc0)
		insn->operand = INSN_REGISTER;
	else
		insn->operand = (modrm & 0xc7) == 0x05 ? INSN_IP_RELATIVE : INSN_BASED;
}

static unsigned immediate_size(const struct insn *insn, char form)
{
	unsigned usual = (insn->prefixes & INSN_OPERAND_16) && !insn->is_wide ? 2 : 4;

	/* Of the operations of group 3, only TEST has one. */
	if ((insn->opcode == 0xf6 || insn->opcode == 0xf7) && modrm_middle(insn->modrm) > 1)
		return 0;
	return form == 'b' || form == 'B' ? 1 :
	       form == 'z' || form == 'Z' ? usual :
	       form == 'w'		  ? 2 :
	       form == 'd'		  ? 4 :
	       form == 'v'		  ? (insn->is_wide ? 8 : usual) :
	       form == 'a'		  ? (insn->prefixes & INSN_ADDRESS_32 ? 4 : 8) :
					    0;
}

static enum insn_kind kind_of(const struct insn *insn)
{
	switch (insn->opcode) {
	case 0x70 ... 0x7f:
	case 0xe0 ... 0xe3:
	case 0x0f80 ... 0x0f8f:
		return INSN_BRANCH;
	case OPCODE_JMP:
	case OPCODE_JMP_SHORT:
		return INSN_JUMP;
	case OPCODE_CALL:
		return INSN_CALL;
	case GROUP_5:
		return modrm_middle(insn->modrm) == GROUP_5_CALL ? INSN_CALL_INDIRECT :
		       modrm_middle(insn->modrm) == GROUP_5_JMP	 ? INSN_JUMP_INDIRECT :
								   INSN_OTHER;
	case 0xc2 ... 0xc3:
		return INSN_RETURN;
	case 0xcf:
	case 0x0f05:
	case 0x0f07:
		return INSN_MODE_SWITCH;
	case 0x50 ... 0x57:
		return INSN_PUSH;
	case OPCODE_HLT:
		return INSN_HALT;
	case 0x90:
		return insn->prefixes == INSN_REP && insn->rm == GPR_AX ? INSN_PAUSE : INSN_OTHER;
	case 0x0f31:
		return INSN_READ_TIME;
	case 0x0f01:
		return insn->modrm == 0xc9 ? INSN_HALT :
		       insn->modrm == 0xf9 ? INSN_READ_TIME :
					     INSN_OTHER;
	case 0x0f22:
		return insn->reg == 3 ? INSN_SET_CR3 : INSN_OTHER;
	case 0x6c ... 0x6f: /* ins, outs */
	case 0xa4 ... 0xa7: /* movs, cmps */
	case 0xaa ... 0xaf: /* stos, lods, scas */
		return insn->prefixes & (INSN_REP | INSN_REPNE) ? INSN_REPEAT : INSN_OTHER;
	default:
		return INSN_OTHER;
	}
}

struct insn insn_decode(const uint8_t *code, size_t size)
{
	struct cursor rest = { .bytes = { code, MIN(size, INSN_MAX_SIZE) } };
	struct insn insn = { 0 };
	uint8_t byte, rex = 0;
	char form;

	/* A REX prefix counts only if it is the last. */
	while (prefixes[byte = take_byte(&rest)] || byte >> 4 == 4) {
		insn.prefixes |= prefixes[byte];
		rex = prefixes[byte] ? 0 : byte;
	}
	insn.is_wide = rex & REX_W;
	insn.opcode = byte == ESCAPE ? ESCAPE << 8 | take_byte(&rest) : byte;
	form = forms[byte == ESCAPE][insn.opcode & 0xff];
	if (insn.opcode == 0x0f38 || insn.opcode == 0x0f3a)
		insn.opcode = insn.opcode << 8 | take_byte(&rest);
	if (form == 'm' || form == 'r' || form == 'B' || form == 'Z')
		take_operand(&rest, &insn, rex, form == 'r');
	else
		insn.rm = (insn.opcode & 7) + (rex & REX_B ? GPR_R8 : 0);
	insn.immediate = take_signed(&rest, immediate_size(&insn, form));
	insn.kind = kind_of(&insn);
	/* All of group 1A but POP is the start of one of AMD's XOP instructions. */
	if (rest.failed || form == '?' || (insn.opcode == 0x8f && modrm_middle(insn.modrm)))
		return insn;
	insn.size = (unsigned)rest.position;
	memmove(insn.bytes, code, insn.size);
	return insn;
}

struct insn insn_read(struct paging *paging, uint64_t gva)
{
	uint8_t code[INSN_MAX_SIZE];
	const uint8_t *in_page;

	if (paging_read(paging, gva, code, sizeof(code)))
		return insn_decode(code, sizeof(code));
	/* The next page is not mapped, but the instruction may end before it. */
	in_page = paging_map(paging, gva);
	return in_page ? insn_decode(in_page, GUEST_PAGE_SIZE - gva % GUEST_PAGE_SIZE) :
			 (struct insn){ 0 };
}

bool insn_is_endbr(const struct insn *insn)
{
	return memcmp(insn->bytes, "\xf3\x0f\x1e\xfa", INSN_ENDBR_SIZE) == 0 ||
	       memcmp(insn->bytes, "\xf3\x0f\x1e\xfb", INSN_ENDBR_SIZE) == 0 ||
	       memcmp(insn->bytes, "\x66\x0f\x1f\x00", INSN_ENDBR_SIZE) == 0 ||
	       memcmp(insn->bytes, "\x0f\x1f\x40\xd6", INSN_ENDBR_SIZE) == 0;
}

/* Before 5.13 Linux takes the second on an old AMD CPU, as which a virtual one may pose. */
bool insn_is_ftrace_nop(const struct insn *insn)
{
	return memcmp(insn->bytes, "\x0f\x1f\x44\x00\x00", INSN_CALL_SIZE) == 0 ||
	       memcmp(insn->bytes, "\x66\x66\x66\x66\x90", INSN_CALL_SIZE) == 0;
}

enum gpr insn_jump_register(const struct insn *insn)
{
	bool is_plain = insn->kind == INSN_JUMP_INDIRECT && !insn->prefixes;

	return is_plain && insn->operand == INSN_REGISTER ? insn->rm : GPR_COUNT;
}

bool insn_cannot_fault(const struct insn *insn)
{
	bool has_register = insn->operand == INSN_REGISTER;

	if (insn->prefixes & INSN_LOCK)
		return false;
	switch (insn->opcode) {
	case 0x00 ... 0x3f: /* arithmetic: four forms with a ModRM byte, and two with a constant */
		return insn->opcode % 8 < 4 ? has_register : insn->opcode % 8 < 6;
	case 0x8d:		/* lea */
	case 0x90 ... 0x99:	/* nop, xchg, sign extension */
	case 0xa8 ... 0xa9:	/* test */
	case 0xb0 ... 0xbf:	/* mov of a constant */
	case 0x0f1e ... 0x0f1f: /* endbr, nop */
	case 0x0fc8 ... 0x0fcf: /* bswap */
		return true;
	case 0x63:		/* movsxd */
	case 0x69:		/* imul */
	case 0x6b:		/* imul */
	case 0x80 ... 0x8b:	/* arithmetic, test, xchg, mov */
	case 0xc0 ... 0xc1:	/* shifts */
	case 0xc6 ... 0xc7:	/* mov */
	case 0xd0 ... 0xd3:	/* shifts */
	case 0x0f40 ... 0x0f4f: /* cmov */
	case 0x0f90 ... 0x0f9f: /* set */
	case 0x0fa3 ... 0x0fa5: /* bt, shld */
	case 0x0faf:		/* imul */
	case 0x0fb6 ... 0x0fb7: /* movzx */
	case 0x0fba ... 0x0fbf: /* bit tests and scans, movsx */
		return has_register;
	case 0xf6 ... 0xf7: /* test, not, neg and mul, but not div */
		return has_register && modrm_middle(insn->modrm) < 6;
	case 0xfe ... 0xff: /* inc, dec */
		return has_register && modrm_middle(insn->modrm) < 2;
	default:
		return false;
	}
}

bool insn_follows_call(struct paging *paging, uint64_t gva)
{
	uint8_t code[8] = { 0 };
	const unsigned end = 7; /* the longest call, without its prefixes */

	if (!paging_read(paging, gva - end, code, end))
		return false;
	if (code[end - INSN_CALL_SIZE] == OPCODE_CALL)
		return true;
	for (unsigned size = 2; size <= end; size++) {
		const uint8_t *insn = &code[end - size];

		if (insn[0] == GROUP_5 && modrm_middle(insn[1]) == GROUP_5_CALL &&
		    2 + has_sib(insn[1]) + displacement_size(insn[1], insn[2]) == size)
			return true;
	}
	return false;
}

uint64_t insn_call_target(struct paging *paging, uint64_t gva)
{
	uint8_t code[INSN_CALL_SIZE];

	if (!paging_read(paging, gva - sizeof(code), code, sizeof(code)) || code[0] != OPCODE_CALL)
		return 0;
	return gva + (uint64_t)(int32_t)bytes_uint((struct bytes){ code, sizeof(code) }, 1, 4);
}

/* SYSCALL, or "int $0x80". */
bool insn_follows_system_call(struct paging *paging, uint64_t gva)
{
	return paging_holds(paging, gva - 2, "\x0f\x05", 2) ||
	       paging_holds(paging, gva - 2, "\xcd\x80", 2);
}

bool insn_follows_halt(struct paging *paging, uint64_t gva)
{
	return paging_holds(paging, gva - 1, &(uint8_t){ OPCODE_HLT }, 1);
}

bool insn_ends_idle(struct paging *paging, const struct regs *regs)
{
	uint8_t code[2];

	return !regs->user && (regs->flags & X86_FLAGS_IF) &&
	       paging_read(paging, regs->ip - 2, code, sizeof(code)) && code[0] == OPCODE_STI &&
	       code[1] == OPCODE_HLT;
}

bool insn_is_near_pause(struct paging *paging, uint64_t gva)
{
	uint8_t code[2 * SPIN_LOOP_REACH];

	return paging_read(paging, gva - SPIN_LOOP_REACH, code, sizeof(code)) &&
	       memmem(code, sizeof(code), "\xf3\x90", 2);
}
