//! Stray signs and blank lines, where a reply has too few of them, or too few words, for the network.

use vdiag_record::Reply;

use super::features::LENGTHS;

/// So many tokens of sound text are nearly always enough for the network to read.
const TOKENS_FOR_A_PHRASE: u64 = 12;
/// A reply with more characters other than spaces is left to the network.
const MOST_VISIBLE: usize = 64;

/// Whether the limit cut it while it was too short to judge and no plain phrase, although it had room for one.
pub(super) fn has_little_for_its_tokens(reply: &Reply) -> bool {
    let text = &reply.text;
    let is_too_short = text.chars().filter(|c| !c.is_whitespace()).nth(LENGTHS.start() - 1).is_none();
    let begins_plainly = text.trim_start().starts_with(|c: char| c.is_alphanumeric() || "{[\"".contains(c));
    let is_plain = || begins_plainly && !text.contains('\n') && !text.contains("  ");
    let has_only_text = reply.thinking.is_empty() && reply.tool_calls.is_empty();
    reply.was_cut()
        && reply.completion_tokens >= Some(TOKENS_FOR_A_PHRASE)
        && has_only_text
        && is_too_short
        && !is_plain()
}

/// Whether it begins with a token that begins no text. A GPU runs the prompt on other kernels than the tokens after it,
/// so the first token alone may come from NaN. That is among the vocabulary's first: a byte, sign, digit or capital.
pub(super) fn begins_with_a_stray_token(reply: &Reply) -> bool {
    let mut chars = if reply.thinking.is_empty() { reply.text.chars() } else { reply.thinking.chars() };
    let Some(first) = chars.next().filter(|first| !first.is_whitespace()) else { return false };
    let (rest, is_set_apart) = (chars.as_str().trim_start_matches(' '), chars.as_str().starts_with(' '));
    let begins_a_sentence = matches!(rest.as_bytes(), [b'A'..=b'Z', b'a'..=b'z', ..] | [b'A' | b'I', b' ', ..]);
    match first {
        '\0'..='\x1F' | '\x7F' | char::REPLACEMENT_CHARACTER => true,
        // An image in Markdown.
        '!' if rest.starts_with('[') => false,
        '!' | '%' | '&' | ')' | ',' | '.' | ':' | ';' | '=' | '?' | '@' | ']' | '^' | '}' => true,
        'A' | 'I' if is_set_apart => false,
        _ => first.is_ascii_alphanumeric() && begins_a_sentence,
    }
}

/// How many oddities a short reply has.
pub(super) fn oddities(text: &[char]) -> usize {
    if text.iter().filter(|c| !c.is_whitespace()).nth(MOST_VISIBLE).is_some() {
        return 0;
    }
    let text: String = text.iter().filter(|&&c| c != '\r').collect();
    let checks = [has_a_gap, has_loose_words, has_misplaced_signs];
    stray_punctuation(&text) + checks.iter().filter(|has| has(&text)).count()
}

/// How many lines begin with a sign that only ever follows something.
fn stray_punctuation(text: &str) -> usize {
    let is_stray = |line: &str| {
        let rest = line.trim_start_matches([':', ',', ';']);
        let signs = &line[..line.len() - rest.len()];
        // Smileys, the rules of a table, fields of reStructuredText, containers of Markdown, comments of Lisp and empty cells of CSV.
        let has_a_use = signs == ":" && rest.starts_with(|c: char| c.is_ascii_alphabetic() || "-)(=".contains(c))
            || signs.starts_with(":::") && rest.trim_start().chars().all(char::is_alphabetic)
            || signs.starts_with(';') && rest.contains(char::is_alphabetic)
            || signs.starts_with(',') && line.matches(',').count() >= 2 && rest.starts_with(char::is_alphanumeric);
        !signs.is_empty() && !has_a_use || line.starts_with(". ") && !line.starts_with(". .")
    };
    let lines = || text.lines().map(str::trim).filter(|line| is_stray(line));
    // Definition lists, batch files and code with leading commas have several such lines, but with words in them.
    let is_bare = |line: &&str| !line.contains(char::is_alphanumeric);
    lines().filter(is_bare).count() + usize::from(lines().any(|line| !is_bare(&line)))
}

/// Three blank lines in a row.
fn has_a_gap(text: &str) -> bool {
    let lines: Vec<&str> = text.split('\n').collect();
    lines.windows(5).any(|five| five[1..4].iter().all(|line| line.trim().is_empty()))
}

/// A token from the middle of a sentence stands alone on a line, with its space still before it.
fn has_loose_words(text: &str) -> bool {
    let is_loose = |word: &str| word.starts_with(char::is_lowercase) && word.chars().all(char::is_alphabetic);
    let ended = text.rsplit_once('\n').map_or("", |(ended, _)| ended);
    ended.lines().skip(1).filter_map(|line| line.strip_prefix(' ')).any(is_loose)
}

/// Signs stand where neither prose nor code has them.
fn has_misplaced_signs(text: &str) -> bool {
    let chars: Vec<char> = text.chars().chain([' '; 2]).collect();
    let is_misplaced = |four: &[char]| match *four {
        [before, ',', after, ' '] => before.is_lowercase() && after.is_ascii_digit(),
        [before, '\'', 's', ' '] => ":,;".contains(before),
        [':', ' ', ':', after] => after == ' ' || after == '.',
        [':', '!', after, _] | ['!', ':', after, _] => !after.is_alphabetic(),
        [before, ':', ':', after] => {
            before.is_alphanumeric() && (after == ':' || after == ',') || before == ':' && after.is_ascii_digit()
        }
        [',', ':' | '.', after, _] | [':', ',', after, _] => !after.is_alphanumeric() && !".])'\"".contains(after),
        _ => false,
    };
    chars.windows(4).any(is_misplaced)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_first_token_is_told_from_the_ways_in_which_a_text_begins() {
        let is_stray = |text: &&str| begins_with_a_stray_token(&Reply { text: (*text).into(), ..Reply::default() });
        let stray = [
            "\u{14} This is",
            "\u{FFFD}Ein Kreis",
            "?The image",
            "! A cat",
            "@这是",
            "GThe image",
            "4 The page",
            "3A cat",
        ];
        assert_eq!(stray.iter().find(|text| !is_stray(text)), None);
        let sound = [
            "",
            " The",
            "\nThe",
            "A Roman coin",
            "I Love It",
            "4",
            "4 cats",
            "1. Red",
            "{\"a\"",
            "# Title",
            "![Figure 1](a.png)",
            "OK",
            "GPUs",
            "这是",
        ];
        assert_eq!(sound.into_iter().find(is_stray), None);
    }
}
