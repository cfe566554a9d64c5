/* The code at the start of each block, which charges the block to its mode's budget. */

/* A block's length is known only at its end, where this operation gets its operand. */
static __thread TCGOp *pmu_charge;

static void pmu_block_begin(const TranslationBlock *block)
{
	unsigned mode = (block->flags & HF_CPL_MASK ? PMU_MODE_USER : 0) |
			(block->flags & HF_GUEST_MASK ? PMU_MODE_GUEST : 0);
	size_t offset = offsetof(CPUX86State, pmu.left) + mode * sizeof(int64_t);
	TCGv_i64 left = tcg_temp_new_i64();
	TCGLabel *enough = gen_new_label();

	tcg_gen_ld_i64(left, cpu_env, offset);
	tcg_gen_sub_i64(left, left, tcg_constant_i64(0));
	pmu_charge = tcg_last_op();
	tcg_gen_st_i64(left, cpu_env, offset);
	tcg_gen_brcondi_i64(TCG_COND_GT, left, 0, enough);
	tcg_temp_free_i64(left);
	gen_helper_pmu_renew(cpu_env, tcg_constant_i32(mode));
	gen_set_label(enough);
}

static void pmu_block_end(int64_t instructions)
{
	TCGv_i64 cost = tcg_constant_i64(instructions << PMU_INSTRUCTION_SHIFT | 1);

	tcg_set_insn_param(pmu_charge, 2, tcgv_i64_arg(cost));
}
