#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#else
#include <link.h>
#endif

#include "system.h"

static int new_socket(void) {
#ifdef __APPLE__
    int made = socket(AF_UNIX, SOCK_STREAM, 0);
    fcntl(made, F_SETFD, FD_CLOEXEC);
    setsockopt(made, SOL_SOCKET, SO_NOSIGPIPE, &(int){1}, sizeof(int));
    return made;
#else
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
#endif
}

connection connect_to_vdiag(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = getenv("VDIAG_TRACE_SOCKET");
    if (!path || strlen(path) >= sizeof address.sun_path) return NO_CONNECTION;
    memcpy(address.sun_path, path, strlen(path));
    int made = new_socket();
    if (made >= 0 && connect(made, (struct sockaddr *)&address, sizeof address) != 0) {
        close(made);
        return NO_CONNECTION;
    }
    return made;
}

size_t send_some(connection to, const void *bytes, size_t size) {
    ssize_t sent;
    do sent = send((int)to, bytes, size, MSG_NOSIGNAL);
    while (sent < 0 && errno == EINTR);
    return sent < 0 ? 0 : (size_t)sent;
}

size_t receive_some(connection from, void *bytes, size_t size) {
    ssize_t received;
    do received = recv((int)from, bytes, size, 0);
    while (received < 0 && errno == EINTR);
    return received < 0 ? 0 : (size_t)received;
}

void disconnect(connection from) {
    close((int)from);
}

int64_t process_id(void) {
    return getpid();
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock(void) {
    pthread_mutex_lock(&mutex);
}

void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

typedef struct {
    int to_skip;
    char path[4096];
} nth_library;

#ifdef __APPLE__
static bool find_path(nth_library *nth) {
    const char *path = _dyld_get_image_name((uint32_t)nth->to_skip);
    if (path) snprintf(nth->path, sizeof nth->path, "%s", path);
    return path;
}
#else
static int copy_path(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    nth_library *nth = data;
    if (nth->to_skip-- > 0) return 0;
    snprintf(nth->path, sizeof nth->path, "%s", info->dlpi_name ? info->dlpi_name : "");
    return 1;
}

static bool find_path(nth_library *nth) {
    return dl_iterate_phdr(copy_path, nth);
}
#endif

void for_each_definition(const char *symbol, const void *ours, bool (*visit)(void *library, void *address)) {
    // dlopen can deadlock inside dl_iterate_phdr, so each path is copied out first. The program itself is number 0.
    for (int index = 1;; index++) {
        nth_library nth = {.to_skip = index};
        if (!find_path(&nth)) return;
        void *library = nth.path[0] ? dlopen(nth.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (!library) continue;
        void *address = dlsym(library, symbol);
        if (address && address != ours && visit(library, address)) return;
        dlclose(library);
    }
}

void *symbol_in(void *library, const char *name) {
    return dlsym(library, name);
}

void redirect_imports(const char *symbol, void *wrapper) {
    (void)symbol, (void)wrapper;
}

char *variable_of_the_program(const char *name) {
    return getenv(name);
}

#ifdef __APPLE__
// Backends keep pointers to its functions, so it must never be unloaded. On Linux the linker marks it so.
__attribute__((constructor)) static void stay_loaded(void) {
    Dl_info own;
    if (dladdr(&mutex, &own)) dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
#endif

#ifdef __x86_64__
bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
#endif
