// Which command a process descends from.
//
// Parents, groups and sessions all change when a program daemonises, and variables can be cleared. So a command's id
// rides in the soft RLIMIT_RSS, which every descendant inherits and which no current kernel enforces.
#pragma once
#include <stdint.h>
#include <sys/types.h>

struct largest {
  pid_t pid;
  uint64_t resident_bytes, command_id;
  char name[32];
};

void tree_join(uint64_t command_id);
// 0 if the process belongs to no command. Pid 0 is the caller.
uint64_t tree_of(pid_t pid);
void tree_signal(uint64_t command_id, int signal);
// How many processes there are besides the init.
uint32_t tree_census(void);
// Kills the process that holds the most memory. Its pid is 0 if there was none.
struct largest tree_kill_largest(void);
