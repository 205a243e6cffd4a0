// Preloaded, this makes the files under MOUNT_PATH behave as they do on an NFS server:
//  - A call on a file or directory that has been removed fails with ESTALE.
//  - With SERVER_COMPRESSES, a file takes a quarter of its blocks.
//  - With SERVER_HIDES_HOLES, lseek finds no hole, as on NFS 3.
//  - With SERVER_CLONES_SHORT, FICLONE succeeds with a part of the file, as on older ZFS.
// Each copy that the server would make is written to stderr.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// On 64-bit Linux all these arguments and results travel in integer registers, so one signature fits every call.
#define REAL(name) ((long (*)(long, ...))dlsym(RTLD_NEXT, #name))
#define WRAP(name)                                                         \
  long wrapped_##name(long a, long b, long c, long d, long e, long f, long g) __asm__(#name); \
  long wrapped_##name(long a, long b, long c, long d, long e, long f, long g)
#define CALL(name) REAL(name)(a, b, c, d, e, f, g)

static int is_on_export(int fd) {
  char link[32], target[4096] = "";
  const char *root = getenv("MOUNT_PATH");
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  return root && readlink(link, target, sizeof target - 1) > 0 && !strncmp(target, root, strlen(root));
}

static int is_stale(int fd) {
  struct stat status;
  int error = errno;
  int stale = is_on_export(fd) && !(int)REAL(fstat)(fd, &status) && status.st_nlink == 0;
  errno = stale ? ESTALE : error;
  return stale;
}

WRAP(fstatat) { return is_stale(a) ? -1 : CALL(fstatat); }
WRAP(readlinkat) { return is_stale(a) ? -1 : CALL(readlinkat); }
WRAP(pread64) { return is_stale(a) ? -1 : CALL(pread64); }
WRAP(syscall) { return a == SYS_openat2 && is_stale(b) ? -1 : CALL(syscall); }

WRAP(fstat) {
  int result = is_stale(a) ? -1 : CALL(fstat);
  if (!result && getenv("SERVER_COMPRESSES") && is_on_export(a)) ((struct stat *)b)->st_blocks /= 4;
  return result;
}

WRAP(lseek) {
  if (is_stale(a)) return -1;
  if (getenv("SERVER_HIDES_HOLES") && (int)c == SEEK_HOLE) return REAL(lseek)(a, 0L, SEEK_END);
  if (getenv("SERVER_HIDES_HOLES") && (int)c == SEEK_DATA) return REAL(lseek)(a, b, SEEK_SET);
  return CALL(lseek);
}

WRAP(copy_file_range) {
  long copied = is_stale(a) ? -1 : CALL(copy_file_range);
  if (copied > 0) dprintf(2, "the server copied %ld\n", copied);
  return copied;
}

WRAP(ioctl) {
  char start[4096];
  if ((unsigned)b != FICLONE || !getenv("SERVER_CLONES_SHORT")) return CALL(ioctl);
  return pwrite(a, start, pread(c, start, sizeof start, 0), 0) < 0 ? -1 : 0;
}
