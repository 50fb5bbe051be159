// The init's side of sudo.
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "account.h"
#include "loop.h"
#include "sudo.h"
#include "tree.h"

#define CALLER 3

static int listener = -1;

void sudo_listen(void) {
  struct sockaddr_un address = SUDO_ADDRESS;
  listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 128)) listener = -1;
}

void sudo_exec(struct frame *request) {
  char *user = take_string(request), *cwd = take_string(request);
  bool login = take_u32(request);
  uint64_t command_id = take_u64(request);
  char **argv = take_strings(request, 0), **env = take_strings(request, ACCOUNT_VARIABLES);
  struct account account;
  if (request->bad || !argv[0]) _exit(1);
  if (!account_find(user, &account)) {
    fprintf(stderr, "sudo: unknown user %s\n", user);
    _exit(1);
  }
  // So that the caller's timeout ends this too.
  tree_join(command_id);
  if (login || chdir(cwd)) account_enter_home(&account);
  if (!account_become(&account)) {
    perror("sudo: cannot change user");
    _exit(1);
  }
  account_add_variables(&account, env);
  exec_or_exit(argv, env);
}

static bool receive_descriptors(int fds[3]) {
  char byte;
  union descriptor_message control;
  struct iovec data = {&byte, 1};
  struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  if (recvmsg(CALLER, &message, MSG_CMSG_CLOEXEC) != 1 || !CMSG_FIRSTHDR(&message)) return false;
  if (control.header.cmsg_len != CMSG_LEN(3 * sizeof(int))) return false;
  memcpy(fds, CMSG_DATA(&control.header), 3 * sizeof(int));
  return true;
}

static _Noreturn void supervise(pid_t pid) {
  sigset_t child_exit;
  sigemptyset(&child_exit);
  sigaddset(&child_exit, SIGCHLD);
  struct pollfd fds[] = {{.fd = CALLER, .events = POLLIN}, {.fd = signalfd(-1, &child_exit, 0), .events = POLLIN}};
  int status;
  while (waitpid(pid, &status, WNOHANG) == 0 && poll(fds, 2, -1) > 0) {
    struct signalfd_siginfo info;
    if (fds[1].revents && read(fds[1].fd, &info, sizeof info) < 0) _exit(1);
    if (!fds[0].revents) continue;
    // The caller can die unheard only by SIGKILL, which was surely meant for the command.
    unsigned char signal = SIGKILL;
    if (read(CALLER, &signal, 1) != 1) fds[0].fd = -1;
    kill(-pid, signal);
  }
  _exit(!write_all(CALLER, &status, sizeof status));
}

static _Noreturn void serve_caller(void) {
  int fds[3];
  struct buffer in = {0};
  struct frame request;
  if (!receive_descriptors(fds) || !receive_frame(CALLER, &in, &request)) _exit(1);
  pid_t pid = vfork();
  if (pid == 0) {
    setsid();
    close(CALLER);
    for (int i = 0; i < 3; i++) dup2(fds[i], i);
    sudo_exec(&request);
  }
  if (pid < 0) _exit(1);
  for (int i = 0; i < 3; i++) close(fds[i]);
  supervise(pid);
}

static void on_caller(void *unused) {
  (void)unused;
  int caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
  if (caller < 0) return;
  if (fork_helper(caller) == 0) serve_caller();
  close(caller);
}

void sudo_prepare(void) { loop_watch(listener, POLLIN, on_caller, NULL); }
