sources += files('tcg_stub.c')
