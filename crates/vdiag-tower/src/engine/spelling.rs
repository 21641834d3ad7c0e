//! Profiles as people type them: `"F16"`, `"1024"`, `1024.0`, `"True"`, `max-pixels`.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// What lies under these keys is prose or a name, and stays as it is.
const FREE_TEXT: [&str; 6] = ["about", "checked", "based_on", "refuses", "remedies", "unmodelled"];

type Edits = Vec<(Range<usize>, String)>;

/// `text` in the usual spelling, line for line. `None` if it has no keys. What is not TOML is left for the parser to refuse.
pub(super) fn as_usual(text: &str) -> Option<String> {
    let (mut text, mut edits) = (text.to_owned(), Edits::new());
    match DeTable::parse(&text) {
        Ok(root) if root.get_ref().is_empty() => return None,
        Ok(root) => in_table(root.get_ref(), &mut edits),
        Err(_) => {}
    }
    edits.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
    edits.into_iter().for_each(|(span, usual)| text.replace_range(span, &usual));
    Some(text)
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn in_table(table: &DeTable, edits: &mut Edits) {
    for (key, value) in table {
        let usual = key.get_ref().replace('-', "_");
        if !FREE_TEXT.contains(&usual.as_str()) {
            in_value(value, edits);
        }
        if usual != *key.get_ref().as_ref() && is_word(&usual) {
            edits.push((key.span(), usual));
        }
    }
}

fn in_value(value: &Spanned<DeValue>, edits: &mut Edits) {
    match value.get_ref() {
        DeValue::Table(table) => in_table(table, edits),
        DeValue::Array(items) => items.iter().for_each(|item| in_value(item, edits)),
        DeValue::Float(number) => {
            edits.extend(number.as_str().strip_suffix(".0").map(|whole| (value.span(), whole.into())))
        }
        DeValue::String(text) if is_word(text.trim()) => {
            let word = text.trim().to_lowercase();
            let bare = word
                .parse::<u64>()
                .map(|number| number.to_string())
                .or(word.parse::<bool>().map(|truth| truth.to_string()));
            edits.push((value.span(), bare.unwrap_or(format!("\"{word}\""))));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_respelt_and_prose_is_not() {
        let typed = "about = 'F16'\n[pixels]\nmax-pixels = ' 1024'\nmin_pixels = 4.0\nexif = 'True'\n[[when]]\nhardware = ['TURING']";
        let usual = "about = 'F16'\n[pixels]\nmax_pixels = 1024\nmin_pixels = 4\nexif = true\n[[when]]\nhardware = [\"turing\"]";
        assert_eq!(as_usual(typed).unwrap(), usual);
        assert_eq!(as_usual("# nothing\n"), None);
    }
}
