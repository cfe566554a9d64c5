sources += files(
  'budget.c',
  'json.c',
  'junit.c',
  'moves.c',
  'rank.c',
  'runs.c',
  'summary.c',
  'verdict.c',
)
