// Reports changes under a path, through inotify.
#include <errno.h>
#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "files.h"
#include "wire.h"

enum change { READY, CREATED, WRITTEN, REMOVED, MODE_CHANGED, OVERFLOWED, MOVED_AWAY };

#define EVENTS (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB)

static int inotify;
static bool watching_below, announcing;
static struct buffer out;
// The path of each watch, by its descriptor.
static char **paths;
static int path_count;
// A watched file is watched through its folder, since saving it often replaces it.
static const char *only_name;

static void report(enum change change, const char *path) {
  size_t start = frame_begin(&out, OP_ITEM, 0);
  put_u32(&out, change);
  put_string(&out, path);
  frame_end(&out, start);
}

static int add_watch(const char *path) {
  int descriptor = inotify_add_watch(inotify, path, EVENTS);
  if (descriptor < 0) return errno;
  if (descriptor >= path_count) {
    paths = must_realloc(paths, (descriptor + 1) * sizeof *paths);
    while (path_count <= descriptor) paths[path_count++] = NULL;
  }
  free(paths[descriptor]);
  paths[descriptor] = strdup(path);
  return 0;
}

static bool is_upload(const char *name) { return !strncmp(name, UPLOAD_PREFIX, strlen(UPLOAD_PREFIX)); }

static int visit(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status;
  if (kind == FTW_D) add_watch(path);
  // A new folder may have been filled before its watch began.
  if (announcing && place->level > 0 && !is_upload(path + place->base)) report(CREATED, path);
  return 0;
}

static void remove_watches_from(const char *folder) {
  size_t length = strlen(folder);
  for (int i = 0; i < path_count; i++) {
    if (!paths[i] || strncmp(paths[i], folder, length) || (paths[i][length] && paths[i][length] != '/')) continue;
    inotify_rm_watch(inotify, i);
    free(paths[i]);
    paths[i] = NULL;
  }
}

static void translate(const struct inotify_event *event) {
  static uint32_t replacing_cookie, creating_cookie;
  if (event->mask & IN_Q_OVERFLOW) return report(OVERFLOWED, "");
  if (!event->len || event->wd < 0 || event->wd >= path_count || !paths[event->wd]) return;
  if (is_upload(event->name)) {
    if (event->mask & IN_MOVED_FROM)
      *(event->name[strlen(UPLOAD_PREFIX)] == 'r' ? &replacing_cookie : &creating_cookie) = event->cookie;
    return;
  }
  if (only_name && strcmp(event->name, only_name)) return;

  char path[PATH_MAX + NAME_MAX + 2];
  snprintf(path, sizeof path, "%s/%s", strcmp(paths[event->wd], "/") ? paths[event->wd] : "", event->name);
  bool moved_here = event->mask & IN_MOVED_TO, below = watching_below && event->mask & IN_ISDIR;
  bool replaced = moved_here && event->cookie && event->cookie == replacing_cookie;
  bool uploaded = moved_here && event->cookie && event->cookie == creating_cookie;
  if (event->mask & (IN_CREATE | IN_MOVED_TO) && !replaced) {
    report(CREATED, path);
    if (below) nftw(path, visit, 32, FTW_PHYS);
  }
  if (event->mask & IN_MODIFY || replaced || uploaded) report(WRITTEN, path);
  if (event->mask & IN_ATTRIB) report(MODE_CHANGED, path);
  if (event->mask & (IN_DELETE | IN_MOVED_FROM)) {
    report(event->mask & IN_DELETE ? REMOVED : MOVED_AWAY, path);
    if (below) remove_watches_from(path);
  }
}

int watch_serve(int connection, const char *path, bool recursive) {
  static char root[PATH_MAX];
  struct stat status;
  if (!realpath(path, root) || stat(root, &status) || (inotify = inotify_init()) < 0) return errno;
  if (!S_ISDIR(status.st_mode)) {
    char *slash = strrchr(root, '/');
    *slash = '\0';
    only_name = slash + 1;
  }
  int error = add_watch(*root ? root : "/");
  if (error) return error;
  watching_below = recursive && !only_name;
  if (watching_below) nftw(root, visit, 32, FTW_PHYS);
  announcing = true;
  report(READY, root);

  struct pollfd fds[] = {{.fd = connection, .events = POLLIN}, {.fd = inotify, .events = POLLIN}};
  while (send_buffer(connection, &out) && poll(fds, 2, -1) > 0 && !fds[0].revents) {
    _Alignas(struct inotify_event) char events[65536];
    ssize_t count = read(inotify, events, sizeof events);
    for (char *at = events; at < events + count; at += sizeof(struct inotify_event) + ((struct inotify_event *)at)->len)
      translate((struct inotify_event *)at);
  }
  _exit(0);
}
