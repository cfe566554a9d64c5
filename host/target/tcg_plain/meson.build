sources += files('tcg_plain.c')
