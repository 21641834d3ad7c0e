#include "wrong_result.h"

#include <stdlib.h>

#include "channel.h"
#include "fault.h"
#include "rows.h"
#include "seen.h"

enum { MOST_FUSED_OPS = 24 };

// These keep the keys of different events apart.
enum { OF_A_WRONG_RESULT = 1, OF_AN_UNCHECKED_NODE, OF_A_RECOMPUTED_NODE };

static void *kept_operands[MAX_SOURCES];

// Only the first wrong result's are saved.
static bool saves_operands(bool does_so_now) {
    static int is_open = -1;
    if (is_open < 0) is_open = getenv("VDIAG_TRACE_OPERANDS") != NULL;
    bool was_open = is_open;
    is_open &= !does_so_now;
    return was_open;
}

void keep_operands(const tensor *node) {
    for (int index = 0; saves_operands(false) && index < MAX_SOURCES; index++) {
        if (node->src[index] && shares_memory(node->src[index], node))
            kept_operands[index] = copy_bytes(node->src[index]);
    }
}

void forget_operands(void) {
    for (int index = 0; saves_operands(false) && index < MAX_SOURCES; index++) {
        free(kept_operands[index]);
        kept_operands[index] = NULL;
    }
}

// `index` is -1 for the result.
static void send_bytes(const tensor *values, int index, void *kept) {
    void *bytes = kept ? kept : copy_bytes(values);
    if (!bytes) return;
    put("{\"operand\":{\"index\":%d,\"bytes\":%zu}}\n", index, ggml.nbytes(values));
    put_bytes(bytes, ggml.nbytes(values));
    free(bytes);
}

static uint64_t key_of(uint64_t event, const tensor *node, void *backend) {
    char weight[NAME_BYTES] = "";
    find_any_weight(node, weight);
    return hash_text(hash_text(scrambled((uintptr_t)backend + event), ggml.op_desc(node)), weight);
}

bool is_known_to_be_wrong(const tensor *node, void *backend) {
    return has_been_seen(key_of(OF_A_WRONG_RESULT, node, backend));
}

static void put_tensor(const tensor *values) {
    char name[NAME_BYTES];
    name_of(values, name);
    put("{");
    put_name("name", name);
    put_name("type", ggml.type_name(values->type));
    put("\"type_number\":%d,\"shape\":[%lld,%lld,%lld,%lld],\"strides\":[%zu,%zu,%zu,%zu]}", values->type,
        (long long)values->ne[0], (long long)values->ne[1], (long long)values->ne[2], (long long)values->ne[3],
        values->nb[0], values->nb[1], values->nb[2], values->nb[3]);
}

static void put_the_operation(const tensor *node) {
    put("\"op_number\":%d,", node->op);
    put_parameters(node);
    put("\"result\":");
    put_tensor(node);
    put(",\"operands\":[");
    for (int index = 0; index < MAX_SOURCES; index++) {
        if (index > 0) put(",");
        if (node->src[index]) put_tensor(node->src[index]);
        else put("null");
    }
    put("],");
}

static void put_fused_ops(const segment *fused) {
    put("\"fused\":[");
    for (int index = fused->first, count = 0; index < fused->end && count < MOST_FUSED_OPS; index++) {
        const tensor *node = ggml.graph_node(fused->graph, index);
        if (is_computed(node)) put("%s\"%s\"", count++ ? "," : "", ggml.op_desc(node));
    }
    put("],");
}

static void put_deviation(const deviation *found) {
    put("\"error\":%d,\"limit\":%d,", bits_of((float)found->error), bits_of((float)found->limit));
    if (found->is_scaled)
        put("\"factor\":[%d,%s],", bits_of((float)found->factor), found->factor < 0 ? "true" : "false");
    put("\"rows\":%lld,\"wrong_rows\":%lld,\"first_rows\":%lld,\"last_rows\":%lld,\"first_columns\":%lld,"
        "\"last_columns\":%lld,",
        (long long)found->rows, (long long)found->wrong_rows, (long long)found->first_rows, (long long)found->last_rows,
        (long long)found->first_columns, (long long)found->last_columns);
}

void report_wrong_result(const wrong_result *wrong) {
    const tensor *node = wrong->node;
    if (!is_first_sight(key_of(OF_A_WRONG_RESULT, node, wrong->backend))) return;
    char name[NAME_BYTES];
    put("{\"wrong\":{");
    put_name("op", ggml.op_desc(node));
    put_name("node", node->name);
    put_name("backend", ggml.backend_name(wrong->backend));
    put_name("weight", find_any_weight(node, name) ? name : NULL);
    put_name("nearest_weight", find_nearest_weight(wrong->graph, node, name) ? name : NULL);
    put_the_operation(node);
    put_deviation(&wrong->found);
    if (wrong->fused) put_fused_ops(wrong->fused);
    put("\"output\":%d,\"replaced\":%s}}\n", peak_of(values_of(node)).all, wrong->is_replaced ? "true" : "false");

    // The operands of a fused kernel's last node were never written.
    if (!wrong->fused && saves_operands(true)) {
        for (int index = 0; index < MAX_SOURCES; index++) {
            if (node->src[index]) send_bytes(node->src[index], index, kept_operands[index]);
        }
        send_bytes(node, -1, NULL);
    }
    flush();
}

void report_unchecked(const tensor *node, void *backend, obstacle why) {
    static const char *const names[] = {[UNKNOWN_OP] = "no-reference",
                                        [UNREADABLE] = "unreadable",
                                        [TOO_LARGE] = "too-large",
                                        [NO_CPU_CODE] = "no-cpu-code",
                                        [NO_ROOM] = "no-room",
                                        [EMULATED] = "emulated",
                                        [SEGMENT_TOO_LARGE] = "segment-too-large"};
    uint64_t key = hash_text(scrambled((uintptr_t)backend + OF_AN_UNCHECKED_NODE) + why, ggml.op_desc(node));
    if (!is_first_sight(key)) return;
    put("{\"unchecked\":{");
    put_name("op", ggml.op_desc(node));
    put_name("backend", ggml.backend_name(backend));
    put("\"why\":\"%s\"}}\n", names[why]);
}

void report_recomputed(const tensor *node) {
    if (!is_first_sight(key_of(OF_A_RECOMPUTED_NODE, node, NULL))) return;
    char weight[NAME_BYTES];
    put("{\"recomputed\":{");
    put_name("weight", find_any_weight(node, weight) ? weight : NULL);
    put("\"op\":\"%s\"}}\n", ggml.op_desc(node));
}
