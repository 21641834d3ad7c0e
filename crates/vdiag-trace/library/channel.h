// The connection to vdiag. Events are lines of JSON, which src/event.rs reads. If vdiag goes away, tracing stops and
// the server goes on.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "ggml.h"

// Sends one event on a connection that is not kept, since a program may close all its files as it starts.
void announce(const char *event);

// Connects if need be. False once tracing has stopped.
bool channel_is_open(void);

// Adds text to an event. A newline ends it. MinGW would check it against a printf that lacks `%zu`.
#ifndef __MINGW32__
__attribute__((format(printf, 1, 2)))
#endif
void put(const char *format, ...);

// Adds `"key":"name",` or, for NULL, nothing.
void put_name(const char *key, const char *name);

// Adds `"parameters":[...],` with the node's op_params.
void put_parameters(const tensor *node);

void put_bytes(const void *bytes, size_t size);

// Sends what has been put.
void flush(void);

// Flushes, and waits for so many bytes.
bool receive(void *bytes, size_t size);

// Tells vdiag why this process cannot be traced, and stops tracing it. `format` has one `%s`.
void refuse(const char *format, const char *detail);
