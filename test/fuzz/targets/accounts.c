// A guest writes its own /etc/passwd and /etc/group, and the init reads them. The input is both.
#include <assert.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "account.h"
#include "wire.h"

static const uint8_t *table;
static size_t table_bytes;

int __wrap_open(const char *path, int flags) {
  int file = memfd_create("table", 0);
  assert(write_all(file, table, table_bytes) && !lseek(file, 0, SEEK_SET));
  return file;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  table = data, table_bytes = size;
  struct account account;
  account_find("7", &account);
  assert(account_find("user", &account) && !strcmp(account.name, "user") && account.group_count <= MAX_GROUPS);
  char *env[ACCOUNT_VARIABLES + 1] = {0};
  account_add_variables(&account, env);
  assert(env[ACCOUNT_VARIABLES - 1] && !env[ACCOUNT_VARIABLES]);
  return 0;
}
