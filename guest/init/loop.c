#include "loop.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "wire.h"

struct watcher {
  ready_handler handler;
  void *subject;
};

static struct pollfd *fds;
static struct watcher *watchers;
static size_t count, capacity;
static int64_t wake_ms = INT64_MAX, woke_ms;

int64_t monotonic_ms(void) { return woke_ms; }

static void read_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  woke_ms = now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

void loop_watch(int fd, short events, ready_handler handler, void *subject) {
  if (count == capacity) {
    capacity = capacity * 2 + 16;
    fds = must_realloc(fds, capacity * sizeof *fds);
    watchers = must_realloc(watchers, capacity * sizeof *watchers);
  }
  fds[count] = (struct pollfd){.fd = fd, .events = events};
  watchers[count++] = (struct watcher){handler, subject};
}

void loop_wake_at(int64_t deadline_ms) {
  if (deadline_ms < wake_ms) wake_ms = deadline_ms;
}

void loop_turn(void) {
  int64_t wait_ms = -1;
  if (wake_ms != INT64_MAX) {
    wait_ms = wake_ms - monotonic_ms();
    wait_ms = wait_ms < 0 ? 0 : wait_ms > INT32_MAX ? INT32_MAX : wait_ms;
  }
  int ready = poll(fds, count, wait_ms);
  read_clock();
  for (size_t i = 0; ready > 0 && i < count; i++)
    if (fds[i].revents) watchers[i].handler(watchers[i].subject);
  count = 0;
  wake_ms = INT64_MAX;
}

pid_t fork_helper(int kept_fd) {
  pid_t pid = fork();
  if (pid != 0) return pid;
  if (kept_fd >= 0) dup2(kept_fd, 3);
  syscall(SYS_close_range, kept_fd >= 0 ? 4 : 3, ~0U, 0);
  return 0;
}
