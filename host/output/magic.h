/* How every recording starts. */
#pragma once

#define FORMAT_MAGIC "TPROFVM\n"
#define FORMAT_MAGIC_SIZE 8
