// Stands in for a kernel with project quotas, for the tests that run outside the lab. It counts, and stops no write.
// $QUOTA_STATE has a file for each project's limits and for each inode that was given a project. $QUOTA_ROOT is the export.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/fs.h>
#include <linux/quota.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define Q_XGETQSTATV 0x5808
#define MAX_DEPTH 64

static void load(const char *name, unsigned long long values[2]) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("QUOTA_STATE"), name);
  values[0] = values[1] = 0;
  FILE *file = fopen(path, "r");
  if (file && fscanf(file, "%llu %llu", &values[0], &values[1]) != 2) abort();
  if (file) fclose(file);
}

static int store(const char *name, unsigned long long first, unsigned long long second) {
  char draft[4096], path[4096];
  snprintf(draft, sizeof draft, "%s/draft", getenv("QUOTA_STATE"));
  snprintf(path, sizeof path, "%s/%s", getenv("QUOTA_STATE"), name);
  if (!first && !second) return unlink(path), 0;
  FILE *file = fopen(draft, "w");
  fprintf(file, "%llu %llu", first, second);
  fclose(file);
  return rename(draft, path);
}

// The time of birth tells a file from a later one with its inode number.
static void name_of_inode(int dir, const char *path, char *name) {
  struct statx found = {0};
  statx(dir, path, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &found);
  sprintf(name, "inode-%llu-%lld.%u", found.stx_ino, found.stx_btime.tv_sec, found.stx_btime.tv_nsec);
}

static void project_of(int dir, const char *path, unsigned long long project[2]) {
  char name[80];
  name_of_inode(dir, path, name);
  load(name, project);
}

static __thread struct if_nextdqblk tally;
static __thread unsigned passed_on[MAX_DEPTH];

static int count(const char *path, const struct stat *stat, int kind, struct FTW *at) {
  unsigned long long project[2];
  project_of(AT_FDCWD, path, project);
  unsigned inherited = at->level ? passed_on[at->level - 1] : 0;
  passed_on[at->level] = project[0] ? (project[1] ? project[0] : 0) : inherited;
  if (kind != FTW_NS && (project[0] ? project[0] : inherited) == tally.dqb_id) {
    tally.dqb_curspace += stat->st_blocks * 512;
    tally.dqb_curinodes++;
  }
  return at->level + 1 < MAX_DEPTH ? FTW_CONTINUE : FTW_SKIP_SUBTREE;
}

static struct if_nextdqblk quota_of(unsigned id) {
  char name[40];
  unsigned long long limits[2];
  sprintf(name, "limit-%u", id);
  load(name, limits);
  tally = (struct if_nextdqblk){.dqb_id = id, .dqb_bhardlimit = limits[0] / 1024, .dqb_ihardlimit = limits[1]};
  nftw(getenv("QUOTA_ROOT"), count, 16, FTW_PHYS | FTW_ACTIONRETVAL);
  return tally;
}

static __thread unsigned from, lowest;

static int find_lowest(const char *path, const struct stat *stat, int kind, struct FTW *at) {
  unsigned id;
  if (sscanf(path + at->base, "limit-%u", &id) == 1 && id >= from && id < lowest) lowest = id;
  return 0;
}

static long quotactl_fd(int fd, unsigned command, unsigned id, struct if_nextdqblk *data) {
  char name[40];
  unsigned long long flags[2];
  if (fd < 0) return errno = EBADF, -1;
  switch (command >> 8) {
  case Q_XGETQSTATV:
    load("flags", flags);
    ((unsigned short *)data)[1] = flags[0];
    return 0;
  case Q_SETQUOTA:
    sprintf(name, "limit-%u", id);
    return store(name, data->dqb_bhardlimit * 1024, data->dqb_ihardlimit);
  case Q_GETNEXTQUOTA:
    from = id, lowest = -1;
    nftw(getenv("QUOTA_STATE"), find_lowest, 4, FTW_PHYS);
    if (lowest == -1u) return errno = ENOENT, -1;
    id = lowest;
  }
  *data = quota_of(id);
  return 0;
}

long syscall(long number, ...) {
  long a[6];
  va_list arguments;
  va_start(arguments, number);
  for (int i = 0; i < 6; i++) a[i] = va_arg(arguments, long);
  va_end(arguments);
  if (number == SYS_quotactl_fd) return quotactl_fd(a[0], a[1], a[2], (void *)a[3]);
  if (number == SYS_capget && getenv("QUOTA_AGENT")) return memset((void *)a[1], 0xff, 24), 0;
  return NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

int ioctl(int fd, unsigned long request, struct fsxattr *attributes) {
  char name[80];
  unsigned long long project[2];
  if (request == FS_IOC_FSGETXATTR) {
    project_of(fd, "", project);
    *attributes = (struct fsxattr){.fsx_projid = project[0], .fsx_xflags = project[1]};
    return 0;
  }
  if (request != FS_IOC_FSSETXATTR) return NEXT(ioctl)(fd, request, attributes);
  name_of_inode(fd, "", name);
  return store(name, attributes->fsx_projid, attributes->fsx_xflags);
}

int fstatfs64(int fd, struct statfs64 *shown) {
  unsigned long long project[2];
  if (NEXT(fstatfs64)(fd, shown)) return -1;
  project_of(fd, "", project);
  if (!project[1]) return 0;
  struct if_nextdqblk quota = quota_of(project[0]);
  unsigned long long blocks = quota.dqb_bhardlimit * 1024 / shown->f_bsize, used = quota.dqb_curspace / shown->f_bsize;
  if (blocks && blocks < shown->f_blocks) {
    shown->f_blocks = blocks;
    shown->f_bfree = shown->f_bavail = blocks > used ? blocks - used : 0;
    shown->f_files = quota.dqb_ihardlimit;
    shown->f_ffree = quota.dqb_ihardlimit - quota.dqb_curinodes;
  }
  return 0;
}

int fstatfs(int fd, struct statfs *shown) { return fstatfs64(fd, (struct statfs64 *)shown); }

// The state "owner" has the user to which the server squashes the maker of a probe: 1 for the process's own, 2 for all.
int fstat64(int fd, struct stat64 *found) {
  char link[40], path[4096] = "";
  unsigned long long owner[2];
  if (NEXT(syscall)(SYS_fstat, fd, found)) return -1;
  sprintf(link, "/proc/self/fd/%d", fd);
  if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/.nfs-provisioner-probe-")) return 0;
  load("owner", owner);
  // A probe's own folder keeps its true owner, or the provisioner could not work in it.
  int is_own = found->st_uid == geteuid();
  if (is_own ? owner[1] && S_ISREG(found->st_mode) : owner[1] == 2) found->st_uid = found->st_gid = owner[0];
  return 0;
}

int fstat(int fd, struct stat *found) { return fstat64(fd, (struct stat64 *)found); }

int open64(const char *path, int flags, ...) {
  char table[4096];
  va_list arguments;
  va_start(arguments, flags);
  int mode = va_arg(arguments, int);
  va_end(arguments);
  snprintf(table, sizeof table, "%s/mountinfo", getenv("QUOTA_STATE"));
  return NEXT(open64)(strcmp(path, "/proc/self/mountinfo") ? path : table, flags, mode);
}
