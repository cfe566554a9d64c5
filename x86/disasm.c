#include "x86/disasm.h"

#include <capstone/capstone.h>

#include "base/error.h"

/* What Linux uses, and Capstone 4 does not know or takes for something shorter. */
static const struct {
	const char *bytes, *text;
} newer[] = {
	{ "\x0f\x01\xc6", "wrmsrns" },
	{ "\x0f\x01\xe8", "serialize" },
	{ "\x0f\x01\xee", "rdpkru" },
	{ "\x0f\x01\xef", "wrpkru" },
	{ "\x0f\x01\xfa", "monitorx" },
	{ "\x0f\x01\xfb", "mwaitx" },
	{ "\x0f\x01\xfe", "invlpgb" },
	{ "\x0f\x01\xff", "tlbsync" },
	{ "\x3e\x0f\x01\xc6", "ds wrmsrns" },
	{ "\x66\x0f\x01\xcc", "tdcall" },
	{ "\x66\x0f\xae\xf1", "tpause  %ecx" },
	{ "\x67\x48\x0f\xb9\x3a", "ud1     (%edx), %rdi" },
	{ "\xc4\xe2\x78\x49\xc0", "tilerelease" },
};

static bool describe_newer(struct bytes code, struct disasm_insn *out)
{
	for (size_t i = 0; i < G_N_ELEMENTS(newer); i++) {
		if (bytes_match(code, 0, newer[i].bytes, strlen(newer[i].bytes))) {
			out->size = (unsigned)strlen(newer[i].bytes);
			return g_strlcpy(out->text, newer[i].text, sizeof(out->text));
		}
	}
	return false;
}

static void describe(csh handle, const cs_insn *insn, struct disasm_insn *out)
{
	const cs_x86 *x86 = &insn->detail->x86;
	bool is_call = cs_insn_group(handle, insn, CS_GRP_CALL);

	out->size = insn->size;
	g_snprintf(out->text, sizeof(out->text), "%-7s %s", insn->mnemonic, insn->op_str);
	g_strchomp(out->text);
	out->is_jump = !is_call && (cs_insn_group(handle, insn, CS_GRP_JUMP) ||
				    cs_insn_group(handle, insn, CS_GRP_BRANCH_RELATIVE));
	if ((is_call || out->is_jump) && x86->op_count == 1 && x86->operands[0].type == X86_OP_IMM)
		out->target = (uint64_t)x86->operands[0].imm;
}

GArray *disasm(struct bytes code, uint64_t address, bool is_32bit, GError **error)
{
	GArray *listing;
	cs_insn *insn;
	csh handle;

	if (cs_open(CS_ARCH_X86, is_32bit ? CS_MODE_32 : CS_MODE_64, &handle) != CS_ERR_OK)
		return fail_null(error, "this build of Capstone cannot decode x86-64");
	cs_option(handle, CS_OPT_SYNTAX, CS_OPT_SYNTAX_ATT);
	cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
	insn = cs_malloc(handle);
	listing = g_array_new(false, false, sizeof(struct disasm_insn));
	while (code.size) {
		struct disasm_insn out = { .address = address, .size = 1 };
		struct bytes rest = code;
		uint64_t next = address;

		if (!describe_newer(code, &out) &&
		    cs_disasm_iter(handle, &rest.data, &rest.size, &next, insn))
			describe(handle, insn, &out);
		out.is_known = *out.text;
		out.kind = insn_decode(code.data, out.size).kind;
		if (!out.is_known)
			g_snprintf(out.text, sizeof(out.text), ".byte   0x%02x", code.data[0]);
		g_array_append_val(listing, out);
		code = bytes_slice(code, out.size, code.size - out.size);
		address += out.size;
	}
	cs_free(insn, 1);
	cs_close(&handle);
	return listing;
}
