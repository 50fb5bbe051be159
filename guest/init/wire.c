#include "wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "integers are copied to the wire as they are");

void *must_realloc(void *memory, size_t bytes) {
  memory = realloc(memory, bytes ? bytes : 1);
  if (!memory) abort();
  return memory;
}

void buffer_reserve(struct buffer *buffer, size_t more_bytes) {
  if (buffer->capacity - buffer->length >= more_bytes) return;
  buffer->capacity = (buffer->length + more_bytes) * 2;
  buffer->bytes = must_realloc(buffer->bytes, buffer->capacity);
}

void buffer_consume(struct buffer *buffer, size_t bytes) {
  if (!bytes) return;
  buffer->length -= bytes;
  memmove(buffer->bytes, buffer->bytes + bytes, buffer->length);
}

void put_bytes(struct buffer *out, const void *bytes, size_t length) {
  if (!length) return;
  buffer_reserve(out, length);
  memcpy(out->bytes + out->length, bytes, length);
  out->length += length;
}

void put_u32(struct buffer *out, uint32_t value) { put_bytes(out, &value, sizeof value); }
void put_u64(struct buffer *out, uint64_t value) { put_bytes(out, &value, sizeof value); }

// The closing NUL travels too, so that the receiver can use the text where it lies.
void put_string(struct buffer *out, const char *text) {
  size_t length = strlen(text);
  put_u32(out, length);
  put_bytes(out, text, length + 1);
}

size_t frame_begin(struct buffer *out, enum frame_type type, uint32_t ref) {
  size_t start = out->length;
  uint8_t type_byte = type;
  put_u32(out, 0);
  put_bytes(out, &type_byte, 1);
  put_u32(out, ref);
  return start;
}

void frame_end(struct buffer *out, size_t start) {
  uint32_t payload_bytes = out->length - start - HEADER_BYTES;
  memcpy(out->bytes + start, &payload_bytes, sizeof payload_bytes);
}

void put_ok(struct buffer *out, uint32_t ref) { frame_end(out, frame_begin(out, OP_OK, ref)); }

void put_fail(struct buffer *out, uint32_t ref, enum failed_step step, int error) {
  size_t start = frame_begin(out, OP_FAIL, ref);
  put_u32(out, step);
  put_u32(out, error);
  frame_end(out, start);
}

long frame_parse(uint8_t *bytes, size_t length, struct frame *frame) {
  if (length < HEADER_BYTES) return 0;
  uint32_t payload_bytes;
  memcpy(&payload_bytes, bytes, sizeof payload_bytes);
  if (payload_bytes > MAX_PAYLOAD_BYTES) return -1;
  if (length - HEADER_BYTES < payload_bytes) return 0;
  *frame = (struct frame){.type = bytes[4], .at = bytes + HEADER_BYTES, .left = payload_bytes};
  memcpy(&frame->ref, bytes + 5, sizeof frame->ref);
  return HEADER_BYTES + payload_bytes;
}

static uint8_t *take(struct frame *frame, size_t bytes) {
  if (frame->left < bytes) frame->bad = true;
  if (frame->bad) return NULL;
  frame->at += bytes;
  frame->left -= bytes;
  return frame->at - bytes;
}

uint32_t take_u32(struct frame *frame) {
  uint32_t value = 0;
  uint8_t *bytes = take(frame, sizeof value);
  if (bytes) memcpy(&value, bytes, sizeof value);
  return value;
}

uint64_t take_u64(struct frame *frame) {
  uint64_t low = take_u32(frame);
  return low | (uint64_t)take_u32(frame) << 32;
}

char *take_string(struct frame *frame) {
  size_t length = take_u32(frame);
  char *text = (char *)take(frame, length + 1);
  if (text && !text[length]) return text;
  frame->bad = true;
  return "";
}

char **take_strings(struct frame *frame, size_t spare) {
  size_t count = take_u32(frame);
  if (count > frame->left) {
    frame->bad = true;
    count = 0;
  }
  size_t list_bytes = (count + spare + 1) * sizeof(char *);
  char **list = memset(must_realloc(NULL, list_bytes), 0, list_bytes);
  for (size_t i = 0; i < count; i++) list[i] = take_string(frame);
  return list;
}

bool write_all(int fd, const void *bytes, size_t length) {
  for (size_t done = 0; done < length;) {
    ssize_t written = write(fd, (const char *)bytes + done, length - done);
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += written;
  }
  return true;
}

bool send_buffer(int fd, struct buffer *out) {
  bool sent = write_all(fd, out->bytes, out->length);
  out->length = 0;
  return sent;
}

static bool fill_to(int fd, struct buffer *in, size_t length) {
  buffer_reserve(in, length - in->length);
  while (in->length < length) {
    ssize_t count = read(fd, in->bytes + in->length, length - in->length);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) in->length += count;
  }
  return true;
}

bool receive_frame(int fd, struct buffer *in, struct frame *frame) {
  in->length = 0;
  if (!fill_to(fd, in, HEADER_BYTES)) return false;
  uint32_t payload_bytes;
  memcpy(&payload_bytes, in->bytes, sizeof payload_bytes);
  return payload_bytes <= MAX_PAYLOAD_BYTES && fill_to(fd, in, HEADER_BYTES + payload_bytes) &&
         frame_parse(in->bytes, in->length, frame) > 0;
}
