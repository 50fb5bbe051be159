// The keeper: one small host process per sandbox, which outlives the server. It owns the sandbox's namespaces, so
// that every mount, loop device and link goes when it does, and it freezes the sandbox when its lease ends.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/types.h>

// Prints what failed, with errno, and exits. The server shows this to the operator.
_Noreturn void fail(const char *what, const char *subject);
int write_file(const char *path, const char *text);
// Writes `text` to a Unix socket, with at most MAX_FILES descriptors attached.
#define MAX_FILES 4
ssize_t send_with_files(int socket, char *text, const int *files, int count);

#define NODE_CHANNEL 3
// The server writes a byte to this descriptor once the guest may be started.
#define GO_AHEAD_FD 4

// The next step's words, or NULL at the end. They are never freed.
char **read_words(FILE *stream);
// Runs the steps in the file `plan`, as the first process of the sandbox's namespaces, then waits for the sandbox.
_Noreturn void run_plan(int gate_namespace);

// Has a folder kept within a size. Its file `usage` says what it holds. The first also answers for deleted, open files.
void add_quota(const char *path, const char *limit_bytes);
bool has_quotas(void);
// One `fallocate` could take all the host's disk between two measurements. After this, a large one is "not supported".
void forbid_reserving(void);
// Exits only when the sandbox must end. SIGALRM must be blocked.
_Noreturn void keep_quotas(pid_t sandbox);

// Makes programs start sooner in a gVisor that is started after this.
void untrap_cpuid(void);

// Lets gVisor's most restless thread wake less often. A failure only costs CPU.
void calm_monitor(pid_t sandbox);

// Sets the scheduling policy of gVisor's helper processes, as they appear. The signal says when to tend them again.
#define STUBS_SIGNAL SIGUSR1
void begin_tending_stubs(pid_t sandbox);
void tend_stubs(pid_t sandbox);

// `ids` are the first subordinate user id, the first group id, and how many there are of each.
_Noreturn void run_as_namespace_root(const char *sandboxes_path, char **ids, char **argv);

// Opens each KIND:ADDRESS:PORT in the current network namespace and passes it to the server, over Node's IPC channel.
void hand_over_listeners(char **specifications);

// Runs the programs that are asked for on standard input, side by side, until that ends.
void serve_tools(unsigned timeout_s);

// Sends gVisor a request, with newly made files attached. Exits unless it succeeds.
void ask(const char *socket_path, char *request, char **new_files);
// The same, unless the mark's length is already `wanted`. Then it is.
void ask_once(const char *mark_path, off_t wanted, const char *socket_path, char *request);

// Lays the overlay at `root` again, with its layers and the `writable` mounts shifted into a new user namespace, and
// runs the program there. The options start with the layers.
_Noreturn void contain(const char *overlay_options, const char *writable, char **argv);

struct freezer {
  const char *path, *frozen, *thawed;
};

int control_listen(void);
// The keeper that serves the current folder.
pid_t control_find_keeper(void);
// Serves the server's commands and the lease, until the sandbox has ended.
void control_serve(int listener, pid_t first_process, struct freezer freezer);
