#include "files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernel.h"
#include "wire.h"

#define DEFAULT_MODE UINT32_MAX

// Every operation returns 0 or an errno.
static int host;
static const struct account *owner;
static struct buffer in, out;

static void flush(void) {
  if (!send_buffer(host, &out)) _exit(0);
}

static int put_entry(int folder, const char *name, const char *shown_as, int flags) {
  struct stat status;
  char target[PATH_MAX] = "";
  if (fstatat(folder, name, &status, flags)) return errno;
  if (S_ISLNK(status.st_mode) && readlinkat(folder, name, target, sizeof target - 1) < 0) return errno;
  size_t start = frame_begin(&out, OP_ITEM, 0);
  put_string(&out, shown_as);
  put_u32(&out, status.st_mode);
  put_u32(&out, status.st_uid);
  put_u32(&out, status.st_gid);
  put_u64(&out, status.st_size);
  put_u64(&out, status.st_mtim.tv_sec < 0 ? 0 : status.st_mtim.tv_sec * 1000ULL + status.st_mtim.tv_nsec / 1000000);
  put_string(&out, target);
  frame_end(&out, start);
  return 0;
}

static int put_path_entry(const char *path, int flags) {
  char absolute[2 * PATH_MAX];
  snprintf(absolute, sizeof absolute, "%s/%s", *path == '/' ? "" : owner->home, path);
  return put_entry(AT_FDCWD, path, absolute, flags);
}

static int list(const char *path) {
  DIR *folder = opendir(path);
  if (!folder) return errno;
  for (struct dirent *entry; (entry = readdir(folder));) {
    // An entry that vanishes meanwhile is left out.
    if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
      put_entry(dirfd(folder), entry->d_name, entry->d_name, AT_SYMLINK_NOFOLLOW);
    if (out.length > CHUNK_BYTES) flush();
  }
  closedir(folder);
  return 0;
}

// Devices and pipes are refused: they may never end.
static int require_regular(const struct stat *status) {
  return S_ISREG(status->st_mode) ? 0 : S_ISDIR(status->st_mode) ? EISDIR : ENXIO;
}

static int read_file(const char *path, uint64_t offset) {
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  if (fd < 0) return errno;
  struct stat status;
  int error = fstat(fd, &status) ? errno : require_regular(&status);
  if (!error && offset && lseek(fd, offset, SEEK_SET) < 0) error = errno;
  if (!error) error = put_entry(fd, "", path, AT_EMPTY_PATH);
  for (ssize_t count = 1; !error && count;) {
    size_t start = frame_begin(&out, OP_DATA, 0);
    buffer_reserve(&out, CHUNK_BYTES);
    count = read(fd, out.bytes + out.length, CHUNK_BYTES);
    if (count < 0) error = errno;
    out.length = count > 0 ? out.length + count : start;
    if (count > 0) frame_end(&out, start);
    if (out.length >= CHUNK_BYTES) flush();
  }
  close(fd);
  return error;
}

static int make_folders(const char *path);

static int make_parents(const char *path) {
  char *copy = strdup(path);
  int error = copy ? make_folders(dirname(copy)) : ENOMEM;
  free(copy);
  return error == EEXIST ? ENOTDIR : error;
}

static int make_folders(const char *path) {
  struct stat status;
  if (!stat(path, &status)) return S_ISDIR(status.st_mode) ? 0 : EEXIST;
  int error = errno == ENOENT && strcmp(path, ".") ? make_parents(path) : errno;
  if (error) return error;
  if (!mkdir(path, 0755)) return chown(path, owner->uid, owner->gid) ? errno : 0;
  // Another upload may have just made it.
  error = errno;
  return !stat(path, &status) && S_ISDIR(status.st_mode) ? 0 : error;
}

static int make_folder(const char *path, uint32_t mode) {
  int error = make_folders(path);
  if (!error && mode != DEFAULT_MODE && chmod(path, mode)) error = errno;
  return error ?: put_path_entry(path, 0);
}

static int receive_content(int fd) {
  struct frame frame;
  while (receive_frame(host, &in, &frame)) {
    if (frame.type == OP_COMMIT) return 0;
    if (!write_all(fd, frame.at, frame.left)) return errno;
  }
  return ECONNRESET;
}

// The content takes the target's place in one rename, so a failed upload leaves the old file as it was.
static int write_file(const char *path, uint32_t mode, uint64_t modified_ms) {
  char target[PATH_MAX], folder[PATH_MAX], upload[PATH_MAX + 32];
  struct stat old = {.st_mode = S_IFREG | 0644, .st_uid = owner->uid, .st_gid = owner->gid};
  if (path[strlen(path) - 1] == '/') return EISDIR;
  bool replacing = !stat(path, &old);
  int error = replacing ? require_regular(&old) : errno == ENOENT ? make_parents(path) : errno;
  if (error) return error;
  if (!replacing || !realpath(path, target)) snprintf(target, sizeof target, "%s", path);
  snprintf(upload, sizeof upload, "%s/" UPLOAD_PREFIX "%cXXXXXX", dirname(strcpy(folder, target)),
           replacing ? 'r' : 'n');
  int fd = mkstemp(upload);
  if (fd < 0) return errno;

  error = receive_content(fd);
  struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {modified_ms / 1000, modified_ms % 1000 * 1000000}};
  if (!error && (fchown(fd, old.st_uid, old.st_gid) || fchmod(fd, mode == DEFAULT_MODE ? old.st_mode & 07777 : mode) ||
                 (modified_ms && futimens(fd, times))))
    error = errno;
  if (close(fd) && !error) error = errno;
  if (!error && rename(upload, target)) error = errno;
  if (error) unlink(upload);
  return error ?: put_path_entry(path, 0);
}

static int move(const char *from, const char *to) {
  struct stat status;
  int error = lstat(from, &status) ? errno : make_parents(to);
  if (!error && rename(from, to)) error = errno;
  return error ?: put_path_entry(to, AT_SYMLINK_NOFOLLOW);
}

static int remove_visited(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path) && errno != ENOENT ? errno : 0;
}

static int remove_path(const char *path, bool recursive) {
  if (!recursive) return remove(path) ? errno : 0;
  int result = nftw(path, remove_visited, 32, FTW_DEPTH | FTW_PHYS);
  return result < 0 ? errno : result;
}

static int try_link(const char *path, const char *target, bool symbolic) {
  if (!symbolic) return link(target, path) ? errno : 0;
  return symlink(target, path) || lchown(path, owner->uid, owner->gid) ? errno : 0;
}

// What is in the way goes only once nothing else is, so a link to a missing file deletes nothing.
static int make_link(const char *path, const char *target, bool symbolic) {
  int error = make_parents(path) ?: try_link(path, target, symbolic);
  if (error != EEXIST) return error;
  return unlink(path) ? errno : try_link(path, target, symbolic);
}

static int perform(struct frame *request) {
  // Every request has the same fields, and each operation reads the ones it needs.
  char path[PATH_MAX], other[PATH_MAX];
  if (snprintf(path, PATH_MAX, "%s", take_string(request)) >= PATH_MAX) return ENAMETOOLONG;
  if (snprintf(other, PATH_MAX, "%s", take_string(request)) >= PATH_MAX) return ENAMETOOLONG;
  uint32_t option = take_u32(request);
  uint64_t modified_ms = take_u64(request);
  if (request->bad || !*path) return EINVAL;
  switch (request->type) {
    case OP_STAT: return put_path_entry(path, option ? 0 : AT_SYMLINK_NOFOLLOW);
    case OP_LIST: return list(path);
    case OP_READ: return read_file(path, 0);
    case OP_READ_FROM: return read_file(path, strtoull(other, NULL, 10));
    case OP_WRITE: return write_file(path, option, modified_ms);
    case OP_MKDIR: return make_folder(path, option);
    case OP_MOVE: return move(path, other);
    case OP_REMOVE: return remove_path(path, option);
    case OP_LINK: return make_link(path, other, option);
    case OP_WATCH: return watch_serve(host, path, option);
    default: return ENOSYS;
  }
}

void files_serve(int connection, const struct account *account) {
  host = connection;
  owner = account;
  struct frame request;
  while (receive_frame(host, &in, &request)) {
    // What is left of an upload that has already failed.
    if (request.type == OP_DATA || request.type == OP_COMMIT) continue;
    account_enter_home(owner);
    int error = perform(&request);
    if (request.type >= OP_WRITE && request.type <= OP_LINK) kernel_sync();
    if (error) put_fail(&out, 0, STEP_OTHER, error);
    else put_ok(&out, 0);
    flush();
  }
  _exit(0);
}
