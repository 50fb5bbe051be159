// Holds a pod's namespaces open.
#include <signal.h>
#include <unistd.h>

int main(void) {
  signal(SIGTERM, _exit);
  signal(SIGCHLD, SIG_IGN);
  for (;;) pause();
}
