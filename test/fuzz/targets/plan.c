// The keeper's reading of steps, in plans and in requests for tools. None is carried out.
#include <assert.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "keeper.h"

#define MAX_HELD 16384

static jmp_buf refused;
// The keeper never frees its words, so this does it afterwards.
static void *held[MAX_HELD];
static size_t held_count;

_Noreturn void fail(const char *what, const char *subject) { longjmp(refused, 1); }

int write_file(const char *path, const char *text) { abort(); }
void add_quota(const char *path, const char *limit_bytes) { abort(); }
bool has_quotas(void) { abort(); }
void forbid_reserving(void) { abort(); }
void untrap_cpuid(void) { abort(); }
void begin_tending_stubs(pid_t sandbox) { abort(); }
void calm_monitor(pid_t sandbox) { abort(); }
void tend_stubs(pid_t sandbox) { abort(); }
_Noreturn void keep_quotas(pid_t sandbox) { abort(); }

void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size) { return held[held_count++] = __real_calloc(count, size); }

ssize_t __real_getdelim(char **line, size_t *size, int delimiter, FILE *stream);
ssize_t __wrap_getdelim(char **line, size_t *size, int delimiter, FILE *stream) {
  ssize_t length = __real_getdelim(line, size, delimiter, stream);
  held[held_count++] = *line;
  return length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!size || size > MAX_HELD / 4) return 0;
  FILE *stream = fmemopen((void *)data, size, "r");
  if (!setjmp(refused)) {
    for (char **words; (words = read_words(stream));) {
      assert(words[0]);
      for (; *words; words++) assert(memmem(data, size, *words, strlen(*words)));
    }
  }
  fclose(stream);
  while (held_count) free(held[--held_count]);
  return 0;
}
