sources += files(
  'attachment.c',
  'domain.c',
  'host_kernel.c',
  'kallsyms.c',
  'memory.c',
  'process.c',
  'tracer_client.c',
)
