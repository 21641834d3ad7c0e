//! Tells what a server sends only to keep a connection open from a part of its reply.

/// `bytes` start at the start of a line. Blank space, comments and Anthropic's `ping` count.
pub(crate) fn is_a_keep_alive(bytes: &[u8]) -> bool {
    let is_a_ping = |line: &[u8]| {
        let words = line.iter().filter(|byte| !byte.is_ascii_whitespace());
        [&b"event:ping"[..], br#"data:{"type":"ping"}"#].iter().any(|ping| words.clone().eq(*ping))
    };
    let says_nothing = |line: &[u8]| line.trim_ascii().is_empty() || line.starts_with(b":") || is_a_ping(line);
    let is_whole = bytes.ends_with(b"\n") || bytes.trim_ascii().is_empty();
    is_whole && bytes.split_inclusive(|&byte| byte == b'\n').all(says_nothing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_without_content_count() {
        for bytes in [":\n\n", ": ping\r\n\r\n", "\n", " ", "event: ping\ndata: {\"type\": \"ping\"}\n\n"] {
            assert!(is_a_keep_alive(bytes.as_bytes()), "{bytes:?}");
        }
        for bytes in [":\n\ndata: {}\n\n", ": pi", "{\"done\": false}\n", "event: message_start\n"] {
            assert!(!is_a_keep_alive(bytes.as_bytes()), "{bytes:?}");
        }
    }
}
