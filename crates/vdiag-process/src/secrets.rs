//! Keeps keys out of everything that is saved or shown.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use vdiag_record::{Attempt, Reason, Request, Server, Step, Warning, Worded};

use crate::credentials::{HIDDEN, credentials_in, with_only_plain_words};

/// Shorter values under a telling name are more likely settings, as in `MAX_TOKENS=4096`.
const SHORTEST_GUESS: usize = 12;

/// Hiding a few letters, or a word that clients send where no key is needed, would only mangle other text.
const SHORTEST_KEY: usize = 4;
const PLACEHOLDER_KEYS: [&str; 4] = ["ollama", "lm-studio", "EMPTY", "none"];

/// Some gateways take a key in the body of a request.
const KEY_FIELDS: [&str; 4] = ["api_key", "apikey", "access_token", "authorization"];

/// Values that must not be written anywhere.
#[derive(Clone, Default)]
pub struct Secrets {
    /// The longest first, since one may contain another.
    values: Vec<String>,
    /// Lines for a shell, each with what is shown in its place.
    lines: Vec<(String, String)>,
}

impl Secrets {
    /// `key`, and the values of those `variables` whose names suggest a secret.
    pub fn new(key: Option<&str>, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let is_telling = |name: &str| {
            name.to_uppercase().split('_').any(|word| ["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD"].contains(&word))
        };
        let guessed = variables.into_iter().filter(|(name, value)| value.len() >= SHORTEST_GUESS && is_telling(name));
        Self::default().with_values(guessed.map(|(_, value)| value).chain(key.map(Into::into)))
    }

    fn with_values(mut self, values: impl IntoIterator<Item = String>) -> Self {
        let is_a_key = |value: &String| value.len() >= SHORTEST_KEY && !PLACEHOLDER_KEYS.contains(&value.as_str());
        self.values.extend(values.into_iter().filter(is_a_key));
        self.values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        self
    }

    /// Those of both.
    pub fn and(mut self, other: Self) -> Self {
        self.lines.extend(other.lines);
        self.with_values(other.values)
    }

    /// Adds the credentials among the words of `command`.
    pub fn with_those_in(self, command: &[String]) -> Self {
        self.with_values(credentials_in(command))
    }

    /// For a command that only has a job to do, so that nobody needs to read all of it.
    pub fn with_the_line_of(mut self, command: &[String]) -> Self {
        if let [_, flag, line] = command
            && ["-c", "/C"].contains(&flag.as_str())
        {
            self.lines.push((line.clone(), with_only_plain_words(line)));
        }
        self
    }

    pub fn hide(&self, text: &str) -> String {
        let text = self.lines.iter().fold(text.to_owned(), |text, (line, shown)| text.replace(line, shown));
        self.values.iter().fold(text, |text, secret| text.replace(secret, HIDDEN))
    }

    /// For what a command has printed, which may repeat any of its words.
    pub(crate) fn hide_in_output(&self, text: &str) -> String {
        let mut text = self.hide(text);
        for (line, shown) in &self.lines {
            let words = line.split(|c: char| c.is_whitespace() || "'\"=;".contains(c));
            for word in words.filter(|word| word.len() >= SHORTEST_KEY && !shown.contains(word)) {
                text = text.replace(word, HIDDEN);
            }
        }
        text
    }

    /// For a request that is to be sent again. What lets one fetch its images' URLs is hidden too.
    pub fn hide_in_json(&self, json: &str) -> String {
        static IN_A_URL: LazyLock<Regex> = LazyLock::new(|| {
            let user = r#"("https?:\\?/\\?/)[^/@"\s]+(@)"#;
            let signature = r#"((?:[?&]|\\u0026)[\w-]*(?:sig|signature|token|key|credential)=)[^&"\\\s]+"#;
            Regex::new(&format!("(?i){user}|{signature}")).expect("it is valid")
        });
        static IN_A_FIELD: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(&format!(r#"(?i)("(?:{})"\s*:\s*")[^"\\]+""#, KEY_FIELDS.join("|"))).expect("it is valid")
        });
        let json = IN_A_FIELD.replace_all(json, "${1}[hidden]\"").into_owned();
        let hidden = self.values.iter().fold(json, |json, secret| {
            if secret.len() >= SHORTEST_GUESS {
                json.replace(secret, "[hidden]")
            } else {
                // So few letters occur by chance in a prompt or in base64, so only a whole string counts.
                json.replace(&format!("\"{secret}\""), "\"[hidden]\"")
            }
        });
        IN_A_URL.replace_all(&hidden, "${1}${3}hidden${2}").into()
    }

    pub fn hide_in_words(&self, words: &[String]) -> Vec<String> {
        words.iter().map(|word| self.hide(word)).collect()
    }

    pub fn hide_in(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.hide_in(field)),
            _ => {}
        }
    }

    pub fn hide_in_request(&self, request: &mut Request) {
        request.prompt = self.hide(&request.prompt);
        for (name, value) in &mut request.options {
            if KEY_FIELDS.contains(&name.to_lowercase().as_str()) {
                *value = HIDDEN.into()
            } else {
                self.hide_in(value)
            }
        }
    }

    /// A server may echo a key in a reply or an error, and a command may hold one.
    pub fn hide_in_attempt(&self, attempt: &mut Attempt) {
        self.hide_in_warnings(&mut attempt.warnings);
        attempt.server.iter_mut().for_each(|server| self.hide_in_server(server));
        attempt.steps.iter_mut().for_each(|step| self.hide_in_step(step));
    }

    pub fn hide_in_warnings(&self, warnings: &mut [Worded<Warning>]) {
        for warning in warnings {
            *warning = warning.map_texts(|text| self.hide(text));
        }
    }

    pub fn hide_in_reason(&self, reason: &Option<Worded<Reason>>) -> Option<Worded<Reason>> {
        Some(reason.as_ref()?.map_texts(|text| self.hide(text)))
    }

    pub fn hide_in_server(&self, server: &mut Server) {
        self.hide_in_texts(server.command.iter_mut().chain(server.env.values_mut()));
        self.hide_in_texts(server.log_tail.iter_mut().chain(&mut server.log_at_failure));
        self.hide_in_texts(server.version.iter_mut().chain(&mut server.model));
    }

    pub fn hide_in_step(&self, step: &mut Step) {
        self.hide_in_request(&mut step.request);
        self.hide_in_texts(&mut step.request.expect);
        // A key that a reply repeats would still be there, token by token.
        let spelt: String = step.tokens.iter().map(|token| token.token.as_str()).collect();
        if self.hide(&spelt) != spelt {
            step.tokens.clear();
        }
        step.reason = self.hide_in_reason(&step.reason);
        if let Some(reply) = &mut step.reply {
            self.hide_in_texts([&mut reply.text, &mut reply.thinking, &mut reply.tool_calls]);
            self.hide_in_texts(reply.error.iter_mut().chain(&mut reply.finish_reason));
        }
        step.unconstrained.iter_mut().chain(&mut step.text_alone).for_each(|step| self.hide_in_step(step));
    }

    fn hide_in_texts<'a>(&self, texts: impl IntoIterator<Item = &'a mut String>) {
        for text in texts {
            *text = self.hide(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_request_loses_its_credentials_and_nothing_else() {
        let hide = |json: &str| Secrets::new(Some("test"), []).hide_in_json(json);
        let sound = r#"["the latest test", "AAtestAA", "https://a.test/b@c.png?size=2", "me@a.test"]"#;
        assert_eq!(hide(sound), sound);
        assert_eq!(hide(r#"{"api_key": "test"}"#), r#"{"api_key": "[hidden]"}"#);
        assert_eq!(
            hide(r#"["https://me:pass@a.test/b?X-Amz-Signature=12\u0026sig=34&size=2"]"#),
            r#"["https://hidden@a.test/b?X-Amz-Signature=hidden\u0026sig=hidden&size=2"]"#
        );
    }
}
