//! Keeps the names that are known to be safe, and numbers the others, so that what was equal stays equal.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use serde_json::Value;

use super::facts::WITHHELD;
use super::vocabulary::{is_known, is_of};
use crate::format::may_be_one_file;

/// What vdiag calls the images that it makes begins with one of these.
const DRAWN: [&str; 15] = [
    "a line of text",
    "a red circle",
    "a green triangle at",
    "a blue square at",
    "a yellow cross at",
    "the image",
    "all blank",
    "vdiag pattern ",
    "checker --",
    "stripes --",
    "rings --",
    "noise --",
    "page --",
    "blank --",
    "trigger.png",
];
/// A value with more digits could be a telephone number or an account.
const MOST_DIGITS: usize = 8;

#[derive(Default)]
pub(super) struct Names {
    others: HashMap<String, String>,
    /// By path and by hash.
    images: HashMap<String, String>,
    image_count: usize,
    /// The paths that end in each name.
    paths: HashMap<String, Vec<String>>,
}

impl Names {
    /// For a name that vdiag or a server gave, such as a tensor's.
    pub(super) fn name(&mut self, name: &str) -> String {
        if is_known(name) && digits(name) <= MOST_DIGITS { name.into() } else { self.numbered(name) }
    }

    /// For a search's point, which may list many sizes or GEMMs.
    pub(super) fn point(&mut self, label: &str) -> String {
        if is_known(label) { label.into() } else { self.numbered(label) }
    }

    pub(super) fn numbered(&mut self, name: &str) -> String {
        let number = self.others.len() + 1;
        self.others.entry(name.into()).or_insert_with(|| format!("name-{number}")).clone()
    }

    pub(super) fn optional(&mut self, name: &Option<String>) -> Option<String> {
        name.as_deref().map(|name| self.name(name))
    }

    pub(super) fn all(&mut self, names: &[String]) -> Vec<String> {
        names.iter().map(|name| self.name(name)).collect()
    }

    pub(super) fn keys<T, U>(
        &mut self,
        map: &BTreeMap<String, T>,
        mut shown: impl FnMut(&mut Self, &str, &T) -> U,
    ) -> BTreeMap<String, U> {
        map.iter().map(|(key, value)| (self.name(key), shown(self, key, value))).collect()
    }

    /// For what a user typed: a word, a model or a path. A path loses its folders.
    pub(super) fn typed(&mut self, text: &str) -> String {
        if let Some(image) = self.images.get(text) {
            return image.clone();
        } else if let Some(url) = on_loopback(text) {
            return url;
        }
        let last = text.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next().unwrap_or(text);
        let is_an_image = [".png", ".jpeg", ".webp"].iter().any(|ending| last.to_lowercase().ends_with(ending));
        let is_an_address = last
            .split(['=', ':'])
            .any(|part| part.parse().is_ok_and(|host: Ipv4Addr| !host.is_loopback() && !host.is_unspecified()));
        let is_a_person = last.contains(' ') && last.contains(char::is_uppercase);
        let name = if is_an_image || is_an_address || is_a_person { self.numbered(last) } else { self.name(last) };

        // Two files of one name stay apart.
        let paths = self.paths.entry(name.clone()).or_default();
        let place = paths.iter().position(|path| may_be_one_file(path, text)).unwrap_or_else(|| {
            paths.push(text.into());
            paths.len() - 1
        });
        if place == 0 { name } else { format!("folder-{}/{name}", place + 1) }
    }

    /// The value of a variable or an option. Under a name that is not known it may be a secret, however it looks.
    pub(super) fn setting(&mut self, name: &str, value: &Value) -> Value {
        if is_known(name) && name != "prompt" { self.value(value) } else { WITHHELD.into() }
    }

    /// Any axis keeps values such as `on` and `f16`, since they are the point of a matrix.
    pub(super) fn axis_value(&mut self, axis: &str, value: &Value) -> Value {
        let label = vdiag_record::label(value);
        if axis == "suspect" {
            self.image(&label, None).into()
        } else if is_known(axis) || (digits(&label) < MOST_DIGITS / 2 && !label.contains(char::is_uppercase)) {
            self.value(value)
        } else {
            self.numbered(&label).into()
        }
    }

    pub(super) fn axis_label(&mut self, axis: &str, label: &str) -> String {
        vdiag_record::label(&self.axis_value(axis, &label.into()))
    }

    fn value(&mut self, value: &Value) -> Value {
        match value {
            Value::Null | Value::Bool(_) => value.clone(),
            Value::Number(number) if is_known(&number.to_string()) => value.clone(),
            Value::String(text) => self.typed(text).into(),
            Value::Array(items) if items.iter().all(Value::is_string) => {
                self.command(&items.iter().map(vdiag_record::label).collect::<Vec<_>>()).into()
            }
            _ => self.numbered(&value.to_string()).into(),
        }
    }

    /// What follows an option that is not known goes with it, up to the next option.
    pub(super) fn command(&mut self, words: &[String]) -> Vec<String> {
        let mut is_withheld = false;
        let shown = |word: &String| {
            let is_an_option = word.starts_with('-') && !word.contains(' ');
            if is_an_option {
                is_withheld = !is_known(word) || word == "-p";
            }
            match word.as_str() {
                "--prompt" | "--expect" => word.clone(),
                _ if is_withheld => WITHHELD.into(),
                _ => match word.split_once('=').filter(|(name, value)| value.contains('/') && is_a_setting(name)) {
                    Some((name, path)) => format!("{name}={}", self.typed(path)),
                    None => self.typed(word),
                },
            }
        };
        words.iter().map(shown).collect()
    }

    /// One name for each content, where its hash is known.
    pub(super) fn image(&mut self, path: &str, sha256: Option<&str>) -> String {
        if path == "the prompt" || (DRAWN.iter().any(|start| path.starts_with(start)) && is_known(path)) {
            return path.into();
        }
        let identity = sha256.filter(|hash| !hash.is_empty()).unwrap_or(path);
        let name = self.images.get(identity).cloned().unwrap_or_else(|| self.next_image());
        // A copy that was saved anew has the same path, and must not take its name.
        for key in [identity, path] {
            self.images.entry(key.into()).or_insert_with(|| name.clone());
        }
        name
    }

    /// For a captured request, which may have no image.
    pub(super) fn request(&mut self, path: &str) -> String {
        let number = self.images.values().filter(|name| name.starts_with("request-")).count() + 1;
        self.images.entry(path.into()).or_insert_with(|| format!("request-{number}")).clone()
    }

    /// It remembers nothing, since a scan may have millions of rows.
    pub(super) fn image_of_a_row(&mut self, path: &str) -> String {
        self.images.get(path).cloned().unwrap_or_else(|| self.next_image())
    }

    fn next_image(&mut self) -> String {
        self.image_count += 1;
        format!("image-{}", self.image_count)
    }
}

/// Whether it is a known option or variable, and not the start of a path or a URL.
fn is_a_setting(name: &str) -> bool {
    !name.contains(['/', ' ']) && is_known(name)
}

fn digits(text: &str) -> usize {
    text.chars().filter(char::is_ascii_digit).count()
}

/// The address without its path, if it names no machine.
pub(super) fn on_loopback(url: &str) -> Option<String> {
    let address = url.strip_prefix("http://").unwrap_or(url).split('/').next()?;
    let (host, port) = address.rsplit_once(':')?;
    let scheme = if url.starts_with("http://") { "http://" } else { "" };
    let is_loopback = ["127.0.0.1", "localhost", "[::1]"].contains(&host) && port.parse::<u16>().is_ok();
    is_loopback.then(|| format!("{scheme}{address}"))
}

/// The hash of public or private weights tells nothing of them.
pub(super) fn hash(text: &str) -> String {
    if [40, 64].into_iter().any(|length| is_of(text, length, "abcdef")) { text.into() } else { String::new() }
}

pub(super) fn time(text: &str) -> String {
    if is_of(text, "2026-01-01T00:00:00Z".len(), "-T:Z") { text.into() } else { String::new() }
}
