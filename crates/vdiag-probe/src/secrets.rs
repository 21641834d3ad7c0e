//! Keeps keys out of everything that is saved or shown.

use serde_json::Value;

/// Shorter values under a telling name are more likely settings, as in `MAX_TOKENS=4096`.
const SHORTEST_GUESS: usize = 12;

/// Hiding a few letters, or a word that clients send where no key is needed, would only mangle other text.
const SHORTEST_KEY: usize = 4;
const STAND_IN_KEYS: [&str; 4] = ["ollama", "lm-studio", "EMPTY", "none"];

/// Values that must not be written anywhere.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// `key`, and the values of those `variables` whose names suggest a secret.
    pub fn new(key: Option<&str>, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let is_telling = |name: &str| {
            name.to_uppercase().split('_').any(|word| ["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD"].contains(&word))
        };
        let guessed = variables.into_iter().filter(|(name, value)| value.len() >= SHORTEST_GUESS && is_telling(name));
        let mut values: Vec<String> = guessed.map(|(_, value)| value).chain(key.map(Into::into)).collect();
        values.retain(|value| value.len() >= SHORTEST_KEY && !STAND_IN_KEYS.contains(&value.as_str()));
        // One secret may contain another.
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(values)
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }

    pub fn hide_in(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.hide_in(field)),
            _ => {}
        }
    }
}
