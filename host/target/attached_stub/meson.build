sources += files('attached_stub.c')
