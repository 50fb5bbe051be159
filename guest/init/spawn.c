// Starts a command: its pipes or terminal, its user, its folder.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "account.h"
#include "link.h"
#include "loop.h"
#include "process.h"
#include "tree.h"

enum { WITH_STDIN = 1, WITH_TERMINAL = 2, SPARING_CHILDREN = 4 };

struct launch {
  uint64_t id;
  uint32_t flags, timeout_ms, ring_bytes;
  struct winsize size;
  struct account account;
  char *cwd, *note, **argv, **env;
  // Standard input, output and error: the command's ends and the init's. -1 where there is none.
  int theirs[3], ours[3];
  // Written by the child, which shares our memory until it execs.
  volatile int failed_step, error;
};

static bool open_terminal(struct launch *launch) {
  int master = launch->ours[1] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
  char name[64];
  if (master < 0 || unlockpt(master) || ptsname_r(master, name, sizeof name)) return false;
  int slave = launch->theirs[0] = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (slave < 0) return false;
  ioctl(master, TIOCSWINSZ, &launch->size);
  struct termios modes;
  if (!tcgetattr(slave, &modes)) {
    modes.c_iflag |= IUTF8;
    tcsetattr(slave, TCSANOW, &modes);
  }
  launch->ours[0] = fcntl(master, F_DUPFD_CLOEXEC, 3);
  for (int i = 1; i < 3; i++) launch->theirs[i] = fcntl(slave, F_DUPFD_CLOEXEC, 3);
  return launch->ours[0] >= 0 && launch->theirs[1] >= 0 && launch->theirs[2] >= 0;
}

static bool open_pipes(struct launch *launch) {
  // Without stdin the command inherits ours, which is /dev/null.
  for (int i = launch->flags & WITH_STDIN ? 0 : 1; i < 3; i++) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return false;
    launch->theirs[i] = ends[i != 0];
    launch->ours[i] = ends[i == 0];
  }
  return true;
}

static _Noreturn void give_up(struct launch *launch, enum failed_step step) {
  launch->failed_step = step;
  launch->error = errno;
  _exit(126);
}

static _Noreturn void become_command(struct launch *launch) {
  setsid();
  tree_join(launch->id);
  for (int i = 0; i < 3; i++) {
    if (launch->theirs[i] < 0) continue;
    // Opening /dev/stderr checks the owner of what lies behind it.
    if (dup2(launch->theirs[i], i) < 0 || fchown(i, launch->account.uid, launch->account.gid))
      give_up(launch, STEP_OTHER);
  }
  if (launch->flags & WITH_TERMINAL) ioctl(STDIN_FILENO, TIOCSCTTY, 0);
  if (!account_become(&launch->account)) give_up(launch, STEP_OTHER);
  account_enter_home(&launch->account);
  if (*launch->cwd && chdir(launch->cwd)) give_up(launch, STEP_CWD);
  exec_or_exit(launch->argv, launch->env);
}

// vfork, because under gVisor copying an address space costs more than all the rest of a spawn.
static __attribute__((noinline)) pid_t start_child(struct launch *launch) {
  pid_t pid = vfork();
  if (pid == 0) become_command(launch);
  return pid;
}

static void close_all(int fds[3]) {
  for (int i = 0; i < 3; i++)
    if (fds[i] >= 0) close(fds[i]);
}

static struct process *start(struct launch *launch, const char *label) {
  bool terminal = launch->flags & WITH_TERMINAL;
  pid_t pid = (terminal ? open_terminal(launch) : open_pipes(launch)) ? start_child(launch) : -1;
  if (pid < 0) launch->error = errno;
  close_all(launch->theirs);
  if (launch->error) {
    close_all(launch->ours);
    return NULL;
  }
  for (int i = 0; i < 3; i++)
    if (launch->ours[i] >= 0) fcntl(launch->ours[i], F_SETFL, O_NONBLOCK);

  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  struct process *process = must_realloc(NULL, sizeof *process);
  *process = (struct process){
      .next = processes,
      .id = launch->id,
      .pid = pid,
      .note = strdup(launch->note),
      .terminal = terminal,
      .spares_children = launch->flags & SPARING_CHILDREN,
      .started_unix_ms = now.tv_sec * 1000ULL + now.tv_nsec / 1000000,
      .timeout_at_ms = launch->timeout_ms ? monotonic_ms() + launch->timeout_ms : 0,
      .ring_bytes = launch->ring_bytes,
      .unattended_since_ms = monotonic_ms(),
      .stdin_fd = launch->ours[0],
  };
  for (int i = 0; i < STREAMS; i++)
    process->streams[i] = (struct stream){.fd = launch->ours[i + 1], .end = UINT64_MAX, .process = process};
  snprintf(process->label, sizeof process->label, "%s", label);
  return processes = process;
}

void process_spawn(struct frame *request) {
  struct launch launch = {.theirs = {-1, -1, -1}, .ours = {-1, -1, -1}};
  launch.id = take_u64(request);
  launch.flags = take_u32(request);
  launch.size.ws_col = take_u32(request);
  launch.size.ws_row = take_u32(request);
  launch.timeout_ms = take_u32(request);
  launch.ring_bytes = take_u32(request);
  char *user = take_string(request);
  launch.cwd = take_string(request);
  char *label = take_string(request);
  launch.argv = take_strings(request, 0);
  launch.env = take_strings(request, ACCOUNT_VARIABLES);
  launch.note = take_string(request);

  // The host asks again when the link broke before our answer; the command must still run once.
  struct process *process = process_find(launch.id);
  if (request->bad || !launch.argv[0] || !launch.ring_bytes) {
    launch.error = EINVAL;
  } else if (!process && !account_find(user, &launch.account)) {
    launch.failed_step = STEP_USER;
    launch.error = ENOENT;
  } else if (!process) {
    account_add_variables(&launch.account, launch.env);
    process = start(&launch, label);
  }
  free(launch.argv);
  free(launch.env);

  if (launch.error) return put_fail(&link_out, request->ref, launch.failed_step, launch.error);
  size_t reply = frame_begin(&link_out, OP_OK, request->ref);
  put_u32(&link_out, process->pid);
  frame_end(&link_out, reply);
}
