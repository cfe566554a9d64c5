sources += files(
  'annotate.c',
  'arrows.c',
  'boot.c',
  'csv.c',
  'exact.c',
  'graph.c',
  'header.c',
  'json.c',
  'last_stacks.c',
  'latency.c',
  'text.c',
  'trace.c',
)
