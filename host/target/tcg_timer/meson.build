sources += files('tcg_timer.c')
