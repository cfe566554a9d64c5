sources += files(
  'budget.c',
  'fitness.c',
  'json.c',
  'junit.c',
  'moves.c',
  'rank.c',
  'runs.c',
  'series.c',
  'summary.c',
  'verdict.c',
)
