// gVisor runs each guest address space in a stub: a child that maps memory for it, whose own children run the guest.
// It wakes the mapper and only then waits for it, and the mapper spins until that wait has begun. So a mapper that takes
// its waker's core spins for a whole time slice, several times in each program's start. A batch task takes nobody's core.
// The runners must stay ordinary, or each system call would queue behind a busy neighbour, but they are born as their mapper is.
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "keeper.h"

#define NS_PER_S 1000000000LL
// Of gVisor's own CPU time, so that a frozen sandbox costs nothing.
#define LOOK_AFTER_NS 8000000
// A guest with thousands of processes is looked at less often.
#define REST_PER_WORK 100

static timer_t timer;
static long seen_pid;

static long last_number_in(const char *path, char after, int skipped_bytes) {
  char text[512] = "";
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  char *at = fd >= 0 && read(fd, text, sizeof text - 1) > 0 ? strrchr(text, after) : NULL;
  if (fd >= 0) close(fd);
  return at ? atol(at + skipped_bytes) : 0;
}

static pid_t parent_of(pid_t pid) {
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  return last_number_in(path, ')', strlen(") S "));
}

static void set_policies(pid_t sandbox) {
  DIR *listing = opendir("/proc");
  if (!listing) return;
  for (struct dirent *entry; (entry = readdir(listing));) {
    pid_t runner = atoi(entry->d_name), mapper = runner ? parent_of(runner) : 0;
    if (mapper <= 1 || mapper == sandbox || parent_of(mapper) != sandbox) continue;
    sched_setscheduler(mapper, SCHED_BATCH, &(struct sched_param){0});
    sched_setscheduler(runner, SCHED_OTHER, &(struct sched_param){0});
  }
  closedir(listing);
}

static long long own_cpu_ns(void) {
  struct timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec * NS_PER_S + used.tv_nsec;
}

void tend_stubs(pid_t sandbox) {
  long long began_ns = own_cpu_ns();
  long newest_pid = last_number_in("/proc/loadavg", ' ', 1);
  if (newest_pid != seen_pid) set_policies(sandbox);
  seen_pid = newest_pid;
  long long rest_ns = MAX(LOOK_AFTER_NS, (own_cpu_ns() - began_ns) * REST_PER_WORK);
  timer_settime(timer, 0, &(struct itimerspec){.it_value = {rest_ns / NS_PER_S, rest_ns % NS_PER_S}}, NULL);
}

void begin_tending_stubs(pid_t sandbox) {
  clockid_t clock;
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = STUBS_SIGNAL};
  // An operator who has chosen a policy for the server keeps it, and a failure only makes the sandbox slower.
  if (sched_getscheduler(0) != SCHED_OTHER) return;
  if (!clock_getcpuclockid(sandbox, &clock) && !timer_create(clock, &event, &timer)) tend_stubs(sandbox);
}
