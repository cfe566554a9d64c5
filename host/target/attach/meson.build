sources += files(
  'attachment.c',
  'domain.c',
  'holder.c',
  'host_kernel.c',
  'kallsyms.c',
  'memory.c',
  'paused.c',
  'process.c',
  'reach.c',
  'traced.c',
  'unpaused.c',
  'watched.c',
)
