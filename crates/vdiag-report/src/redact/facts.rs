//! Reduces free text to the fixed sentences that it matches. Nothing of the text itself comes out.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

pub(crate) const WITHHELD: &str = "[withheld]";

/// Phrases of vdiag's reasons and of servers' errors and logs. They are reported as they stand here.
const PHRASES: [&str; 74] = [
    "seems to be an OCR model",
    "the server wants another API key",
    "the server is limiting requests",
    "the server has no such model",
    "the server has no chat API at this address",
    "the server is not available",
    "the server is down",
    "the server failed",
    "the server exited",
    "the server refused the request",
    "the server declines",
    "the server did not recover",
    "the server counts far more tokens than an image of this size has",
    "the server could not parse its model's reply",
    "no server answers",
    "was not ready within",
    "the model takes no images",
    "the model does not load",
    "the model's output is NaN",
    "the model says that it has no image",
    "the model was still thinking",
    "the image did not reach the model",
    "the answer is no chat reply",
    "the reply holds no text",
    "the reply ended without its final message",
    "the reply did not end within",
    "the connection broke",
    "no token came within",
    "does not fit the context",
    "vdiag stopped the reply early",
    "Ollama's repeat guard ended the reply",
    "an earlier cell",
    "an ordinary request failed",
    "the vision encoder must run on",
    "control tokens",
    "replacement characters",
    "truncated or damaged",
    "this PDF needs a password",
    "the server stays broken",
    "something else had broken",
    "its schema forces it to",
    "too large",
    "a link that leads nowhere",
    "vdiag reads PNG, JPEG, WebP, GIF, BMP and TIFF images",
    "no NVIDIA driver was found",
    "non-finite",
    "CUDA error",
    "cuBLAS",
    "out of memory",
    "of memory, which is not free",
    "illegal memory access",
    "GGML_ASSERT",
    "SIGSEGV",
    "SIGABRT",
    "Segmentation fault",
    "panic",
    "unexpectedly stopped",
    "EOF",
    "unsupported value: NaN",
    "token repeat limit",
    "Unexpected empty grammar stack",
    "Failed to parse input",
    "failed to decode",
    "failed to load",
    "truncating input prompt",
    "invalid option provided",
    "disabling multimodal projector offload",
    "CLIP using CPU",
    "CLIP using CUDA",
    "CLIP using Vulkan",
    "mtmd_backends: using CPU",
    "mtmd_backends: using CUDA",
    "mtmd_backends: using Vulkan",
    "none of the model is on a GPU",
];

/// A part of each of vdiag's warnings, and what it says without its names and figures.
const WARNINGS: [(&str, &str); 24] = [
    ("turn this server's caches off", "The server's caches could not be turned off, so repeats may be fewer trials."),
    ("encoder ran on the CPU", "The vision encoder ran on the CPU, so this says nothing about f16 on a GPU."),
    ("never mention", "The server never mentions a variable that was set, so setting it probably changed nothing."),
    ("ignored the option", "The server's log says that it ignored an option."),
    ("cut a prompt", "The server cut a prompt to fit its context."),
    ("may have dropped it", "An image added so few tokens that the server may have dropped it."),
    ("from the server's cache", "An image came from the server's cache, so the vision encoder did not run for it."),
    ("may have cured the server", "The last prompt was so long that it may have cured the server."),
    ("did not recover", "When the suspect was sent a second time, the server did not recover."),
    ("Nothing inside the program", "Nothing inside the program was measured."),
    ("No vision graph ran", "No vision graph ran for a request: its image was cached or dropped."),
    ("emulation is incomplete", "The emulation is incomplete."),
    ("was emulated", "No product with a weight was emulated."),
    ("Untraced,", "Untraced, the server answered differently."),
    ("only the first is tested", "A file has several pages, and only the first was tested."),
    (
        "Another renderer",
        "vdiag rendered the pages of a PDF itself, and another renderer gives slightly different pixels.",
    ),
    ("also fails with good images", "The request also fails with good images, and a plain request does not."),
    ("may itself have broken", "The shape of the captured request may itself have broken the server."),
    ("broken before the first", "The server was broken before the first request."),
    ("captured for Ollama's API", "The request was captured for Ollama's API, and was put into OpenAI's."),
    ("thinking field", "An answer never left the thinking field."),
    ("did not pass on its runner's", "Ollama did not pass on its runner's error, which is in its log."),
    ("folder named manifests-v2", "Ollama needs a folder named manifests-v2 in its store, which is read-only."),
    ("still listens at", "A server that vdiag started could not be stopped."),
];

static ANY_PHRASE: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(PHRASES.map(regex::escape)).expect("every phrase is escaped"));

/// One ASCII glyph again and again, or one of a vocabulary's unused tokens.
static BARE_RUN: LazyLock<Regex> = LazyLock::new(|| {
    let letters: String = ('0'..='9').chain('A'..='Z').chain('a'..='z').map(|c| format!("|{c}{{8,}}")).collect();
    Regex::new(&format!(r"^\s*(?:[[:punct:]\s]*|(?:<unused\d{{1,4}}>|<pad>|<unk>)+{letters})\s*$"))
        .expect("it is valid")
});

/// `None` if `text` has no known phrase.
pub(super) fn phrases_in(text: &str) -> Option<String> {
    let found: Vec<&str> = ANY_PHRASE.matches(text).into_iter().map(|index| PHRASES[index]).collect();
    match found[..] {
        [] => None,
        [only] if only == text => Some(only.into()),
        _ => Some(format!("[withheld, but for: {}]", found.join("; "))),
    }
}

pub(super) fn reduced(text: &Option<String>) -> Option<String> {
    text.as_deref().map(|text| phrases_in(text).unwrap_or(WITHHELD.into()))
}

pub(super) fn warnings(warnings: &[String]) -> Vec<String> {
    let said = |warning: &String| WARNINGS.iter().find(|(part, _)| warning.contains(part)).map(|(_, said)| *said);
    warnings.iter().map(|warning| said(warning).unwrap_or(WITHHELD).into()).collect()
}

/// A garbled reply may begin well, and a repeated word may be a name, so only a bare run of glyphs stays.
pub(super) fn reply(text: &str, is_a_glyph_run: bool) -> String {
    if text.is_empty() || (is_a_glyph_run && BARE_RUN.is_match(text)) { text } else { WITHHELD }.into()
}

/// What a check's fault means.
pub(super) fn meaning_of(fault: &str) -> Option<&'static str> {
    Some(match fault {
        "ignored-image" => "The server takes images, and the model does not see them.",
        "blind" => "The images are counted, and the model names nothing in them.",
        "stale-image" => "Answers were about an earlier image, so a cache is stale.",
        "leaked-image" => "An answer named another request's image.",
        "dropped-image" => "The server drops an image, and answers all the same.",
        "merged-images" => {
            "Several images in one request cost less than they do one by one, so one is dropped or merged."
        }
        "lost-image" => "Among several images, the model says that it has none.",
        "fails-with-several" => "Each image passes alone, and a request with several fails.",
        "shrunk-image" => "The server shrinks images, and does not say so.",
        "overcounted-image" => "The server counts more tokens for an image than the model makes.",
        "count-follows-bytes" => "The server counts an image's base64 as text.",
        "cut-prompt" => "The server cuts prompts, and does not say so.",
        "invented-image" => "The model described an image that the server never fetched.",
        "url-ignored" => "The server accepts a URL, and the model does not get its image.",
        "url-fails" => "The server fails on a URL.",
        "format-fails" => "The image fails in one format.",
        "fails-at-size" => "An image fails at one size.",
        "fails-at-length" => "A request fails at one length of its prompt.",
        "comes-and-goes" => "The same request both passes and fails.",
        "reply-loop" => "A long reply begins to loop.",
        _ => return None,
    })
}
