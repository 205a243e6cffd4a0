// Preloaded, this delays each libc call on a path or descriptor under SLOW_ROOT, and counts it in SLOW_TALLY.
// On 64-bit Linux all their arguments and results travel in integer registers, so one wrapper fits them all.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *root;
static long microseconds;
static int tally;

__attribute__((constructor)) static void configure(void) {
  tally = open(getenv("SLOW_TALLY"), O_WRONLY | O_APPEND | O_CLOEXEC);
  microseconds = atol(getenv("SLOW_MILLISECONDS")) * 1000;
  root = getenv("SLOW_ROOT");
}

static int is_below_root(const char *path) { return root && path && !strncmp(path, root, strlen(root)); }

// rsync changes its directory, and then names files from there.
static int on_path(long path) {
  char directory[4096];
  return path && is_below_root(*(char *)path == '/' ? (char *)path : getcwd(directory, sizeof directory));
}

static int on_fd(int fd) {
  char link[32], target[4096];
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  ssize_t length = readlink(link, target, sizeof target - 1);
  target[length < 0 ? 0 : length] = 0;
  return fd != tally && is_below_root(target);
}

static void delay_if(int slow) {
  if (slow && write(tally, ".", 1) == 1) usleep(microseconds);
}

#define WRAP(name, before, after)                                                                        \
  long slow_##name(long a, long b, long c, long d, long e, long f, long g) __asm__(#name);               \
  long slow_##name(long a, long b, long c, long d, long e, long f, long g) {                             \
    static long (*real)(long, ...);                                                                      \
    int error = errno;                                                                                   \
    if (!real) real = dlsym(RTLD_NEXT, #name);                                                           \
    delay_if(before);                                                                                    \
    errno = error;                                                                                       \
    long result = real(a, b, c, d, e, f, g);                                                             \
    error = errno;                                                                                       \
    delay_if(after);                                                                                     \
    errno = error;                                                                                       \
    return result;                                                                                       \
  }
#define PATH(name) WRAP(name, on_path(a), 0)
#define FD(name) WRAP(name, on_fd(a), 0)
#define AT(name) WRAP(name, on_path(b) || on_fd(a), 0)

PATH(open) PATH(open64) PATH(__open_2) PATH(opendir) PATH(stat) PATH(stat64) PATH(lstat) PATH(lstat64) PATH(mkdir)
PATH(rmdir) PATH(unlink) PATH(rename) PATH(chmod) PATH(chown) PATH(lchown) PATH(statfs) PATH(statfs64)
PATH(getxattr) PATH(setxattr) PATH(removexattr) PATH(listxattr) PATH(llistxattr) PATH(link) PATH(mkstemp) PATH(mkstemp64)

AT(openat) AT(openat64) AT(__openat_2) AT(fstatat) AT(fstatat64) AT(statx) AT(faccessat) AT(mkdirat) AT(mknodat)
AT(unlinkat) AT(renameat) AT(renameat2) AT(linkat) AT(readlinkat) AT(fchmodat) AT(fchownat) AT(utimensat)
WRAP(symlinkat, on_path(c) || on_fd(b), 0)

FD(close) FD(fstat) FD(fstat64) FD(fstatfs) FD(fstatfs64) FD(fchmod) FD(fchown) FD(futimens) FD(fsync) FD(fdatasync)
FD(read) FD(pread) FD(pread64) FD(write) FD(pwrite) FD(pwrite64) FD(lseek) FD(lseek64) FD(ftruncate) FD(ftruncate64)
FD(copy_file_range) FD(sendfile) FD(sendfile64) FD(ioctl) FD(fgetxattr) FD(fsetxattr) FD(flistxattr)

// libc has no function for openat2.
WRAP(syscall, a == SYS_openat2 && on_fd(b), 0)

// libc reads a directory where we cannot see it, so a listing is delayed when it starts, ends and is closed.
FD(fdopendir)
WRAP(readdir, 0, !result && on_fd(dirfd((DIR *)a)))
WRAP(readdir64, 0, !result && on_fd(dirfd((DIR *)a)))
WRAP(closedir, on_fd(dirfd((DIR *)a)), 0)
