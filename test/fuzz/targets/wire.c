// The init's two ways of reading frames must agree, and what is taken from a frame must be put back the same.
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "wire.h"

static void take_and_put_back(struct frame frame) {
  uint8_t *payload = frame.at;
  struct buffer out = {0};
  // The reference chooses the fields.
  for (uint32_t kinds = frame.ref; kinds; kinds /= 4) {
    if (kinds % 4 == 0) put_u32(&out, take_u32(&frame));
    if (kinds % 4 == 1) put_u64(&out, take_u64(&frame));
    if (kinds % 4 == 2) put_string(&out, take_string(&frame));
    if (kinds % 4 < 3) continue;
    char **list = take_strings(&frame, 1);
    uint32_t count = 0;
    while (list[count]) count++;
    assert(!list[count + 1]);
    put_u32(&out, count);
    for (uint32_t i = 0; i < count; i++) put_string(&out, list[i]);
    free(list);
  }
  size_t taken = frame.at - payload;
  // It is shorter where a text had a NUL inside.
  assert(frame.bad || out.length <= taken);
  if (!frame.bad && taken && out.length == taken) assert(!memcmp(out.bytes, payload, taken));
  free(out.bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  int stream = memfd_create("frames", 0);
  assert(write_all(stream, data, size) && !lseek(stream, 0, SEEK_SET));
  struct buffer in = {0};
  struct frame parsed, received;
  for (long bytes; (bytes = frame_parse((uint8_t *)data, size, &parsed)) > 0; data += bytes, size -= bytes) {
    assert(receive_frame(stream, &in, &received) && received.type == parsed.type && received.ref == parsed.ref);
    assert(received.left == parsed.left && !memcmp(received.at, parsed.at, parsed.left));
    take_and_put_back(parsed);
  }
  assert(!receive_frame(stream, &in, &received));
  free(in.bytes);
  close(stream);
  return 0;
}
