/* Packages: Debian's, RPMs, and tar files such as Arch's and Alpine's, unpacked into the cache. */
#pragma once

#include "base/bytes.h"

bool package_recognize(const char *path);

/* Returns a folder that holds all its regular files. */
char *package_unpack(const char *path, GError **error);

/* Returns the first of its ELF files that matches @pattern, without unpacking the others. */
char *package_extract(const char *path, const char *pattern, GError **error);
