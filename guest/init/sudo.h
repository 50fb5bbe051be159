// A stand-in for sudo. gVisor ignores set-uid bits, so the init, which is root, runs the command for the caller.
//
// The caller connects, passes its three standard descriptors, and sends one frame: user, folder, login flag,
// command id, arguments, variables. After that each byte from it is a signal, and the answer is the wait status.
#pragma once
#include <sys/socket.h>
#include <sys/un.h>

#include "wire.h"

#define SUDO_ADDRESS {.sun_family = AF_UNIX, .sun_path = "\0corral-sudo"}

union descriptor_message {
  struct cmsghdr header;
  char space[CMSG_SPACE(3 * sizeof(int))];
};

int sudo_main(int argc, char **argv);
// Becomes the command that `request` describes. The caller must be root.
_Noreturn void sudo_exec(struct frame *request);
void sudo_listen(void);
void sudo_prepare(void);
