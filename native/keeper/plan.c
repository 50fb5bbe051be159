// The server decides how a sandbox is put together and writes it down; this only carries the steps out.
// A step is a run of NUL-terminated words: how many follow, then the step's name and its arguments.
#include <errno.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "keeper.h"

#define MAX_WORDS 128
#define MAX_GROUPS 8
#define MAX_STARTED 8
#define MAX_BESIDE 32
// Where programs in the plan find the gate's network namespace.
#define GATE_FD 9

static char *groups[MAX_GROUPS];
static int group_count, started_count, guest_namespace;
static struct program {
  pid_t pid;
  char **argv;
} started[MAX_STARTED], runtime;
static int held_file;
static bool tunes_gvisor;
static FILE *plan;

static void mount_path(const char *source, const char *target, const char *type, unsigned long flags, const char *data) {
  if (mount(source, target, type, flags, data)) fail("mount", target);
}

static void mount_disk(const char *path, const char *target, const char *data, bool read_only) {
  struct loop_config config = {.block_size = 4096, .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
  int file = config.fd = open(path, (read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC);
  // The loop device keeps this lock until it is cleared, so a disk that is written is never mounted twice.
  if (file < 0 || flock(file, read_only ? LOCK_SH : LOCK_EX)) fail("open", path);
  int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC), device;
  if (control < 0) fail("open", "/dev/loop-control");
  char device_path[32];
  for (;;) {
    snprintf(device_path, sizeof device_path, "/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE));
    if ((device = open(device_path, O_RDWR | O_CLOEXEC)) < 0 && errno != ENXIO) fail("open", device_path);
    if (device < 0) continue;
    if (!ioctl(device, LOOP_CONFIGURE, &config)) break;
    // Another sandbox took this device first, or the host's file system cannot do direct input and output.
    if (errno == EINVAL && config.info.lo_flags & LO_FLAGS_DIRECT_IO) config.info.lo_flags = LO_FLAGS_AUTOCLEAR;
    else if (errno != EBUSY) fail("configure", device_path);
    close(device);
  }
  mount_path(device_path, target, "ext4", MS_NOSUID | MS_NODEV | MS_NOATIME | (read_only ? MS_RDONLY : 0), data);
  close(device);
  close(control);
  close(file);
}

// As with a disk, the lock lasts as long as the sandbox.
static void mount_folder(const char *path, const char *target, bool read_only) {
  struct statvfs host;
  int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (folder < 0 || flock(folder, read_only ? LOCK_SH : LOCK_EX) || fstatvfs(folder, &host)) fail("open", path);
  mount_path(path, target, NULL, MS_BIND, NULL);
  // A user namespace may add to the host's restrictions, but must repeat them.
  unsigned long flags = MS_NOSUID | MS_NODEV | (host.f_flag & ST_NOEXEC ? MS_NOEXEC : 0) | (read_only ? MS_RDONLY : 0);
  mount_path(NULL, target, NULL, MS_REMOUNT | MS_BIND | flags, NULL);
}

static void enter_network(int namespace) {
  if (setns(namespace, CLONE_NEWNET)) fail("enter", "a network namespace");
}

static void confine(void) {
  for (int i = 0; i < group_count; i++)
    if (write_file(groups[i], "0")) fail("join", groups[i]);
  // When the host runs out of memory, a sandbox goes before anything else does.
  write_file("/proc/self/oom_score_adj", "1000");
  // The guest inherits these, and could fill the host's disk through a log file.
  int null = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (int fd = 0; fd < 3; fd++) dup2(null, fd);
  close(GATE_FD);
}

static struct program start_program(char **argv, bool confined) {
  pid_t pid = fork();
  if (pid == 0) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (confined) confine();
    execvp(argv[0], argv);
    fail("run", argv[0]);
  }
  if (pid < 0) fail("run", argv[0]);
  return (struct program){pid, argv};
}

static void finish_program(struct program program) {
  int status;
  if (waitpid(program.pid, &status, 0) < 0) fail("run", program.argv[0]);
  errno = 0;
  if (status) fail("get past", program.argv[0]);
}

static void finish_started(void) {
  while (started_count > 0) finish_program(started[--started_count]);
}

static void run_step(char **words);

// The next `count` steps run in a process of their own.
static void start_steps(int count, char **name) {
  char **steps[MAX_BESIDE];
  for (int i = 0; i < count; i++)
    if (i == MAX_BESIDE || !(steps[i] = read_words(plan))) fail("read", "the plan");
  pid_t pid = fork();
  if (pid < 0) fail("start", *name);
  if (pid == 0) {
    started_count = 0;
    for (int i = 0; i < count; i++) run_step(steps[i]);
    finish_started();
    _exit(0);
  }
  started[started_count++] = (struct program){pid, name};
}

// The runtime is slow to load, so it loads beside the other steps, until a lease stops it from opening its
// configuration. That file is still empty, so a runtime that got past the lease could start nothing.
static void hold_runtime(const char *configuration_path, char **argv) {
  if ((held_file = open(configuration_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
    fail("create", configuration_path);
  // A machine may have leases turned off.
  runtime = fcntl(held_file, F_SETLEASE, F_WRLCK) ? (struct program){0, argv} : start_program(argv, true);
}

// No guest runs before all that was started has succeeded, and the server has agreed.
static void release_runtime(const char *configuration) {
  char byte;
  finish_started();
  if (read(GO_AHEAD_FD, &byte, 1) != 1) fail("hear from", "the server");
  if (dprintf(held_file, "%s", configuration) < 0) fail("write", "the runtime's configuration");
  fcntl(held_file, F_SETLEASE, F_UNLCK);
  close(held_file);
  finish_program(runtime.pid ? runtime : start_program(runtime.argv, true));
}

static _Noreturn void wait_for(const char *pid_path) {
  pid_t sandbox;
  FILE *file = fopen(pid_path, "re");
  if (!file || fscanf(file, "%d", &sandbox) != 1) fail("read", pid_path);
  // No sandbox may run on without what keeps its folders within their sizes.
  pid_t quota_keeper = has_quotas() ? fork() : sandbox;
  if (quota_keeper < 0) fail("watch", "the sandbox");
  if (quota_keeper == 0) keep_quotas(sandbox);
  if (tunes_gvisor) calm_monitor(sandbox);
  if (tunes_gvisor) begin_tending_stubs(sandbox);
  sigset_t news;
  sigemptyset(&news);
  sigaddset(&news, SIGCHLD);
  if (tunes_gvisor) sigaddset(&news, STUBS_SIGNAL);
  for (;;) {
    pid_t pid = waitpid(-1, NULL, WNOHANG);
    if (pid < 0 || pid == sandbox || pid == quota_keeper) _exit(0);
    if (pid == 0 && sigwaitinfo(&news, NULL) == STUBS_SIGNAL) tend_stubs(sandbox);
  }
}

static void run_step(char **words) {
  int count = 0;
  while (words[count]) count++;
#define IS(name, least_arguments) (!strcmp(words[0], name) && count > least_arguments)
  if (IS("run", 1)) finish_program(start_program(words + 1, false));
  else if (IS("start", 1) && started_count < MAX_STARTED) started[started_count++] = start_program(words + 1, false);
  else if (IS("beside", 2) && started_count < MAX_STARTED) start_steps(atoi(words[1]), words + 2);
  else if (IS("hold-runtime", 2)) hold_runtime(words[1], words + 2);
  else if (IS("release-runtime", 1)) release_runtime(words[1]);
  else if (IS("enter-gate", 0)) enter_network(GATE_FD);
  else if (IS("leave-gate", 0)) enter_network(guest_namespace);
  else if (IS("cgroup", 1) && group_count < MAX_GROUPS) groups[group_count++] = words[1];
  else if (IS("mount", 3)) mount_path(words[1], words[2], words[1], MS_NOSUID | MS_NODEV, words[3]);
  else if (IS("bind", 2)) mount_path(words[1], words[2], NULL, MS_BIND, NULL);
  else if (IS("disk", 3)) mount_disk(words[1], words[2], words[3], false);
  else if (IS("read-only-disk", 3)) mount_disk(words[1], words[2], words[3], true);
  else if (IS("folder", 2)) mount_folder(words[1], words[2], false);
  else if (IS("read-only-folder", 2)) mount_folder(words[1], words[2], true);
  else if (IS("forbid-reserving", 0)) forbid_reserving();
  else if (IS("untrap-cpuid", 0)) untrap_cpuid();
  else if (IS("tune-gvisor", 0)) tunes_gvisor = true;
  else if (IS("quota", 2)) add_quota(words[1], words[2]);
  else if (IS("mkdir", 1)) {
    for (int i = 1; i < count; i++)
      if (mkdir(words[i], 0755) && errno != EEXIST) fail("create", words[i]);
  } else if (IS("write", 2)) {
    if (write_file(words[1], words[2]) && errno != ENOENT) fail("write", words[1]);
  } else if (IS("chdir", 1)) {
    if (chdir(words[1])) fail("enter", words[1]);
  } else if (IS("wait", 1)) wait_for(words[1]);
  else fail("understand the step", words[0]);
}

static char *read_word(FILE *stream) {
  char *word = NULL;
  size_t size;
  return getdelim(&word, &size, '\0', stream) < 0 ? NULL : word;
}

char **read_words(FILE *stream) {
  char *first = read_word(stream);
  if (!first) return NULL;
  int count = atoi(first);
  char **words = count < 1 || count > MAX_WORDS ? NULL : calloc(count + 1, sizeof *words);
  if (!words) fail("read", "a step");
  for (int i = 0; i < count; i++)
    if (!(words[i] = read_word(stream))) fail("read", "a step");
  return words;
}

void run_plan(int gate_namespace) {
  if (gate_namespace < 0 || dup2(gate_namespace, GATE_FD) < 0) fail("open", "the gate's namespace");
  fcntl(GATE_FD, F_SETFD, 0);
  if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC)) fail("create", "namespaces");
  mount_path(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL);
  guest_namespace = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
  umask(022);

  if (!(plan = fopen("plan", "re"))) fail("open", "the plan");
  for (char **words; (words = read_words(plan));) run_step(words);
  fail("finish", "the plan");
}
