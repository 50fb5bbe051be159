// Accounts, read from the image's own files: a static program cannot use the C library's lookups.
#pragma once
#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#define MAX_GROUPS 64

struct account {
  uid_t uid;
  gid_t gid, groups[MAX_GROUPS];
  size_t group_count;
  // Each as NAME=value, ready for an environment.
  char user_variable[80], logname_variable[80], home_variable[PATH_MAX], shell_variable[PATH_MAX];
  const char *name, *home, *shell;
};

#define ACCOUNT_VARIABLES 4

bool account_find(const char *name_or_uid, struct account *account);
bool account_become(const struct account *account);
// Enters the account's home, or the root folder if it has none.
void account_enter_home(const struct account *account);
// Appends USER, LOGNAME, HOME and SHELL where `env` lacks them. It must have ACCOUNT_VARIABLES spare slots.
void account_add_variables(struct account *account, char **env);
// Never returns: a program that cannot run ends the process as a shell would, with 126 or 127.
_Noreturn void exec_or_exit(char **argv, char **env);
