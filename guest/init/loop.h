// The event loop. Each turn, every part says afresh what it waits for, so nothing is ever unregistered.
#pragma once
#include <poll.h>
#include <stdint.h>
#include <sys/types.h>

typedef void (*ready_handler)(void *subject);

// The time at which this turn began.
int64_t monotonic_ms(void);
void loop_watch(int fd, short events, ready_handler handler, void *subject);
void loop_wake_at(int64_t deadline_ms);
// Waits, then calls the handlers of what is ready. A handler must cope with its descriptor having been closed.
void loop_turn(void);

// Forks a child that holds no descriptor above 2 but `kept_fd` (or none for -1), which becomes 3.
pid_t fork_helper(int kept_fd);
