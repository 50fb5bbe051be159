// File operations for the host, one after another on a connection of their own.
#pragma once
#include "account.h"

// An upload lies beside its target under this name until it is whole. The next letter tells a watch what the
// rename means: `n` for a new file, `r` for a replaced one.
#define UPLOAD_PREFIX ".corral-upload-"

// Runs as root, since the account could use sudo anyway. Paths start at its home, and what is created is its own.
_Noreturn void files_serve(int connection, const struct account *account);
// Reports changes until the connection closes. Returns only if the watch cannot start, with an errno.
int watch_serve(int connection, const char *path, bool recursive);
