#include "tracer.h"

#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "checks.h"
#include "emulate.h"
#include "fault.h"
#include "fingerprints.h"
#include "products.h"
#include "scan.h"
#include "scores.h"
#include "seen.h"
#include "system.h"
#include "tensors.h"

// 1e9. Negative values from there on mean "masked", and are meant to become -inf in f16.
enum { BITS_MASKED = 0x4E6E6B28 };
enum { REMEMBERED_PEAKS = 32 };
// vdiag hears of every so many bytes, so that it knows how far a graph came.
enum { BYTES_TOLD_AT_ONCE = 1 << 28 };

static _Thread_local bool is_inside;

static struct {
    // Of the node that was measured last.
    position at;
    bool has_non_finite;
    bool has_clamp;
    // The steps of the last attention that are left unread, and the backend that ran them.
    score_path unread;
    void *unread_backend;
    // A product's input has usually just been measured as another node's output.
    struct {
        const tensor *node;
        peak peak;
    } recent[REMEMBERED_PEAKS];
    size_t measured;
} current;

bool enter(void) {
    if (is_inside) return false;
    lock();
    is_inside = true;
    return true;
}

void leave(void) {
    is_inside = false;
    unlock();
}

bool begin_graph(void *graph, bool is_whole) {
    if (!channel_is_open() || !ggml_is_as_expected()) return false;
    memset(&current, 0, sizeof current);
    current.at.graph = graph;
    expect_pixels();
    put("{\"begin\":{\"whole\":%s}}\n", is_whole ? "true" : "false");
    char is_a_new_request;
    if (!receive(&is_a_new_request, 1)) return false;
    if (is_a_new_request) {
        forget_products();
        forget_norms();
        forget_what_was_seen();
    }
    return true;
}

static void tell_bytes_read(uint64_t least) {
    uint64_t bytes = take_bytes_read(least);
    if (bytes == 0) return;
    put("{\"read\":%llu}\n", (unsigned long long)bytes);
    if (least > 0) flush();
}

void end_graph(void) {
    tell_checks();
    tell_bytes_read(0);
    put("\"end\"\n");
    flush();
}

static bool is_promoted(const char *weight) {
    static const char *promoted;
    if (!promoted) promoted = getenv("VDIAG_TRACE_PROMOTE");
    return is_listed(weight, promoted);
}

// A meta backend spreads each tensor over several GPUs, some as unfinished sums.
static bool is_readable(void *backend) {
    return backend && strncmp(ggml.backend_name(backend), "Meta(", 5) != 0;
}

void before_node(tensor *node, void *backend) {
    char weight[NAME_BYTES];
    if (is_product(node) && find_weight(node, weight) >= 0 && is_promoted(weight)) node->op_params[0] = PRECISION_F32;
    // What follows an overflow is computed from values that no kernel is made for.
    bool is_sound_so_far = !current.has_non_finite && !current.has_clamp;
    if (!channel_is_open() || !is_readable(backend)) return;
    send_what_goes_in(node, backend);
    if (checks_results() && is_sound_so_far) expect_result(node, backend);
}

static peak remembered_peak_of(const tensor *operand) {
    for (size_t index = 0; index < REMEMBERED_PEAKS; index++) {
        if (current.recent[index].node == operand) return current.recent[index].peak;
    }
    return peak_of(operand);
}

static peak output_peak_of(const tensor *node) {
    switch (kind_of(node)) {
    case OP_STORE:
        return remembered_peak_of(node->src[0]);
    // The states are measured as they are stored.
    case OP_SSM_SCAN:
    case OP_DELTA_NET:
        return peak_of_the_first(node, written_values_of(node));
    default:
        return peak_of(node);
    }
}

static bool is_clamped(tensor *product, void *backend, peak output) {
    const char *name = ggml.backend_name(backend);
    if (is_cpu(name) || output.all >= BITS_INFINITY) return false;
    if (output.all == BITS_F16_MAX) return true;
    // Vulkan may split a long sum, clamp each piece and add those up. Only the true result shows that.
    bool is_suspect =
        is_vulkan(name) && product->op_params[0] != PRECISION_F32 && value_of(output.all) >= value_of(BITS_F16_MAX) / 2;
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

// The slow and obvious way, which the quick one is tested against.
static bool reads_every_node(void) {
    static int is_asked_for = -1;
    if (is_asked_for < 0) is_asked_for = getenv("VDIAG_TRACE_EVERY_NODE") != NULL;
    return is_asked_for;
}

// Nodes run in the graph's order, so the search is short. False for a node that the graph does not list.
static bool move_to(const tensor *node) {
    int count = ggml.graph_n_nodes(current.at.graph);
    for (int tried = 0; tried < count; tried++) {
        if (node_after(current.at, 0) == node) return true;
        current.at.index = (current.at.index + 1) % count;
    }
    return false;
}

// The fault may have begun in a softmax that was left unread.
static void report_first_fault(const measured_node *measured) {
    if (measured->node == current.unread.mix) {
        tensor *softmax = current.unread.steps[current.unread.count - 1];
        measured_node earlier = {.graph = measured->graph, .backend = current.unread_backend, .node = softmax};
        earlier.output = peak_of(softmax);
        earlier.is_late = true;
        report_fault(is_non_finite(softmax, earlier.output) ? &earlier : measured);
    } else {
        report_fault(measured);
    }
}

static void measure(measured_node *measured, int weight_index) {
    tensor *node = measured->node;
    measured->output = output_peak_of(node);
    measured->is_clamped = is_product(node) && is_clamped(node, measured->backend, measured->output);
    // An input that cannot be read is another weight, so the product is the same for every request.
    if (weight_index >= 0 && can_read(node->src[1 - weight_index])) {
        report_product(measured, node->src[weight_index], remembered_peak_of(node->src[1 - weight_index]));
    }
    if (kind_of(node) != OP_STORE) {
        size_t place = current.measured++ % REMEMBERED_PEAKS;
        current.recent[place].node = node;
        current.recent[place].peak = measured->output;
    }

    bool has_failed = is_non_finite(node, measured->output) || overflows_as_it_is_stored(node, measured->output);
    bool is_first = !current.has_non_finite && (has_failed || (measured->is_clamped && !current.has_clamp));
    if (is_first) report_first_fault(measured);
    current.has_non_finite |= has_failed;
    current.has_clamp |= measured->is_clamped;
}

// For a node that is no product with a weight, so that only its being the first fault matters.
static void measure_if_needed(measured_node *measured) {
    tensor *node = measured->node;
    if (current.has_non_finite) return;
    if (is_on_the_path(&current.unread, node)) {
        current.unread_backend = measured->backend;
        return;
    }
    score_path path;
    bool makes_scores = kind_of(node) == OP_PRODUCT && find_score_path(current.at, &path);
    if (!makes_scores || !scores_must_fit(node, ggml.backend_name(measured->backend))) measure(measured, -1);
    // Scaling or masking scores of an ordinary size cannot overflow.
    if (makes_scores && measured->output.all < BITS_MASKED) current.unread = path;
}

void after_node(tensor *node, void *backend) {
    if (!channel_is_open() || !holds_floats(values_of(node))) return;
    const char *backend_name = backend ? ggml.backend_name(backend) : "an unknown backend";
    if (!is_readable(backend) || !can_read(values_of(node))) {
        refuse("the tensors of %s cannot be read", backend_name);
        return;
    }

    if (!move_to(node)) {
        refuse("it ran a node, %s, that its graph does not list", node->name);
        return;
    }

    measured_node measured = {.graph = current.at.graph, .backend = backend, .node = node};
    int weight_index = is_product(node) ? find_weight(node, measured.weight) : -1;
    measured.is_promoted = weight_index >= 0 && is_promoted(measured.weight);
    if (is_product(node)) emulate(current.at, backend_name, &measured);
    // A result that is replaced is measured as the server goes on with it.
    bool is_replaced = is_recomputed(node);
    if (is_replaced) check_result(&measured);
    if (weight_index >= 0 || reads_every_node()) measure(&measured, weight_index);
    else measure_if_needed(&measured);
    if (!is_replaced && !current.has_non_finite && !current.has_clamp) check_result(&measured);
    forget_expected_result();
    if (weight_index == 0) send_fingerprints_of(node, measured.weight);
    tell_bytes_read(BYTES_TOLD_AT_ONCE);
}
