sources += files(
  'attribution.c',
  'calls.c',
  'command.c',
  'count.c',
  'keys.c',
  'loader.c',
  'news.c',
  'server.c',
  'tcg.c',
  'trial.c',
)
