// Preloaded into Python, it sums the CPU time that threads spend without the interpreter's lock.
//
// Extension modules give the lock up through these two calls. A release that does not pass
// through them counts as time with the lock, so the meter errs against Ultar.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

_Atomic int64_t free_nanoseconds, release_count;

static _Thread_local int64_t released_at;
static void *(*save)(void);
static void (*restore)(void *);

static int64_t thread_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

__attribute__((constructor)) static void find_originals(void) {
    save = dlsym(RTLD_NEXT, "PyEval_SaveThread");
    restore = dlsym(RTLD_NEXT, "PyEval_RestoreThread");
}

void *PyEval_SaveThread(void) {
    void *state = save();
    released_at = thread_nanoseconds();
    return state;
}

// Taking the lock back is charged as time with the lock.
void PyEval_RestoreThread(void *state) {
    if (released_at) {
        free_nanoseconds += thread_nanoseconds() - released_at;
        release_count += 1;
        released_at = 0;
    }
    restore(state);
}
