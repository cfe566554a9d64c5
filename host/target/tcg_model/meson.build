sources += files(
  'agent_calls.c',
  'attribution.c',
  'data_fields.c',
  'insn_counts.c',
  'keys.c',
  'tcg_model.c',
)
