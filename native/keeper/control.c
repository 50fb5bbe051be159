// The server sends lines: `lease UNIX_MS` and `kill`. The keeper writes a byte each time that it freezes the sandbox,
// and closes the connection once the sandbox is gone.
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "keeper.h"

#define SERVER_WAIT_MS 30000

enum { SERVER, LISTENER, LEASE, SIGNALS, WATCHED };

static const struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "keeper.sock"};
static struct pollfd fds[WATCHED];
// Until its first lease a sandbox is nobody's, and it goes when the server does.
static bool leased;
static char lines[256];
static size_t line_bytes;

int control_listen(void) {
  unlink(address.sun_path);
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (bind(fd, (struct sockaddr *)&address, sizeof address) || listen(fd, 4)) fail("listen on", address.sun_path);
  return fd;
}

pid_t control_find_keeper(void) {
  struct ucred peer;
  socklen_t size = sizeof peer;
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(fd, (struct sockaddr *)&address, sizeof address) || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
    fail("reach", "the keeper");
  close(fd);
  return peer.pid;
}

// Each of the handlers returns whether the sandbox lives on.
static bool obey(const char *line) {
  long long until_ms;
  if (sscanf(line, "lease %lld", &until_ms) != 1) return strcmp(line, "kill") != 0;
  // The extra nanosecond keeps a lease of 0 from disarming the timer.
  struct itimerspec lease = {.it_value = {until_ms / 1000, until_ms % 1000 * 1000000 + 1}};
  leased = true;
  return timerfd_settime(fds[LEASE].fd, TFD_TIMER_ABSTIME, &lease, NULL) == 0;
}

static void replace_server(int fd) {
  if (fds[SERVER].fd >= 0) close(fds[SERVER].fd);
  fds[SERVER].fd = fd;
  line_bytes = 0;
}

static bool read_server(void) {
  ssize_t count = read(fds[SERVER].fd, lines + line_bytes, sizeof lines - line_bytes);
  if (count <= 0) {
    replace_server(-1);
    return leased;
  }
  line_bytes += count;
  for (char *end; (end = memchr(lines, '\n', line_bytes));) {
    *end = '\0';
    if (!obey(lines)) return false;
    line_bytes -= end + 1 - lines;
    memmove(lines, end + 1, line_bytes);
  }
  return true;
}

static bool end_lease(struct freezer freezer) {
  uint64_t expirations;
  // Nothing to read means that a renewal has just come in.
  if (read(fds[LEASE].fd, &expirations, sizeof expirations) < 0) return true;
  // A sandbox that cannot be frozen must not run unpaid.
  if (write_file(freezer.path, freezer.frozen)) return false;
  send(fds[SERVER].fd, "f", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  return true;
}

void control_serve(int listener, pid_t first_process, struct freezer freezer) {
  sigset_t endings;
  sigemptyset(&endings);
  sigaddset(&endings, SIGCHLD);
  sigaddset(&endings, SIGTERM);
  fds[SERVER].fd = -1;
  fds[LISTENER].fd = listener;
  fds[LEASE].fd = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK);
  fds[SIGNALS].fd = signalfd(-1, &endings, 0);
  for (int i = 0; i < WATCHED; i++) fds[i].events = POLLIN;

  while (poll(fds, WATCHED, leased || fds[SERVER].fd >= 0 ? -1 : SERVER_WAIT_MS) > 0 && !fds[SIGNALS].revents) {
    if (fds[SERVER].revents && !read_server()) break;
    if (fds[LISTENER].revents) replace_server(accept(listener, NULL, NULL));
    if (fds[LEASE].revents && !end_lease(freezer)) break;
  }
  kill(first_process, SIGKILL);
  // Under cgroup v1 a frozen process cannot die.
  write_file(freezer.path, freezer.thawed);
  waitpid(first_process, NULL, 0);
}
