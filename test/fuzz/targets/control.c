// The init's requests, with its real tables of commands, rings, readers and tunnels. All that would start, signal or
// dial anything is replaced below, so its only effects are pipes and terminals of its own.
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control.h"
#include "files.h"
#include "link.h"
#include "loop.h"
#include "output.h"
#include "ports.h"
#include "tree.h"

#define PRETENDED_PID 0x7fffffff
#define MAX_FRAMES 40

pid_t __wrap_vfork(void) { return PRETENDED_PID; }
pid_t __wrap_fork(void) { return PRETENDED_PID; }
int __wrap_kill(pid_t pid, int signal) { return 0; }
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t size) { return errno = ECONNREFUSED, -1; }
void tree_join(uint64_t command_id) {}
void tree_signal(uint64_t command_id, int signal) {}
uint32_t tree_census(void) { return 0; }
struct largest tree_kill_largest(void) { return (struct largest){.resident_bytes = 1, .command_id = 1}; }
_Noreturn void files_serve(int connection, const struct account *account) { abort(); }
int link_dial(uint32_t channel) { abort(); }
// The host hangs up at once.
int link_begin_dial(uint32_t channel, struct buffer *out) { return open("/dev/null", O_RDWR); }
bool link_is_up(void) { return true; }

// Every command has something to say.
int __wrap_pipe2(int ends[2], int flags) {
  static const char said[10000];
  return pipe(ends) || !write_all(ends[1], said, sizeof said) ? -1 : 0;
}

struct buffer link_out;

// Whatever was asked, the answers are whole frames.
void link_flush(void) {
  struct frame frame;
  for (long bytes; link_out.length; buffer_consume(&link_out, bytes))
    assert((bytes = frame_parse(link_out.bytes, link_out.length, &frame)) > 0);
}

static void turn(void) {
  process_prepare();
  output_prepare();
  ports_prepare();
  loop_wake_at(0);
  loop_turn();
}

static void end_commands(void) {
  control_lost();
  for (struct process *process = processes; process; process = process->next) {
    if (process->stdin_fd >= 0) close(process->stdin_fd);
    for (int i = 0; i < STREAMS; i++)
      if (process->streams[i].fd >= 0) close(process->streams[i].fd);
    process->streams[STDOUT].fd = process->streams[STDERR].fd = -1;
    free(process->note);
    free(process->input.bytes);
    process->exited = process->released = true;
  }
  turn();
  turn();
  assert(!processes);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  signal(SIGPIPE, SIG_IGN);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct frame frame;
  long bytes;
  for (int i = 0; i < MAX_FRAMES && (bytes = frame_parse((uint8_t *)data, size, &frame)) > 0; i++) {
    control_handle(&frame);
    turn();
    data += bytes, size -= bytes;
  }
  end_commands();
  return 0;
}
