#include "on_the_cpu.h"

#include <stdlib.h>
#include <string.h>

#include "rows.h"
#include "scan.h"
#include "system.h"
#include "tensors.h"
#include "vectors.h"

// The operands and the result of a node that must be computed whole.
enum { MOST_VALUES = 16 << 20 };

// The start of ggml's plan, with room for the rest.
typedef struct {
    size_t work_size;
    void *work;
    char rest[240];
} plan;

// A tensor on the host, with room for ggml's fields after the name.
typedef struct {
    tensor values;
    char rest[64];
} twin;

static struct {
    plan (*plan)(void *graph, int threads, void *pool);
    int (*compute)(void *graph, plan *);
} cpu;

// Not through a backend, which the tracer or a fault may have wrapped.
static bool keep_the_cpu_code(void *library, void *address) {
    // A build for another CPU may still be loaded from when ggml compared them, and must not run.
    int (*score)(void) = symbol_in(library, "ggml_backend_score");
    if (score && score() == 0) return false;
    cpu.plan = address;
    cpu.compute = symbol_in(library, "ggml_graph_compute");
    return cpu.compute;
}

static bool has_cpu_code(void) {
    static bool is_looked_up;
    if (!is_looked_up) for_each_definition("ggml_graph_plan", NULL, keep_the_cpu_code);
    is_looked_up = true;
    return cpu.compute;
}

static bool is_one_of(const tensor *node, const char *names) {
    return is_listed(ggml.op_name(node->op), names);
}

bool works_row_by_row(const tensor *node) {
    // ALiBi and sinks go by the head.
    if (kind_of(node) == OP_SOFTMAX) return node->op_params[1] == 0 && !node->src[2];
    if (is_op(node, "ROPE")) return node->src[1]->ne[0] % node->ne[2] == 0;
    return !node->src[2] && is_one_of(node, "ADD,SUB,MUL,DIV,SCALE,SQR,SQRT,LOG,SIN,COS,CLAMP,LEAKY_RELU,UNARY,GLU,"
                                            "NORM,RMS_NORM,L2_NORM,SUM_ROWS,MEAN");
}

static bool works_whole(const tensor *node) {
    return is_one_of(node, "SOFT_MAX,GROUP_NORM,CONCAT,REPEAT,PAD,UPSCALE,POOL_2D,ADD_ID,IM2COL,SSM_CONV,SSM_SCAN,"
                           "GATED_DELTA_NET");
}

static bool give_shape(twin *made, int type, const int64_t ne[4]) {
    made->values.type = type;
    size_t bytes = sizeof(float);
    for (int axis = 0; axis < 4; axis++) {
        made->values.ne[axis] = ne[axis];
        made->values.nb[axis] = bytes;
        bytes *= (size_t)ne[axis];
    }
    // Vector code may read a little past the end.
    made->values.data = calloc(bytes + 64, 1);
    return made->values.data;
}

static float *twin_row(const twin *of, int64_t row) {
    return (float *)of->values.data + row * of->values.ne[0];
}

static obstacle copy_whole(twin *made, const tensor *operand) {
    if (!give_shape(made, operand->type == TYPE_I32 ? TYPE_I32 : TYPE_F32, operand->ne)) return TOO_LARGE;
    if (operand->type == TYPE_I32) {
        int64_t *numbers = read_indexes(operand);
        for (int64_t at = 0; numbers && at < operand->ne[0] * row_count(operand); at++) {
            ((int32_t *)made->values.data)[at] = (int32_t)numbers[at];
        }
        free(numbers);
        return numbers ? NO_OBSTACLE : UNREADABLE;
    }
    row_reader reader;
    bool is_readable = open_rows(&reader, operand, true);
    for (int64_t row = 0; is_readable && row < row_count(operand); row++) {
        memcpy(twin_row(made, row), read_row(&reader, row), (size_t)operand->ne[0] * sizeof(float));
    }
    close_rows(&reader);
    return is_readable ? NO_OBSTACLE : UNREADABLE;
}

// The chosen rows lie along the axis of the tokens, by which ROPE finds their positions.
static bool give_rows(twin *made, const tensor *node, int64_t width, int64_t count) {
    bool is_rope = is_op(node, "ROPE");
    return give_shape(made, TYPE_F32, (int64_t[]){width, is_rope ? 1 : count, is_rope ? count : 1, 1});
}

static obstacle copy_rows(twin *made, const tensor *operand, const tensor *node, const sample *chosen) {
    if (!give_rows(made, node, operand->ne[0], chosen->count)) return TOO_LARGE;
    row_reader reader;
    bool is_readable = open_rows(&reader, operand, chosen->count == row_count(node));
    for (int64_t index = 0; is_readable && index < chosen->count; index++) {
        const float *row = read_row(&reader, broadcast_row(operand, node, chosen->rows[index]));
        memcpy(twin_row(made, index), row, (size_t)operand->ne[0] * sizeof(float));
    }
    close_rows(&reader);
    return is_readable ? NO_OBSTACLE : UNREADABLE;
}

// A token may have a position along each of several axes. An angle is an f32, so its error grows with the position.
static obstacle copy_positions(twin *made, const tensor *node, const twin *input, sample *chosen) {
    int64_t tokens = node->ne[2], axes = node->src[1]->ne[0] / tokens;
    if (!give_shape(made, TYPE_I32, (int64_t[]){axes * chosen->count, 1, 1, 1})) return TOO_LARGE;
    int64_t *positions = read_indexes(node->src[1]);
    for (int64_t index = 0; positions && index < chosen->count; index++) {
        double energy = dot(twin_row(input, index), twin_row(input, index), input->values.ne[0]);
        for (int64_t axis = 0; axis < axes; axis++) {
            int64_t position = positions[axis * tokens + chosen->rows[index] / node->ne[1] % tokens];
            ((int32_t *)made->values.data)[axis * chosen->count + index] = (int32_t)position;
            chosen->allowance[index] += energy * (0x1p-21 * position) * (0x1p-21 * position);
        }
    }
    free(positions);
    return positions ? NO_OBSTACLE : UNREADABLE;
}

static obstacle copy_operand(twin *twins, int index, const tensor *node, bool is_whole, sample *chosen) {
    const tensor *operand = node->src[index];
    // Only the shape of a convolution's kernel is used.
    if (is_op(node, "IM2COL") && index == 0) return give_shape(twins, TYPE_F32, operand->ne) ? NO_OBSTACLE : TOO_LARGE;
    if (is_op(node, "ROPE") && index == 1) return copy_positions(&twins[index], node, twins, chosen);
    if (is_whole || (is_op(node, "ROPE") && index == 2)) return copy_whole(&twins[index], operand);
    return copy_rows(&twins[index], operand, node, chosen);
}

static obstacle run(tensor *node) {
    void *graph = graph_of(node);
    plan planned = cpu.plan(graph, 1, NULL);
    planned.work = malloc(planned.work_size + 1);
    obstacle found = planned.work && cpu.compute(graph, &planned) == 0 ? NO_OBSTACLE : TOO_LARGE;
    free(planned.work);
    return found;
}

static int64_t values_in_all(const tensor *node) {
    int64_t count = node->ne[0] * row_count(node);
    for (int index = 0; index < MAX_SOURCES; index++) {
        if (node->src[index]) count += node->src[index]->ne[0] * row_count(node->src[index]);
    }
    return count;
}

// A GPU sums in f32, so its mean is a little off. Where a row is nearly flat, that is most of the result.
static double allowance_for_the_mean(const tensor *norm, const float *input, int64_t width) {
    float epsilon;
    memcpy(&epsilon, norm->op_params, sizeof epsilon);
    double mean = 0, variance = 0;
    for (int64_t at = 0; at < width; at++) mean += (double)input[at] / width;
    for (int64_t at = 0; at < width; at++) variance += (input[at] - mean) * (input[at] - mean) / width;
    return width * (0x1p-18 * mean) * (0x1p-18 * mean) / (variance + epsilon + 1e-30);
}

obstacle compute_on_the_cpu(const tensor *node, int64_t most, sample *reference) {
    *reference = (sample){0};
    bool is_whole = !works_row_by_row(node);
    if ((is_whole && !works_whole(node)) || !holds_floats(node)) return UNKNOWN_OP;
    if (!has_cpu_code()) return NO_CPU_CODE;
    if (is_whole && values_in_all(node) > MOST_VALUES) return TOO_LARGE;
    // After the outputs of a recurrence come slots for states, of which some stay unwritten.
    int64_t written = written_values_of(node);
    int64_t width = written < node->ne[0] ? written : node->ne[0];
    if (!choose_rows(reference, written / width, most, width)) return TOO_LARGE;

    twin operands[MAX_SOURCES] = {0}, result = {.values = {.op = node->op, .flags = node->flags}};
    memcpy(result.values.op_params, node->op_params, sizeof node->op_params);
    bool has_room =
        is_whole ? give_shape(&result, TYPE_F32, node->ne) : give_rows(&result, node, width, reference->count);
    obstacle found = has_room ? NO_OBSTACLE : TOO_LARGE;
    for (int index = 0; !found && index < MAX_SOURCES; index++) {
        if (!node->src[index]) continue;
        result.values.src[index] = &operands[index].values;
        found = copy_operand(operands, index, node, is_whole, reference);
    }
    if (!found) found = run(&result.values);
    for (int64_t index = 0; !found && index < reference->count; index++) {
        float *row = values_at(reference, index);
        memcpy(row, twin_row(&result, is_whole ? reference->rows[index] : index), (size_t)width * sizeof(float));
        // The CPU looks GELU up in a table of f16 values, and a result may be stored as f16 or bf16.
        bool is_rounded = node->type != TYPE_F32 || is_one_of(node, "UNARY,GLU");
        if (is_rounded) reference->allowance[index] += rounding_energy(row, width, 1, 128, NULL);
        if (!is_whole && is_op(node, "NORM"))
            reference->allowance[index] += allowance_for_the_mean(node, twin_row(operands, index), width);
    }
    for (int index = 0; index < MAX_SOURCES; index++) free(operands[index].values.data);
    free(result.values.data);
    return found;
}
