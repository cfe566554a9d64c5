sources += files('count_only.c')
