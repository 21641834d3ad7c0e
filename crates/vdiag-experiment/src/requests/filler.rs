//! Words that only make a prompt longer.

use vdiag_probe::{ChatRequest, MessagePart, filler};

/// What a saved prompt has in their place.
fn placeholder(count: usize) -> String {
    format!("[{count} words of filler]")
}

/// Starts the prompt with `count` words. In the saved prompt, `gap` follows their placeholder.
pub fn before_the_prompt(mut request: ChatRequest, count: usize, gap: &str) -> ChatRequest {
    if count > 0
        && let Some(prompt) = request.prompt_mut()
    {
        let summary = format!("{}{gap}{prompt}", placeholder(count));
        *prompt = format!("{}\n\n{prompt}", filler(count));
        request.summary = Some(summary);
    }
    request
}

pub(crate) fn before_the_image(mut request: ChatRequest, count: usize) -> ChatRequest {
    request.summary = Some(format!("{} [image] {}", placeholder(count), request.unsent().request.prompt));
    request.messages[0].parts.insert(0, MessagePart::Text(filler(count)));
    request
}
