sources += files('agent_calls.c', 'attribution.c', 'insn_counts.c', 'keys.c', 'tcg_model.c')
