// Which kernel ggml's CUDA backend gives a product with F16 weights on an NVIDIA GPU. It follows llama.cpp 1.0.
#pragma once

#include "tensors.h"

typedef enum {
    // cuBLAS, with f16 operands and an f16 accumulator.
    KERNEL_CUBLAS,
    // mul_mat_vec_f, for a few tokens. It has f16 operands, and each thread keeps its sums in f16.
    KERNEL_VECTOR,
    // mul_mat_f, for small batches. It has f16 operands and an f32 accumulator, whatever the product's flag says.
    KERNEL_SMALL_BATCH,
    // cuBLAS or the vector kernel, with everything in f32.
    KERNEL_F32,
} cuda_kernel;

// For the product at `at`. Where both could run, the vector kernel takes up to `most_vector_rows` tokens.
cuda_kernel kernel_for(position at, int most_vector_rows, bool is_promoted);

// Whether it has one of ggml's own two kernels, which read none of the variables for cuBLAS.
bool avoids_cublas(const tensor *product);

// As src/event.rs has it.
const char *kernel_name(cuda_kernel kernel);
