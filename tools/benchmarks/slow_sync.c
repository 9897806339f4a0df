/* For LD_PRELOAD: every fsync and fdatasync takes 10 ms more, and adds a byte to the file that
   SYNC_TALLY names. With SLOW_DSYNC set, so does every pwrite to a file opened with O_DSYNC,
   which is how LMDB writes the page that ends a commit. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) \
    static __typeof__(name) *real; \
    if (!real) real = dlsym(RTLD_NEXT, #name)

static void wait_for_the_disk(void) {
    int tally = open(getenv("SYNC_TALLY"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (tally < 0 || write(tally, ".", 1) != 1) abort();
    close(tally);
    struct timespec left = {0, 10 * 1000 * 1000};
    while (nanosleep(&left, &left) && errno == EINTR) {}
}

#define SLOW_SYNC(name) \
    int name(int fd) { \
        REAL(name); \
        wait_for_the_disk(); \
        return real(fd); \
    }

#define SLOW_WRITE(name, offset_type) \
    ssize_t name(int fd, const void *data, size_t size, offset_type offset) { \
        REAL(name); \
        if (getenv("SLOW_DSYNC") && fcntl(fd, F_GETFL) & O_DSYNC) wait_for_the_disk(); \
        return real(fd, data, size, offset); \
    }

SLOW_SYNC(fsync)
SLOW_SYNC(fdatasync)
SLOW_WRITE(pwrite, off_t)
SLOW_WRITE(pwrite64, off64_t)
