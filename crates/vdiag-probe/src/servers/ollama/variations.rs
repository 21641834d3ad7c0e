//! The settings of Ollama that a comparison changes, and how its log shows them beyond llama.cpp's own lines.

use vdiag_record::SettingId::{self, *};

use crate::setting::{Needs, Setting};

pub(super) static SETTINGS: [Setting; 11] = [
    Setting::variable(Graphs, "GGML_CUDA_DISABLE_GRAPHS", "1").needing(Needs::Device("cuda")),
    Setting::variable(Graphs, "GGML_VK_DISABLE_GRAPH_OPTIMIZE", "1").needing(Needs::Device("vulkan")),
    Setting::variable(Fusion, "GGML_CUDA_DISABLE_FUSION", "1").needing(Needs::Device("cuda")),
    Setting::variable(Fusion, "GGML_VK_DISABLE_FUSION", "1").needing(Needs::Device("vulkan")),
    Setting::variable(Slots, "OLLAMA_NUM_PARALLEL", "1").logged_as(&["1"]),
    Setting::variable(FlashAttention, "OLLAMA_FLASH_ATTENTION", "0").logged_as(&["disabled", "false", "0"]),
    // Models that attend both ways need a whole image in one.
    Setting::option(MicroBatch, "num_batch", 16).logged_as(&["16"]).that_may_fail(),
    Setting::option(GpuLayers, "num_gpu", 0).needing(Needs::AGpu).logged_as(&["0"]),
    // Single tokens go through other kernels than a batch does.
    Setting::option(MicroBatch, "num_batch", 1).logged_as(&["1"]).for_the_noise(),
    Setting::overriding(Cache, "OLLAMA_KV_CACHE_TYPE").logged_as(&["f16"]),
    Setting::overriding(Context, "OLLAMA_CONTEXT_LENGTH"),
];

pub(super) const IN_THE_LOG: [(SettingId, &str); 6] = [
    (Slots, r"Operation:commit .* Parallel:(\d+)"),
    (MicroBatch, r"Operation:commit .* BatchSize:(\d+)"),
    (FlashAttention, r"Operation:commit .* FlashAttention:(\w+)"),
    (Cache, r"Operation:commit .* KvCacheType:(\w+)"),
    (Slots, r"--parallel (\d+) --port"),
    (Device, r#"msg="inference compute" .*library=((?i)cuda|rocm|vulkan|metal)"#),
];
