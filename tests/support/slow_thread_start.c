// For LD_PRELOAD on glibc. It pauses after each block that pthread_create frees, so that a fork in
// another thread is likely to fall there.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

extern void __libc_free(void *);

// With the default model of thread-local storage, reading this could itself call free.
static __thread int starting __attribute__((tls_model("initial-exec")));
int pauses;

void free(void *block) {
    __libc_free(block);
    if (block && starting) {
        pauses++;
        usleep(2000);
    }
}

int pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *with) {
    __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
    starting = 1;
    int error = real(thread, how, run, with);
    starting = 0;
    return error;
}
