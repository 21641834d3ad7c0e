//! The words that a redacted result may hold. A name stays only if it is made of these, single letters and numbers.

use std::collections::HashSet;
use std::sync::LazyLock;

const LONGEST_NAME: usize = 200;
const LONGEST_NUMBER: usize = 8;

/// None of them names a secret or free text, so a setting with such a name loses its value.
const WORDS: [&str; 8] = [
    // vdiag's commands, options and fixed names.
    "for vdiag activations tokens pattern probe trace matrix bisect hunt scan repair report axis size region layers all \
     api budget cache cell compute cublas device direction emulate engine enough exact factor fail force format from \
     good grid json log margin match max model no offset on option out output pixels promote redact repeats reset \
     resume samples scale seed sequence served shard split startup step timeout to tries type url weights where \
     checker stripes rings noise horizontal vertical diagonal suspect text image sees isolation delivery sizes reply \
     loop poison once flaky after command filler kept in words at less cells blank the is none row sticky any glyph run \
     gibberish empty crash hang rejected wrong miscounted truncated marginal overflows green blue red yellow triangle \
     square circle cross broken off inline png jpeg webp redirect query odd large wide tall tiny dot file padded more \
     short long longer across edges rest not sent prediction reference forced acc sums gemms trigger closest reduced \
     comes closest without spoiling of ceiling lane goes non finite line writing template kwargs logprobs ignored stale leaked dropped shrunk overcounted invented blind fails cut count follows bytes length and \
     multi same two merged lost with several images request messages options parts properties tools own response schema \
     grammar choice dpi longest side method rescale tolerance stress baseline strict page \
     diagnose overflow was traced verbose garbage when under too every language bad poisoned earlier fixed \
     stored encoder reload larger smaller shorter other limit compare counts by stop one time part right newest restart wider \
     only untraced fusion graphs optimize reordering coopmat block known answers answer requests fact copy depth top \
     bottom recompute segments operands save nearest hamming fattn swiglu geglu erf argsort bars stretching cropping lanczos bilinear bicubic antialiasing mean std tiles heads dimensions quick relu exif turned transparency \
     original setting differs against bicycle train capital history together second own higher parser tokenizer attachment route overrides theta slow fast beta",
    // Tensors and ggml's operations.
    "blocks blk patch embed embd position positions attn mlp ffn qkv gate up down scores mix inputs activation residual \
     downsample pooled input deepstack projector weight bias mm fc ln norm pre post proj merger visual vision enc dec exps shexp inp ssm conv \
     mul mat id add sub div rms soft flash ext glu unary gelu silu rope cpy cont get set rows im col kq kqv node leaf \
     cur qcur kcur vcur view reshaped permuted transposed result config clip layer eps epsilon \
     aten mx addmm bmm matmul linear pow softmax self lm head embeds connector modality projection modal decoder wi wo \
     layernorm rotary emb rowparallellinear columnparallellinear qkvparallellinear mergedcolumnparallellinear",
    // Number formats, hardware and platforms.
    "cdna rdna tq nvfp bf tf fp iq xs xxs nl mxfp awq gptq cpu gpu cuda blas vulkan metal mtl rocm hip sycl opencl musa avx neon portable \
     linux macos windows aarch arm volta turing ampere ada hopper blackwell pascal nvidia geforce rtx gtx ti super \
     tesla quadro laptop generation sxm pcie hbm gb nvl pro amd epyc ryzen intel xeon core processor apple tm gold platinum",
    // Servers.
    "mlx vlm ollama llama cpp server cli mtmd completion serve create vllm sglang lm studio tgi openai transformers python sh \
     env exe cmd docker podman modelfile gguf safetensors toml rc dev",
    // Their settings.
    "ggml vk omp bind nobind compile compilation mmq mmproj ctx ngl np fa ub ubatch batch parallel threads port host jinja warmup offload keep alive kv ctk ctv \
     num predict attention temperature top min repeat penalty presence frequency last think thinking enable disable \
     cloud reasoning effort dtype float bfloat len prefix caching radix eager enforce visible devices backend context debug \
     new graphs fusion fit ram auto true false unset default low medium high release version quant main hf \
     mmap mlock numa freq base scaling yarn orig ts sm mg ot override tensor op kvo nkvo kvu cram cb batching swa full slots \
     slot sps similarity reuse shift checkpoints ctxcp idle cmoe ncmoe draft spec md ngld ngram lora scaled repack dio io tb \
     lv verbosity temp samplers dry xtc mirostat typical embedding embeddings pooling webui metrics mode memory utilization \
     disabled enabled decode running speculative quantization tp chunked prefill seqs batched trust remote code mem fraction static models loaded sched spread",
    // Architectures and projectors, as llama.cpp and transformers name them.
    "afmoe apertus arcee arctic baichuan bailingmoe bert bitnet bloom chameleon chatglm cogvlm cohere coder dbrx deci dense \
     dots dream eagle ernie eurobert exaone falcon gpt gptj gptneox granitehybrid granitemoe grok hunyuan internlm jais jamba \
     janus jina kimi kimivl lfm lightonocr llada mamba mimo minimax mllama modern mpt nemotron next nomic olmo olmoe openelm \
     orion oss pangu phimoe plamo rwkv smollm stablelm starcoder vlmoe resampler adapter ldp ldpv siglip ultravox voxtral \
     encoder uv nv",
    // Why a reply ended.
    "stop eos abort error tool calls content filter end turn load unload",
    // Public models.
    "qwen vl gemma llava idefics smolvlm smol minicpm internvl pixtral mistral phi glm ocr paddleocr deepseek moondream \
     unified moe granite instruct it chat latest mini small base unsloth org google huggingfacetb",
];

/// These have a word that could also name a secret or a prompt.
const WHOLE_NAMES: [&str; 10] = [
    "token-count",
    "no-prompt-cache",
    "shorter-prompt",
    "prompt",
    "prompt-length",
    "cut-prompt",
    "cache_prompt",
    "token_embd.weight",
    "--first-token-timeout",
    "--no-cache-prompt",
];

static KNOWN: LazyLock<HashSet<&str>> = LazyLock::new(|| WORDS.iter().flat_map(|words| words.split(' ')).collect());

pub(super) fn is_known(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " ._-:,=+(){}".contains(c);
    let is_a_word = |word: &str| word.len() <= 1 || KNOWN.contains(word.to_ascii_lowercase().as_str());
    WHOLE_NAMES.contains(&name)
        || (name.len() <= LONGEST_NAME
            && name.chars().all(is_plain)
            && name.split(|c: char| !c.is_ascii_alphabetic()).all(is_a_word)
            && name.split(|c: char| !c.is_ascii_digit()).all(|number| number.len() <= LONGEST_NUMBER))
}

/// Whether it could be a hash, or a time, of that many characters.
pub(super) fn is_of(text: &str, length: usize, letters: &str) -> bool {
    text.len() == length && text.chars().all(|c| c.is_ascii_digit() || letters.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_only_if_every_word_is_known() {
        for name in
            ["blocks.31.mlp.down", "v.blk.11.ffn_down.weight", "qwen2.5vl:3b", "GGML_CUDA_CUBLAS_COMPUTE_TYPE=f32"]
        {
            assert!(is_known(name), "{name}");
        }
        for name in ["qwen-acme", "blocks/1", "HF_TOKEN", "--api-key", "4111111111111111", "李", "DB_PASS=1"] {
            assert!(!is_known(name), "{name}");
        }
    }
}
