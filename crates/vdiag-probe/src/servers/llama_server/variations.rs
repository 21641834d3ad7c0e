//! The settings of llama-server that a comparison changes, and how its log shows them.

use vdiag_record::SettingId::{self, *};

use crate::setting::{Needs, Setting};

pub(super) const GPU_LAYERS: &str = "-ngl --gpu-layers --n-gpu-layers LLAMA_ARG_N_GPU_LAYERS";
const CACHE_TYPES: &str = "-ctk -ctv --cache-type-k --cache-type-v LLAMA_ARG_CACHE_TYPE_K LLAMA_ARG_CACHE_TYPE_V";
const FLASH_ATTENTION: &str = "-fa --flash-attn LLAMA_ARG_FLASH_ATTN";

pub(super) static SETTINGS: [Setting; 19] = [
    Setting::variable(Graphs, "GGML_CUDA_DISABLE_GRAPHS", "1").needing(Needs::Device("cuda")),
    Setting::variable(Graphs, "GGML_VK_DISABLE_GRAPH_OPTIMIZE", "1").needing(Needs::Device("vulkan")),
    Setting::variable(Fusion, "GGML_CUDA_DISABLE_FUSION", "1").needing(Needs::Device("cuda")),
    Setting::variable(Fusion, "GGML_VK_DISABLE_FUSION", "1").needing(Needs::Device("vulkan")),
    Setting::variable(Fusion, "GGML_CPU_DISABLE_FUSION", "1"),
    Setting::arguments(Slots, "-np 1").replacing("-np --parallel LLAMA_ARG_N_PARALLEL").logged_as(&["1"]),
    Setting::without(
        DraftModel,
        "-md --model-draft --spec-draft-model -hfd -hfrd --hf-repo-draft --spec-draft-hf --spec-type \
         LLAMA_ARG_MODEL_DRAFT LLAMA_ARG_SPEC_DRAFT_MODEL LLAMA_ARG_SPEC_DRAFT_HF_REPO LLAMA_ARG_SPEC_TYPE",
    ),
    // Builds that log 0 or 1 have a plain switch.
    Setting::without(FlashAttention, FLASH_ATTENTION).needing(Needs::Logged("1")).logged_as(&["0"]),
    Setting::arguments(FlashAttention, "-fa off").replacing(FLASH_ATTENTION).logged_as(&["disabled", "0", "1"]),
    Setting::arguments(Repacking, "--no-repack").replacing("--repack").needing(Needs::QuantizedWeights).that_may_fail(),
    // Models that attend both ways need a whole image in one.
    Setting::arguments(MicroBatch, "-ub 16").replacing("-ub --ubatch-size LLAMA_ARG_UBATCH").logged_as(&["16"]).that_may_fail(),
    Setting::arguments(Encoder, "--no-mmproj-offload").needing(Needs::AnEncoder).logged_as(&["cpu"]),
    // With -ngl 0 alone, large batches still go to the GPU.
    Setting::arguments(GpuLayers, "-ngl 0 -dev none")
        .replacing("-ngl --gpu-layers --n-gpu-layers -dev --device -ot --override-tensor LLAMA_ARG_N_GPU_LAYERS LLAMA_ARG_DEVICE")
        .needing(Needs::AGpu)
        .logged_as(&["0"]),
    Setting::arguments(Cache, "-ctk bf16 -ctv bf16").replacing(CACHE_TYPES).logged_as(&["bf16"]).for_the_noise(),
    Setting::overriding(
        Template,
        "--chat-template --chat-template-file --no-jinja LLAMA_ARG_CHAT_TEMPLATE LLAMA_ARG_CHAT_TEMPLATE_FILE",
    ),
    Setting::overriding(
        Rope,
        "--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx --yarn-ext-factor \
         --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast LLAMA_ARG_ROPE_FREQ_BASE LLAMA_ARG_ROPE_SCALING_TYPE \
         LLAMA_ARG_ROPE_SCALE LLAMA_ARG_ROPE_FREQ_SCALE",
    ),
    Setting::overriding(Metadata, "--override-kv"),
    Setting::overriding(Cache, CACHE_TYPES).logged_as(&["f16"]),
    Setting::overriding(Context, "-c --ctx-size LLAMA_ARG_CTX_SIZE"),
];

pub(super) const IN_THE_LOG: [(SettingId, &str); 12] = [
    (FlashAttention, r"llama_context: flash_attn += (\w+)"),
    (MicroBatch, r"llama_context: n_ubatch += (\d+)"),
    (Context, r"llama_context: n_ctx += (\d+)"),
    (Rope, r"llama_context: freq_base += ([\d.]+)"),
    (Cache, r"kv_cache.* K \((\w+)\):"),
    (Slots, r"initializing(?: slots)?, n_slots = (\d+)"),
    (Encoder, r"CLIP using (\w+) backend"),
    (Encoder, r"mtmd_backends: using (\w+)"),
    (Device, r"using device (\w+)"),
    (GpuLayers, r"offloaded (\d+)/\d+ layers to GPU"),
    (Layers, r"offloaded \d+/(\d+) layers to GPU"),
    (GpuBlocks, r"offloading (\d+) repeating layers to GPU"),
];
