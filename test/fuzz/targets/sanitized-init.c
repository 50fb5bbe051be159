// Linked into the init that runs under sanitizers: their settings, and faults that prove that a report is noticed.
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "files.h"

// Its standard error is /dev/null, and /tmp would be lost with it.
#define OPTIONS "log_path=/var/tmp/sanitizer-report:detect_leaks=0"

const char *__asan_default_options(void) { return OPTIONS; }
const char *__ubsan_default_options(void) { return OPTIONS; }

static void fail_if_asked(const char *name) {
  char *volatile memory = malloc(1);
  volatile int largest = INT_MAX;
  free(memory);
  if (!strcmp(name, "planted-use-after-free")) largest = *memory;
  if (!strcmp(name, "planted-overflow")) largest++;
}

// In the init itself.
bool __real_account_find(const char *name, struct account *account);
bool __wrap_account_find(const char *name, struct account *account) {
  fail_if_asked(name);
  return __real_account_find(name, account);
}

// In a process that it has forked, whose death nothing else would tell of.
int __real_watch_serve(int connection, const char *path, bool recursive);
int __wrap_watch_serve(int connection, const char *path, bool recursive) {
  fail_if_asked(path);
  return __real_watch_serve(connection, path, recursive);
}
