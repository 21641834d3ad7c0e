#include "segments.h"

#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "checks.h"
#include "copies.h"
#include "rows.h"
#include "scan.h"
#include "tensors.h"
#include "tracer.h"

enum { MOST_NODES = 96, MOST_SAVED_BYTES = 256 << 20, VALUES_COMPARED = 1 << 17 };
// A result that is used after its segment is used soon.
enum { NODES_SEARCHED = 256 };

// What a segment overwrites of its own operands, and what it leaves behind.
typedef struct {
    segment nodes;
    struct {
        tensor *values;
        void *bytes;
    } saved[MOST_NODES * 2];
    int saved_count;
    struct {
        tensor *node;
        sample rows, fused;
    } results[MOST_NODES];
    int result_count;
} replay;

bool checks_segments(void) {
    static int is_asked_for = -1;
    if (is_asked_for < 0) is_asked_for = getenv("VDIAG_TRACE_SEGMENTS") != NULL;
    return is_asked_for;
}

int compute_node_by_node(const backend_call *call, int first, int end) {
    for (int index = first; index < end; index++) {
        tensor *node = ggml.graph_node(call->graph, index);
        if (!is_computed(node)) continue;
        before_node(node, call->backend);
        int status = call->compute(call->backend, graph_of(node), call->batch_size);
        if (status != 0) return status;
        ggml.backend_synchronize(call->backend);
        after_node(node, call->backend);
    }
    return 0;
}

// A graph that is built anew lacks the counts of uses that fusing needs, so the struct is copied with fewer nodes.
static int compute_whole(const backend_call *call, const segment *nodes) {
    graph_head slice = {0};
    memcpy(&slice, nodes->graph, ggml.graph_bytes);
    slice.nodes += nodes->first;
    slice.node_count = nodes->end - nodes->first;
    int status = call->compute(call->backend, &slice, call->batch_size);
    ggml.backend_synchronize(call->backend);
    return status;
}

// Fused kernels begin with a product, and may have a second one with the same input.
static int end_of_segment(void *graph, int first) {
    const tensor *shared_input = NULL;
    int index = first;
    for (int computed = 0; index < ggml.graph_n_nodes(graph) && index - first < MOST_NODES; index++) {
        const tensor *node = ggml.graph_node(graph, index);
        if (!is_computed(node)) continue;
        bool begins_another = kind_of(node) == OP_FLASH_ATTENTION || (is_product(node) && node->src[1] != shared_input);
        if (computed++ > 0 && begins_another) break;
        if (is_product(node)) shared_input = node->src[1];
    }
    return index;
}

// The node whose values `operand` is a view of.
static const tensor *maker_of(const tensor *operand) {
    while (operand->op != 0 && kind_of(operand) == OP_VIEW && operand->src[0]) operand = operand->src[0];
    return operand;
}

static bool reads(const tensor *node, const tensor *other) {
    for (int index = 0; index < MAX_SOURCES; index++) {
        if (node->src[index] && maker_of(node->src[index]) == other) return true;
    }
    return false;
}

static bool is_any_of(void *graph, int first, int end, bool (*relates)(const tensor *, const tensor *),
                      const tensor *to) {
    for (int index = first; index < end && index < ggml.graph_n_nodes(graph); index++) {
        const tensor *node = ggml.graph_node(graph, index);
        if (is_computed(node) && relates(node, to)) return true;
    }
    return false;
}

static bool is_same(const tensor *node, const tensor *other) {
    return node == other;
}

// A fused kernel need not write what only its own later nodes read.
static bool outlives(const segment *nodes, int index) {
    const tensor *node = ggml.graph_node(nodes->graph, index);
    if (is_any_of(nodes->graph, index + 1, nodes->end, shares_memory, node)) return false;
    return kind_of(node) == OP_STORE || !is_any_of(nodes->graph, index + 1, nodes->end, reads, node) ||
           is_any_of(nodes->graph, nodes->end, nodes->end + NODES_SEARCHED, reads, node);
}

// False if they are too many.
static bool save_overwritten_operands(replay *own) {
    const segment *nodes = &own->nodes;
    size_t bytes = 0;
    for (int index = nodes->first; index < nodes->end; index++) {
        const tensor *node = ggml.graph_node(nodes->graph, index);
        // What a node stores into is no operand.
        int count = !is_computed(node) ? 0 : is_op(node, "CPY") ? 1 : is_op(node, "SET_ROWS") ? 2 : MAX_SOURCES;
        for (int source = 0; source < count; source++) {
            tensor *operand = node->src[source];
            if (!operand || ggml.nbytes(operand) == 0) continue;
            if (is_any_of(nodes->graph, nodes->first, index, is_same, maker_of(operand))) continue;
            if (!is_any_of(nodes->graph, nodes->first, nodes->end, shares_memory, operand)) continue;
            bytes += ggml.nbytes(operand);
            bool has_room = bytes <= MOST_SAVED_BYTES && own->saved_count < MOST_NODES * 2;
            void *copy = has_room ? copy_bytes(operand) : NULL;
            if (!copy) return false;
            own->saved[own->saved_count].values = operand;
            own->saved[own->saved_count++].bytes = copy;
        }
    }
    return true;
}

static void restore_operands(const replay *own) {
    for (int index = 0; index < own->saved_count; index++) {
        ggml.backend_tensor_set(own->saved[index].values, own->saved[index].bytes, 0,
                                ggml.nbytes(own->saved[index].values));
    }
}

static void choose_results(replay *own) {
    for (int index = own->nodes.first; index < own->nodes.end; index++) {
        tensor *node = ggml.graph_node(own->nodes.graph, index);
        bool is_wholly_written = written_values_of(node) == node->ne[0] * row_count(node);
        if (!is_computed(node) || !can_read(node) || !is_wholly_written || !outlives(&own->nodes, index)) continue;
        // The cells that it goes to may be computed only in this segment.
        if (is_op(node, "SET_ROWS") &&
            is_any_of(own->nodes.graph, own->nodes.first, index, is_same, maker_of(node->src[1])))
            continue;
        sample *rows = &own->results[own->result_count].rows;
        int64_t most = VALUES_COMPARED / node->ne[0];
        if (choose_written_rows(node, most < 4 ? 4 : most > 512 ? 512 : most, rows)) free_sample(rows);
        else own->results[own->result_count++].node = node;
    }
}

// Returns whether the server is to go on from the fused results.
static bool compare_results(const backend_call *call, replay *own) {
    bool is_any_wrong = false, is_replaced = false;
    for (int index = 0; index < own->result_count; index++) {
        const tensor *node = own->results[index].node;
        sample apart;
        if (read_like(&apart, node, &own->results[index].rows) && own->results[index].fused.values) {
            deviation found = deviation_of(&own->results[index].fused, &apart, LIMIT_OF_PRODUCTS, true);
            bool is_asked_for = is_recomputed(node);
            if (is_wrong(&found))
                report_wrong_result(
                    &(wrong_result){call->graph, call->backend, node, found, is_asked_for, &own->nodes});
            is_any_wrong |= is_wrong(&found);
            is_replaced |= is_asked_for;
        }
        free_sample(&apart);
    }
    return is_any_wrong && !is_replaced;
}

static int compute_twice(const backend_call *call, replay *own) {
    const segment *nodes = &own->nodes;
    ggml.backend_synchronize(call->backend);
    if (!save_overwritten_operands(own)) {
        report_unchecked(ggml.graph_node(nodes->graph, nodes->first), call->backend, SEGMENT_TOO_LARGE);
        return compute_node_by_node(call, nodes->first, nodes->end);
    }
    choose_results(own);
    int status = compute_whole(call, nodes);
    for (int index = 0; status == 0 && index < own->result_count; index++) {
        sample *fused = &own->results[index].fused;
        if (!read_like(fused, own->results[index].node, &own->results[index].rows)) free_sample(fused);
    }
    if (status != 0) return status;
    restore_operands(own);
    status = compute_node_by_node(call, nodes->first, nodes->end);
    if (status != 0 || !compare_results(call, own)) return status;
    // The reply should show what the untraced server does.
    restore_operands(own);
    return compute_whole(call, nodes);
}

int compute_in_segments(const backend_call *call) {
    static replay own;
    int status = 0;
    for (int first = 0, end; status == 0 && first < ggml.graph_n_nodes(call->graph); first = end) {
        end = end_of_segment(call->graph, first);
        own = (replay){.nodes = {call->graph, first, end}};
        status =
            end - first > 1 && channel_is_open() ? compute_twice(call, &own) : compute_node_by_node(call, first, end);
        for (int index = 0; index < own.saved_count; index++) free(own.saved[index].bytes);
        for (int index = 0; index < own.result_count; index++) {
            free_sample(&own.results[index].rows);
            free_sample(&own.results[index].fused);
        }
    }
    return status;
}
