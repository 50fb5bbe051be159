// While a guest computes, Go's monitor thread in gVisor sleeps 20 microseconds at a time. In a virtual machine so many
// wake-ups cost a tenth of a core, which the sandbox would be billed for. Slack in its timers makes them a quarter as many.
#include <dirent.h>
#include <stdlib.h>

#include "keeper.h"

#define SLACK_NS "1000000"

void calm_monitor(pid_t sandbox) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/task", sandbox);
  DIR *listing = opendir(path);
  if (!listing) return;
  // Threads are listed by age, and the monitor is the first that Go starts.
  pid_t monitor = 0;
  for (struct dirent *entry; (!monitor || monitor == sandbox) && (entry = readdir(listing));) monitor = atoi(entry->d_name);
  closedir(listing);
  snprintf(path, sizeof path, "/proc/%d/timerslack_ns", monitor);
  if (monitor != sandbox) write_file(path, SLACK_NS);
}
