#include "channel.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "system.h"

static connection channel = NO_CONNECTION;
static int64_t owner;
static bool has_stopped;
static char pending[1 << 16];
static size_t pending_size;

void announce(const char *event) {
    int saved_errno = errno;
    connection once = connect_to_vdiag();
    if (once != NO_CONNECTION) {
        send_some(once, event, strlen(event));
        disconnect(once);
    }
    errno = saved_errno;
}

// So that vdiag can tell a library that was never loaded from one that found no ggml.
__attribute__((constructor)) static void say_loaded(void) {
    announce("\"loaded\"\n");
}

bool channel_is_open(void) {
    // A forked process must not write into its parent's stream.
    if (!has_stopped && owner != process_id()) {
        owner = process_id();
        channel = connect_to_vdiag();
        pending_size = 0;
        has_stopped = channel == NO_CONNECTION;
    }
    return !has_stopped;
}

static void stop(void) {
    if (!has_stopped) disconnect(channel);
    has_stopped = true;
}

void flush(void) {
    for (size_t done = 0; done < pending_size && !has_stopped;) {
        size_t sent = send_some(channel, pending + done, pending_size - done);
        if (sent == 0) stop();
        done += sent;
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
        size_t received = receive_some(channel, (char *)bytes + done, size - done);
        if (received == 0) stop();
        done += received;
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
