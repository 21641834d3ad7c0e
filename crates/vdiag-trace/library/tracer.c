#include "tracer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "emulate.h"
#include "fault.h"
#include "products.h"
#include "scan.h"
#include "tensors.h"

// 1e9. Negative values from there on mean "masked", and are meant to become -inf in f16.
enum { BITS_MASKED = 0x4E6E6B28 };
enum { REMEMBERED_PEAKS = 32 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool is_inside;

static struct {
    void *graph;
    bool has_non_finite;
    bool has_clamp;
    // A product's input has usually just been measured as another node's output.
    struct {
        const tensor *node;
        peak peak;
    } recent[REMEMBERED_PEAKS];
    size_t measured;
} current;

bool enter(void) {
    if (is_inside) return false;
    pthread_mutex_lock(&lock);
    is_inside = true;
    return true;
}

void leave(void) {
    is_inside = false;
    pthread_mutex_unlock(&lock);
}

bool begin_graph(void *graph, bool is_whole) {
    if (!channel_is_open() || !ggml_is_as_expected()) return false;
    memset(&current, 0, sizeof current);
    current.graph = graph;
    put("{\"begin\":{\"whole\":%s}}\n", is_whole ? "true" : "false");
    char is_a_new_request;
    if (!receive(&is_a_new_request, 1)) return false;
    if (is_a_new_request) forget_products();
    return true;
}

void end_graph(void) {
    put("\"end\"\n");
    flush();
}

// Which operand is the weight, or -1. In a convolution it is the second.
static int find_weight(const tensor *product, char name[NAME_BYTES]) {
    return is_from_weight(product->src[0], name) ? 0 : is_from_weight(product->src[1], name) ? 1 : -1;
}

// The variable lists whole names, with commas between them.
static bool is_promoted(const char *weight) {
    static const char *promoted;
    if (!promoted) promoted = getenv("VDIAG_TRACE_PROMOTE");
    for (const char *list = promoted; list && *list;) {
        size_t length = strcspn(list, ",");
        if (length == strlen(weight) && strncmp(list, weight, length) == 0) return true;
        list += length + (list[length] == ',');
    }
    return false;
}

// A store's own result is the whole cache, with its stale cells. So what is stored is measured in its place.
static const tensor *values_of(const tensor *node) {
    return kind_of(node) == OP_STORE ? node->src[0] : node;
}

bool before_node(tensor *node) {
    if (!is_computed(node) || !holds_floats(values_of(node))) return false;
    char weight[NAME_BYTES];
    if (is_product(node) && find_weight(node, weight) >= 0 && is_promoted(weight)) node->op_params[0] = PRECISION_F32;
    return true;
}

static peak remembered_peak_of(const tensor *operand) {
    for (size_t index = 0; index < REMEMBERED_PEAKS; index++) {
        if (current.recent[index].node == operand) return current.recent[index].peak;
    }
    return peak_of(operand);
}

static int64_t count_of(const tensor *values) {
    return values->ne[0] * values->ne[1] * values->ne[2] * values->ne[3];
}

static peak output_peak_of(const tensor *node) {
    switch (kind_of(node)) {
    case OP_STORE:
        return remembered_peak_of(node->src[0]);
    // After their outputs come slots for states, of which some stay unwritten. The others are measured as they are
    // stored.
    case OP_SSM_SCAN:
    case OP_DELTA_NET: {
        const tensor *shaped_alike = node->src[kind_of(node) == OP_SSM_SCAN ? 1 : 2];
        bool is_as_known = shaped_alike && count_of(shaped_alike) <= count_of(node);
        return is_as_known ? peak_of_the_first(node, count_of(shaped_alike)) : peak_of(node);
    }
    default:
        return peak_of(node);
    }
}

static float value_of(int32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static bool is_clamped(tensor *product, void *backend, peak output) {
    const char *name = ggml.backend_name(backend);
    if (is_cpu(name) || output.all >= BITS_INFINITY) return false;
    if (output.all == BITS_F16_MAX) return true;
    // Vulkan may split a long sum, clamp each piece and add those up. Only the true result shows that.
    bool is_suspect = strncmp(name, "Vulkan", 6) == 0 && product->op_params[0] != PRECISION_F32 &&
                      value_of(output.all) >= value_of(BITS_F16_MAX) / 2;
    int32_t wide = is_suspect ? peak_with_an_f32_accumulator(backend, product) : -1;
    return wide > BITS_F16_MAX && value_of(wide) > 1.05f * value_of(output.all);
}

static bool overflows_as_it_is_stored(const tensor *node, peak stored) {
    if (kind_of(node) != OP_STORE || node->type != TYPE_F16) return false;
    bool looks_like_a_mask = origin_of(node->src[0]) == INPUT || stored.finite >= BITS_MASKED;
    bool may_be_a_mask = looks_like_a_mask && origin_of(node) != STATE;
    return (may_be_a_mask ? stored.positive : stored.finite) >= BITS_F16_OVERFLOW;
}

// Masks and logarithms hold -inf on purpose, so that alone counts only from a product.
static bool is_non_finite(const tensor *node, peak output) {
    bool has_nan = output.all > BITS_INFINITY;
    return has_nan || (is_product(node) ? output.all : output.positive) >= BITS_INFINITY;
}

void after_node(tensor *node, void *backend) {
    if (!channel_is_open()) return;
    const char *backend_name = backend ? ggml.backend_name(backend) : "an unknown backend";
    // A meta backend spreads each tensor over several GPUs, some as unfinished sums.
    if (!backend || strncmp(backend_name, "Meta(", 5) == 0 || !can_read(values_of(node))) {
        refuse("the tensors of %s cannot be read", backend_name);
        return;
    }

    measured_node measured = {.graph = current.graph, .backend = backend, .node = node};
    int weight_index = is_product(node) ? find_weight(node, measured.weight) : -1;
    if (is_product(node)) {
        measured.is_emulated = emulate(node, backend_name, weight_index >= 0 && is_promoted(measured.weight));
    }
    measured.output = output_peak_of(node);
    measured.is_clamped = is_product(node) && is_clamped(node, backend, measured.output);
    // An input that cannot be read is another weight, so the product is the same for every request.
    if (weight_index >= 0 && can_read(node->src[1 - weight_index])) {
        report_product(&measured, node->src[weight_index], remembered_peak_of(node->src[1 - weight_index]));
    }
    if (kind_of(node) != OP_STORE) {
        size_t place = current.measured++ % REMEMBERED_PEAKS;
        current.recent[place].node = node;
        current.recent[place].peak = measured.output;
    }

    bool has_failed = is_non_finite(node, measured.output) || overflows_as_it_is_stored(node, measured.output);
    bool is_first = !current.has_non_finite && (has_failed || (measured.is_clamped && !current.has_clamp));
    if (is_first) report_fault(&measured);
    current.has_non_finite |= has_failed;
    current.has_clamp |= measured.is_clamped;
}
