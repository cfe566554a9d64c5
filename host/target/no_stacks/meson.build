sources += files('no_stacks.c')
