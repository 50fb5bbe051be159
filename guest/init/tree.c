#include "tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define MARK (1ULL << 62)
#define PID_LIMIT (1 << 22)
#define MAX_KILL_PASSES 100

void tree_join(uint64_t command_id) {
  struct rlimit limit = {.rlim_cur = MARK | command_id, .rlim_max = RLIM_INFINITY};
  setrlimit(RLIMIT_RSS, &limit);
}

uint64_t tree_of(pid_t pid) {
  struct rlimit limit;
  if (prlimit(pid, RLIMIT_RSS, NULL, &limit) || limit.rlim_cur >> 62 != 1) return 0;
  return limit.rlim_cur & ~MARK;
}

// Yields every pid but the init's, then closes the listing and yields 0.
static pid_t next_pid(DIR *listing) {
  if (!listing) return 0;
  for (struct dirent *entry; (entry = readdir(listing));) {
    pid_t pid = atoi(entry->d_name);
    if (pid > 1 && pid < PID_LIMIT) return pid;
  }
  closedir(listing);
  return 0;
}

void tree_signal(uint64_t command_id, int signal) {
  uint8_t *signalled = calloc(PID_LIMIT / 8, 1);
  if (!signalled) return;
  // A process may fork between the listing and its death, so a kill repeats until a pass finds nobody new.
  bool found = true;
  for (int pass = 0; found && pass < (signal == SIGKILL ? MAX_KILL_PASSES : 1); pass++) {
    found = false;
    DIR *listing = opendir("/proc");
    for (pid_t pid; (pid = next_pid(listing));) {
      if (signalled[pid / 8] & 1 << pid % 8 || tree_of(pid) != command_id) continue;
      signalled[pid / 8] |= 1 << pid % 8;
      kill(pid, signal);
      found = true;
    }
  }
  free(signalled);
}

uint32_t tree_census(void) {
  uint32_t count = 0;
  DIR *listing = opendir("/proc");
  while (next_pid(listing)) count++;
  return count;
}

static void read_proc(pid_t pid, const char *name, char *text, size_t size) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t count = fd < 0 ? 0 : read(fd, text, size - 1);
  text[count < 0 ? 0 : count] = '\0';
  if (fd >= 0) close(fd);
}

struct largest tree_kill_largest(void) {
  struct largest largest = {0};
  DIR *listing = opendir("/proc");
  for (pid_t pid; (pid = next_pid(listing));) {
    char statm[128];
    unsigned long long pages = 0;
    read_proc(pid, "statm", statm, sizeof statm);
    sscanf(statm, "%*u %llu", &pages);
    uint64_t resident_bytes = pages * getpagesize();
    if (resident_bytes > largest.resident_bytes) largest = (struct largest){.pid = pid, .resident_bytes = resident_bytes};
  }
  if (!largest.pid) return largest;
  largest.command_id = tree_of(largest.pid);
  read_proc(largest.pid, "comm", largest.name, sizeof largest.name);
  largest.name[strcspn(largest.name, "\n")] = '\0';
  kill(largest.pid, SIGKILL);
  return largest;
}
