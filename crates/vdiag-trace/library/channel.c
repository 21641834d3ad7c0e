#include "channel.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int channel = -1;
static pid_t owner;
static bool has_stopped;
static char pending[1 << 16];
static size_t pending_size;

static int connect_to_vdiag(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = getenv("VDIAG_TRACE_SOCKET");
    if (!path || strlen(path) >= sizeof address.sun_path) return -1;
    memcpy(address.sun_path, path, strlen(path));
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection >= 0 && connect(connection, (struct sockaddr *)&address, sizeof address) != 0) {
        close(connection);
        return -1;
    }
    return connection;
}

void announce(const char *event) {
    int saved_errno = errno;
    int connection = connect_to_vdiag();
    if (connection >= 0) {
        send(connection, event, strlen(event), MSG_NOSIGNAL);
        close(connection);
    }
    errno = saved_errno;
}

// So that vdiag can tell a library that was never loaded from one that found no ggml.
__attribute__((constructor)) static void say_loaded(void) {
    announce("\"loaded\"\n");
}

bool channel_is_open(void) {
    // A forked process must not write into its parent's stream.
    if (!has_stopped && owner != getpid()) {
        owner = getpid();
        channel = connect_to_vdiag();
        pending_size = 0;
        has_stopped = channel < 0;
    }
    return !has_stopped;
}

static void stop(void) {
    if (!has_stopped) close(channel);
    has_stopped = true;
}

void flush(void) {
    for (size_t done = 0; done < pending_size && !has_stopped;) {
        ssize_t sent = send(channel, pending + done, pending_size - done, MSG_NOSIGNAL);
        if (sent > 0) done += (size_t)sent;
        else if (errno != EINTR) stop();
    }
    pending_size = 0;
}

void put_bytes(const void *bytes, size_t size) {
    for (size_t done = 0; done < size && !has_stopped;) {
        size_t room = sizeof pending - pending_size;
        size_t part = size - done < room ? size - done : room;
        memcpy(pending + pending_size, (const char *)bytes + done, part);
        pending_size += part;
        done += part;
        if (pending_size == sizeof pending) flush();
    }
}

void put(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    put_bytes(text, strlen(text));
}

static void put_string(const char *name) {
    char plain[256] = {0};
    for (size_t at = 0; at + 1 < sizeof plain && name[at]; at++) {
        bool is_plain = name[at] >= ' ' && name[at] <= '~' && name[at] != '"' && name[at] != '\\';
        plain[at] = is_plain ? name[at] : '?';
    }
    put("\"%s\"", plain);
}

void put_name(const char *key, const char *name) {
    if (!name) return;
    put("\"%s\":", key);
    put_string(name);
    put_bytes(",", 1);
}

void put_parameters(const tensor *node) {
    for (size_t index = 0; index < sizeof node->op_params / sizeof *node->op_params; index++) {
        put("%s%d", index ? "," : "\"parameters\":[", node->op_params[index]);
    }
    put("],");
}

bool receive(void *bytes, size_t size) {
    flush();
    for (size_t done = 0; done < size && !has_stopped;) {
        ssize_t received = recv(channel, (char *)bytes + done, size - done, 0);
        if (received > 0) done += (size_t)received;
        else if (received == 0 || errno != EINTR) stop();
    }
    return !has_stopped;
}

void refuse(const char *format, const char *detail) {
    if (!channel_is_open()) return;
    char reason[256], answer;
    snprintf(reason, sizeof reason, format, detail);
    put("{\"refused\":");
    put_string(reason);
    put("}\n");
    receive(&answer, 1);
    stop();
}
