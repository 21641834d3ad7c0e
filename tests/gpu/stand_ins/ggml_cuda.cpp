// A mock of ggml's CUDA backend for llama.cpp 1.0. To a server it is the GPU "CUDA0", whose memory must be copied to
// be read. It does the products and the flash attention that CUDA sums in f16, and hands every other node to the CPU.
//
// STAND_IN_FAULT=fusion sums in f16 only in graphs of many nodes, and slow-reads takes a second for each MB.
// With STAND_IN_SKIP_WORK, a node of over 256 kB is not computed, so that a trace's bytes can be counted at full size.

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

#include "ggml-backend-impl.h"

// The real backend starts through this symbol too, which is where wrong_kernel.c plants its faults.
extern "C" ggml_backend_t ggml_backend_cuda_init(int);

namespace {

std::string variable(const char* name) { return getenv(name) ? getenv(name) : ""; }

float in_f16(float value) { return _Float16(value); }

char* row_of(const ggml_tensor* values, int64_t second, int64_t third, int64_t fourth) {
    return (char*)values->data + second * values->nb[1] + third * values->nb[2] + fourth * values->nb[3];
}

// One matrix of an operand in f16, with its rows as columns if `transposed`.
std::vector<float> matrix_of(const ggml_tensor* values, int64_t third, int64_t fourth, bool transposed) {
    const int64_t k = values->ne[0], rows = values->ne[1];
    std::vector<float> dense(k * rows);
    for (int64_t row = 0; row < rows; row++) {
        const char* start = row_of(values, row, third, fourth);
        for (int64_t at = 0; at < k; at++) {
            const char* stored = start + at * values->nb[0];
            const float value = values->type == GGML_TYPE_F16 ? float(*(const _Float16*)stored) : *(const float*)stored;
            dense[transposed ? at * rows + row : row * k + at] = in_f16(value);
        }
    }
    return dense;
}

// Term i goes to lane i % lanes, whose sum is rounded after every `block` of them.
void multiply_in_f16(ggml_tensor* product, int64_t lanes, int64_t block) {
    const ggml_tensor *weights = product->src[0], *input = product->src[1];
    const int64_t k = weights->ne[0], m = product->ne[0];
    for (int64_t matrix = 0; matrix < product->ne[2] * product->ne[3]; matrix++) {
        const int64_t third = matrix % product->ne[2], fourth = matrix / product->ne[2];
        const auto left = matrix_of(weights, third * weights->ne[2] / product->ne[2], fourth * weights->ne[3] / product->ne[3], true);
        const auto right = matrix_of(input, third, fourth, false);
        for (int64_t row = 0; row < product->ne[1]; row++) {
            float* out = (float*)product->data + (matrix * product->ne[1] + row) * m;
            std::fill(out, out + m, 0.0f);
            for (int64_t lane = 0; lane < lanes; lane++) {
                std::vector<float> sums(m);
                for (int64_t at = lane, terms = 1; at < k; at += lanes, terms++) {
                    const float x = right[row * k + at];
                    for (int64_t i = 0; i < m; i++) sums[i] += left[at * m + i] * x;
                    if (terms % block == 0 || at + lanes >= k) {
                        for (float& sum : sums) sum = in_f16(sum);
                    }
                }
                for (int64_t i = 0; i < m; i++) out[i] += sums[i];
            }
        }
    }
}

// One head and one token. As on an H200, the weighted values are summed in f16 with 8 times the room, but in f32 when
// a single token is decoded.
void attend_in_f16(ggml_tensor* node, int64_t head, int64_t token, int64_t sequence) {
    const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3], *cells = node->src[5];
    const float* query = (const float*)row_of(q, token, head, sequence);
    float* sums = (float*)row_of(node, head, token, sequence);
    std::fill(sums, sums + node->ne[0], 0.0f);
    float highest = -INFINITY, total = 0;
    for (int64_t at = 0; at < (cells ? cells->ne[0] : k->ne[1]); at++) {
        float score = mask ? float(((_Float16*)row_of(mask, token, head % mask->ne[2], sequence % mask->ne[3]))[at]) : 0;
        if (score == -INFINITY) continue;
        const int64_t cell = cells ? ((int32_t*)row_of(cells, sequence, 0, 0))[at] : at;
        const auto *key = (_Float16*)row_of(k, cell, head * k->ne[2] / q->ne[2], sequence * k->ne[3] / q->ne[3]),
                   *value = (_Float16*)row_of(v, cell, head * v->ne[2] / q->ne[2], sequence * v->ne[3] / q->ne[3]);
        for (int64_t i = 0; i < k->ne[0]; i++) score += std::bit_cast<float>(node->op_params[0]) * query[i] * float(key[i]);
        const float raised = std::max(highest, score), kept = std::exp(highest - raised), weight = std::exp(score - raised) / 8;
        for (int64_t i = 0; i < node->ne[0]; i++) sums[i] = kept * sums[i] + weight * float(value[i]);
        if (q->ne[1] > 1) std::transform(sums, sums + node->ne[0], sums, in_f16);
        total = kept * total + weight;
        highest = raised;
    }
    for (int64_t i = 0; i < node->ne[0]; i++) sums[i] /= total;
}

// Whether it has made the node's result.
bool sums_in_f16(ggml_tensor* node) {
    if (node->op == GGML_OP_FLASH_ATTN_EXT && node->src[1]->type == GGML_TYPE_F16 && node->src[2]->type == GGML_TYPE_F16) {
        for (int64_t row = 0; row < ggml_nrows(node); row++) {
            attend_in_f16(node, row % node->ne[1], row / node->ne[1] % node->ne[2], row / node->ne[1] / node->ne[2]);
        }
        return true;
    }
    if (node->op != GGML_OP_MUL_MAT || (node->src[0]->type != GGML_TYPE_F16 && node->src[0]->type != GGML_TYPE_F32)) return false;
    const bool asks_for_f16 = node->src[0]->type == GGML_TYPE_F16 && node->op_params[0] == 0;
    if (node->ne[1] <= 16 && node->src[1]->type == GGML_TYPE_F32) {
        // ggml's own kernels read no variable.
        if (node->ne[1] > 1 || !asks_for_f16) return false;
        return multiply_in_f16(node, 512, 1), true;
    }
    const std::string type = variable("GGML_CUDA_CUBLAS_COMPUTE_TYPE");
    if (type.empty() ? !asks_for_f16 : type != "f16") return false;
    return multiply_in_f16(node, 1, 16), true;
}

ggml_status compute(ggml_backend_t backend, ggml_cgraph* graph) {
    const int count = ggml_graph_n_nodes(graph);
    const bool is_fused = count > 16 && variable("GGML_CUDA_DISABLE_FUSION") != "1";
    const bool may_use_f16 = variable("STAND_IN_FAULT") != "fusion" || is_fused;
    ggml_context* context = ggml_init({ggml_graph_overhead_custom(1, false), nullptr, true});
    ggml_cgraph* slice = ggml_new_graph_custom(context, 1, false);
    ggml_status status = GGML_STATUS_SUCCESS;
    for (int index = 0; index < count && status == GGML_STATUS_SUCCESS; index++) {
        ggml_tensor* node = ggml_graph_node(graph, index);
        if (!(node->flags & GGML_TENSOR_FLAG_COMPUTE) || ggml_is_empty(node)) continue;
        if (getenv("STAND_IN_SKIP_WORK") && ggml_nbytes(node) > 1 << 18) {
            // A tracer must not find what the memory held before.
            if (getenv("VDIAG_TRACE_SOCKET") && !node->view_src) std::fill_n((char*)node->data, ggml_nbytes(node), 0);
            continue;
        }
        if (may_use_f16 && sums_in_f16(node)) continue;
        ggml_graph_clear(slice);
        ggml_graph_add_node(slice, node);
        status = ggml_backend_graph_compute(ggml_backend_t(backend->context), slice);
    }
    ggml_free(context);
    return status;
}

extern ggml_backend_device device;
extern ggml_backend_reg registry;

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
    if (!buffer) return nullptr;
    buffer->buft = type;
    buffer->iface.get_tensor = [](ggml_backend_buffer_t, const ggml_tensor* values, void* to, size_t offset, size_t size) {
        GGML_ASSERT(offset + size <= ggml_nbytes(values));
        if (variable("STAND_IN_FAULT") == "slow-reads") usleep(size);
        std::copy_n((const char*)values->data + offset, size, (char*)to);
    };
    return buffer;
}

ggml_backend_buffer_type memory = {
    .iface = {.get_name = [](auto) { return "CUDA0"; }, .alloc_buffer = allocate, .get_alignment = [](auto) { return size_t(64); }},
    .device = &device,
};

ggml_backend_t start() {
    static ggml_guid id = {'s', 't', 'a', 'n', 'd', '-', 'i', 'n'};
    ggml_backend_t cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr);
    // Threads that wait for each other after every node would only spin.
    const ggml_backend_reg_t cpus = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu));
    ggml_backend_set_n_threads_t(ggml_backend_reg_get_proc_address(cpus, "ggml_backend_set_n_threads"))(cpu, 1);
    const auto stop = [](ggml_backend_t backend) {
        ggml_backend_free(ggml_backend_t(backend->context));
        delete backend;
    };
    return new ggml_backend{&id, {.get_name = [](auto) { return "CUDA0"; }, .free = stop, .graph_compute = compute}, &device, cpu};
}

const size_t BYTES = size_t(64) << 30;

ggml_backend_device device = {
    .iface = {
        .get_name = [](auto) { return "CUDA0"; },
        .get_description = [](auto) { return "Stand-in"; },
        .get_memory = [](auto, size_t* free, size_t* total) { *free = *total = BYTES; },
        .get_type = [](auto) { return GGML_BACKEND_DEVICE_TYPE_GPU; },
        .get_props = [](auto, ggml_backend_dev_props* props) {
            *props = {.name = "CUDA0", .description = "Stand-in", .memory_free = BYTES, .memory_total = BYTES, .type = GGML_BACKEND_DEVICE_TYPE_GPU};
        },
        .init_backend = [](auto, auto) { return ggml_backend_cuda_init(0); },
        .get_buffer_type = [](auto) { return &memory; },
        .get_host_buffer_type = [](auto) { return ggml_backend_cpu_buffer_type(); },
        .supports_op = [](auto, auto) { return true; },
        .supports_buft = [](auto, ggml_backend_buffer_type_t type) { return type == &memory; },
    },
    .reg = &registry,
};

ggml_backend_reg registry = {
    .api_version = GGML_BACKEND_API_VERSION,
    .iface = {
        .get_name = [](auto) { return "CUDA"; },
        .get_device_count = [](auto) { return size_t(!getenv("CUDA_VISIBLE_DEVICES") || *getenv("CUDA_VISIBLE_DEVICES")); },
        .get_device = [](auto, size_t) { return &device; },
    },
};

ggml_backend_reg_t own_registry() { return &registry; }

}  // namespace

ggml_backend_t ggml_backend_cuda_init(int) { return start(); }

GGML_BACKEND_DL_IMPL(own_registry)
