// The `sudo` command: this program, run under that name.
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sudo.h"
#include "tree.h"

#define USAGE "usage: sudo [-EHinsS] [-u USER] [--preserve-env[=NAMES]] [NAME=VALUE...] COMMAND [ARGUMENT...]\n"
#define COUNT(list) (sizeof list / sizeof *list)

struct options {
  char *user, *kept_names;
  bool keep_all, login, shell;
};

static int broker;

static bool is_named(const char *variable, const char *comma_separated) {
  size_t length = strcspn(variable, "=");
  for (const char *name = comma_separated; name; name = strchr(name, ',') ? strchr(name, ',') + 1 : NULL)
    if (strcspn(name, ",") == length && !strncmp(name, variable, length)) return true;
  return false;
}

// As real sudo does, drops all but a few variables unless asked to keep them.
static bool is_kept(const char *variable, const struct options *options) {
  if (is_named(variable, options->kept_names)) return true;
  if (is_named(variable, "PATH,HOME,USER,LOGNAME,SHELL")) return false;
  return options->keep_all || !fnmatch("LC_*", variable, 0) ||
         is_named(variable, "TERM,COLORTERM,LANG,LANGUAGE,TZ,DISPLAY,DEBIAN_FRONTEND");
}

static void put_list(struct buffer *out, char **list) {
  size_t count = 0;
  while (list[count]) count++;
  put_u32(out, count);
  for (size_t i = 0; i < count; i++) put_string(out, list[i]);
}

// With -s or -i the arguments become one line for a shell, escaped as real sudo escapes them.
static void put_shell_command(struct buffer *out, char **command, bool login) {
  struct buffer line = {0};
  for (; *command; command++) {
    for (char *at = *command; *at; at++) {
      if (strchr(" \t\n\\\"'`|&;<>()*?[]{}~#!", *at)) put_bytes(&line, "\\", 1);
      put_bytes(&line, at, 1);
    }
    put_bytes(&line, command[1] ? " " : "", 1);
  }
  char *shell = access("/bin/bash", X_OK) ? "/bin/sh" : "/bin/bash";
  char *flags = line.length ? (login ? "-lc" : "-c") : (login ? "-l" : NULL);
  put_list(out, (char *[]){shell, flags, (char *)line.bytes, NULL});
}

static void set_number(const char *name, unsigned value) {
  char text[16];
  snprintf(text, sizeof text, "%u", value);
  setenv(name, text, 1);
}

static void put_request(struct buffer *out, const struct options *options, char **words) {
  char cwd[PATH_MAX], *caller = strdup(getenv("USER") ?: "user"), **inherited = environ;
  environ = NULL;
  setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 1);
  for (; *inherited; inherited++)
    if (is_kept(*inherited, options)) putenv(*inherited);
  setenv("SUDO_USER", caller, 1);
  set_number("SUDO_UID", getuid());
  set_number("SUDO_GID", getgid());
  for (; *words && **words != '/' && strchr(*words, '='); words++) putenv(*words);
  if (!*words && !options->shell) {
    fputs(USAGE, stderr);
    exit(1);
  }

  size_t start = frame_begin(out, OP_SPAWN, 0);
  put_string(out, options->user + (*options->user == '#'));
  put_string(out, getcwd(cwd, sizeof cwd) ?: "");
  put_u32(out, options->login);
  put_u64(out, tree_of(0));
  if (options->shell) put_shell_command(out, words, options->login);
  else put_list(out, words);
  put_list(out, environ);
  frame_end(out, start);
}

static bool send_descriptors(void) {
  int fds[3] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  union descriptor_message control = {
      .header = {.cmsg_len = CMSG_LEN(sizeof fds), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), fds, sizeof fds);
  struct iovec data = {"", 1};
  struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  return sendmsg(broker, &message, 0) == 1;
}

static void forward(int signal) {
  unsigned char byte = signal;
  send(broker, &byte, 1, MSG_NOSIGNAL);
}

static int run_through_init(struct buffer *request) {
  // A closed standard descriptor cannot be passed, and the socket would take its number.
  for (int fd = 0; fd < 3; fd++)
    if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) return 1;
  struct sockaddr_un address = SUDO_ADDRESS;
  broker = socket(AF_UNIX, SOCK_STREAM, 0);
  if (connect(broker, (struct sockaddr *)&address, sizeof address) || !send_descriptors() ||
      !send_buffer(broker, request)) {
    perror("sudo: cannot reach the sandbox's init");
    return 1;
  }
  int forwarded[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCONT, SIGWINCH};
  for (size_t i = 0; i < COUNT(forwarded); i++)
    if (signal(forwarded[i], forward) == SIG_IGN) signal(forwarded[i], SIG_IGN);

  int status;
  ssize_t received;
  do received = recv(broker, &status, sizeof status, MSG_WAITALL);
  while (received < 0 && errno == EINTR);
  if (received != sizeof status) {
    fputs("sudo: the command could not be started; the sandbox may be at its process limit\n", stderr);
    return 1;
  }
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  signal(WTERMSIG(status), SIG_DFL);
  raise(WTERMSIG(status));
  return 128 + WTERMSIG(status);
}

int sudo_main(int argc, char **argv) {
  static const struct option long_options[] = {
      {"user", required_argument, 0, 'u'}, {"preserve-env", optional_argument, 0, 'E'},
      {"login", no_argument, 0, 'i'},      {"shell", no_argument, 0, 's'},
      {"set-home", no_argument, 0, 'H'},   {"non-interactive", no_argument, 0, 'n'},
      {"stdin", no_argument, 0, 'S'},      {"validate", no_argument, 0, 'v'},
      {"list", no_argument, 0, 'l'},       {"version", no_argument, 0, 'V'},
      {"help", no_argument, 0, 'h'},       {0},
  };
  struct options options = {.user = "root"};
  bool needs_command = true;
  for (int option; (option = getopt_long(argc, argv, "+u:p:EisHnSAkKvlVh", long_options, NULL)) != -1;) {
    if (option == 'u') options.user = optarg;
    if (option == 'E' && optarg) options.kept_names = optarg;
    if (option == 'E' && !optarg) options.keep_all = true;
    if (option == 'i') options.login = true;
    if (option == 'i' || option == 's') options.shell = true;
    if (strchr("kKv", option)) needs_command = false;
    if (option == 'l') return puts("(ALL : ALL) NOPASSWD: ALL") < 0;
    if (option == 'V') return puts("Corral's stand-in for sudo") < 0;
    if (option == 'h') return fputs(USAGE, stdout) < 0;
    if (option == '?') return fputs(USAGE, stderr), 1;
  }
  if (optind == argc && !needs_command) return 0;

  struct buffer request = {0};
  put_request(&request, &options, argv + optind);
  if (geteuid() != 0) return run_through_init(&request);
  struct frame frame;
  if (frame_parse(request.bytes, request.length, &frame) <= 0) return 1;
  sudo_exec(&frame);
}
