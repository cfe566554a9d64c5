/* Finding and decoding the kallsyms tables in the data of a stripped kernel. */
#pragma once

#include "symbols/image/symtab.h"

/*
 * @data is linked at @data_address. @stext_address, where _stext must come out, decides between
 * the encodings of addresses. Returns an unfinished table, or NULL if there is none.
 */
struct symtab *kallsyms_find(struct bytes data, uint64_t data_address, uint64_t stext_address);
