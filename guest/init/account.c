#include "account.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "wire.h"

static const char *set_variable(char *variable, size_t size, const char *name, const char *value) {
  snprintf(variable, size, "%s=%s", name, value);
  return variable + strlen(name) + 1;
}

static void describe(struct account *account, const struct passwd *entry) {
  account->uid = entry->pw_uid;
  account->gid = account->groups[0] = entry->pw_gid;
  account->group_count = 1;
  account->name = set_variable(account->user_variable, sizeof account->user_variable, "USER", entry->pw_name);
  set_variable(account->logname_variable, sizeof account->logname_variable, "LOGNAME", entry->pw_name);
  account->home = set_variable(account->home_variable, PATH_MAX, "HOME", entry->pw_dir);
  account->shell = set_variable(account->shell_variable, PATH_MAX, "SHELL", entry->pw_shell);
}

// The C library seeks once for each line of a real file, and under gVisor system calls are what a spawn costs.
static FILE *open_in_memory(const char *path) {
  static char text[256 * 1024];
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return NULL;
  ssize_t count = read(fd, text, sizeof text);
  close(fd);
  return count > 0 ? fmemopen(text, count, "r") : NULL;
}

static void add_groups(struct account *account) {
  FILE *file = open_in_memory("/etc/group");
  if (!file) return;
  for (struct group *group; (group = fgetgrent(file));)
    for (char **member = group->gr_mem; *member; member++)
      if (!strcmp(*member, account->name) && account->group_count < MAX_GROUPS)
        account->groups[account->group_count++] = group->gr_gid;
  fclose(file);
}

bool account_find(const char *name_or_uid, struct account *account) {
  char *digits_end;
  uid_t uid = strtoul(name_or_uid, &digits_end, 10);
  bool numeric = *name_or_uid && !*digits_end, found = false;
  FILE *file = open_in_memory("/etc/passwd");
  for (struct passwd *entry; file && !found && (entry = fgetpwent(file));) {
    found = numeric ? entry->pw_uid == uid : !strcmp(entry->pw_name, name_or_uid);
    if (found) describe(account, entry);
  }
  if (file) fclose(file);

  // These two always exist, so that files can still be rescued after a command has wrecked /etc.
  static const struct passwd built_in[] = {
      {.pw_name = "root", .pw_uid = 0, .pw_gid = 0, .pw_dir = "/root", .pw_shell = "/bin/bash"},
      {.pw_name = "user", .pw_uid = 1000, .pw_gid = 1000, .pw_dir = "/home/user", .pw_shell = "/bin/bash"},
  };
  for (size_t i = 0; !found && i < sizeof built_in / sizeof *built_in; i++) {
    found = !strcmp(built_in[i].pw_name, name_or_uid);
    if (found) describe(account, &built_in[i]);
  }
  if (found) add_groups(account);
  return found;
}

bool account_become(const struct account *account) {
  return !setgroups(account->group_count, account->groups) && !setgid(account->gid) && !setuid(account->uid);
}

void account_enter_home(const struct account *account) {
  if (chdir(account->home) && chdir("/")) _exit(126);
}

void account_add_variables(struct account *account, char **env) {
  char *variables[] = {account->user_variable, account->logname_variable, account->home_variable,
                       account->shell_variable};
  for (size_t i = 0; i < ACCOUNT_VARIABLES; i++) {
    size_t prefix_bytes = strchr(variables[i], '=') - variables[i] + 1;
    char **slot = env;
    while (*slot && strncmp(*slot, variables[i], prefix_bytes)) slot++;
    if (!*slot) *slot = variables[i];
  }
}

void exec_or_exit(char **argv, char **env) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  // execvp searches the PATH of `environ`. After vfork this changes the init's too, which never reads it.
  environ = env;
  execvp(argv[0], argv);
  int error = errno;
  char message[512];
  snprintf(message, sizeof message, "%.400s: %s\n", argv[0], error == ENOENT ? "command not found" : strerror(error));
  write_all(STDERR_FILENO, message, strlen(message));
  _exit(error == ENOENT ? 127 : 126);
}
