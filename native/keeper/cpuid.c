// Where the processor can trap CPUID, gVisor has it trapped, and answers with the host's own features. The C library
// asks dozens of times as each program starts, and each trap costs as much as a system call. So gVisor is told what it
// is told on the many processors that cannot trap it.
#include "keeper.h"

#ifdef __x86_64__
#include <asm/prctl.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

void untrap_cpuid(void) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_arch_prctl, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
      BPF_JUMP(BPF_JMP | BPF_JEQ, ARCH_SET_CPUID, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENODEV),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  // A kernel that refuses the filter only makes the sandbox slower.
  syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){sizeof steps / sizeof *steps, steps});
}
#else
void untrap_cpuid(void) {}
#endif
