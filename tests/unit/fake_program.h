/* A program made by hand, with one function and its entry in .eh_frame. */
#pragma once

#include <elf.h>

#include "base/bytes.h"

/* An Elf64_Ehdr for the struct @file, whose section 1 has the sections' names. */
#define FAKE_ELF_HEADER(kind, file, segments, sections)                                                 \
	{                                                                                               \
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT }, \
		.e_type = (kind), .e_machine = EM_X86_64, .e_version = EV_CURRENT,                      \
		.e_phoff = offsetof(file, segments), .e_shoff = offsetof(file, sections),               \
		.e_ehsize = sizeof(Elf64_Ehdr), .e_phentsize = sizeof(Elf64_Phdr),                      \
		.e_phnum = sizeof(((file *)0)->segments) / sizeof(Elf64_Phdr),                          \
		.e_shentsize = sizeof(Elf64_Shdr),                                                      \
		.e_shnum = sizeof(((file *)0)->sections) / sizeof(Elf64_Shdr), .e_shstrndx = 1          \
	}

/* Its file offsets are its addresses. */
#define FAKE_PROGRAM_FUNCTION 0x400
#define FAKE_PROGRAM_FUNCTION_SIZE 0x100

/* On entry the return address is on top of the stack. @instructions go on from there. */
GBytes *fake_program_make(struct bytes instructions);
