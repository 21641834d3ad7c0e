//! Takes what is private out of results before they are shown.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use vdiag_record::{Record, Scanned};

const WITHHELD: &str = "[withheld]";
const OWN_FILES: [&str; 3] = ["trigger.png", "closest.png", "reduced.png"];
const NAMES_AN_IMAGE: [&str; 6] = ["path", "image", "images", "folder", "not_measured", "suspect"];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Each with what takes its place. Keys that vdiag was given are hidden before a result is saved; these are the rest.
static PRIVATE: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
    [
        (r"(?i)\b[a-z]:[\\/]+Users[\\/]+[^\\/:*?<>|\n]+", "~"),
        (r#"(^|[^\w.~-])(?:(?:/var)?/home/[^/\s'"]+|/Users/[^/\s'"]+|/root\b)"#, "$1~"),
        (r"://[^/\s@]+@", "://[hidden]@"),
        (r"\b(?:hf_|sk-|ghp_|github_pat_)[\w-]{12,}", "[hidden]"),
        (r"(?i)(\bbearer\s+|--[\w-]*(?:key|token|password|secret)[ =])[^\s'\x22]+", "$1[hidden]"),
        (r#"(?i)(\b[\w-]*(?:api[_-]?key|[_-]key|[_-]token|password|secret)"?\s*[=:]\s*"?|[?&](?:key|token)=)[^\s'"&]{6,}"#, "$1[hidden]"),
    ]
    .map(|(pattern, replacement)| (regex(pattern), replacement))
});
static SECRET_NAME: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)^(?:.*[_-])?(?:api)?(?:key|token|password|secret)$"));
/// What vdiag calls the images that it makes.
static DRAWN: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^(?:a red circle|a (?:green triangle|blue square|red circle|yellow cross) at \d+x\d+|all blank|the image(?: at \d+x\d+)?|\d+x\d+ at \d+,\d+(?: less cells[ \d]+)?|(?:vdiag pattern )?(?:checker|stripes|rings|noise) --[\w ,-]+)$",
    )
});
static IMAGE_FILE: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?i)[^\s'"=,;:()\[\]]+\.(?:png|jpe?g|webp|gif|bmp|tiff?|heic|avif)\b"#));

/// Drops pictures, secrets and home folders. It remembers the names that it gave, so that runs agree on them.
pub struct Redactor {
    home: Option<Regex>,
    /// Whether file names, images' hashes, and replies that may describe an image go too.
    is_strict: bool,
    names: BTreeMap<String, String>,
    /// Matches any key of `names`, as a whole word.
    any_name: Option<Regex>,
    images: usize,
}

impl Redactor {
    pub fn new(home: Option<&str>, is_strict: bool) -> Self {
        let home = home.map(|home| home.trim_end_matches(['/', '\\'])).filter(|home| home.len() > 3);
        let home = home.map(|home| regex(&format!(r"{}\b", regex::escape(home))));
        Self { home, is_strict, names: BTreeMap::new(), any_name: None, images: 0 }
    }

    pub fn records(&mut self, records: &[Record]) -> Vec<Record> {
        let mut values =
            Vec::from_iter(records.iter().map(|record| serde_json::to_value(record).expect("a record is JSON")));
        if self.is_strict {
            values.iter_mut().for_each(|value| self.collect("", value));
            // A short bare name, such as a folder `1`, is also a word of other text. It goes only where it stands alone.
            let mut names =
                Vec::from_iter(self.names.keys().filter(|name| name.len() >= 8 || name.contains(['.', '/', '\\'])));
            names.sort_by_key(|name| std::cmp::Reverse(name.len()));
            let edge = |c: Option<char>| if c.is_some_and(char::is_alphanumeric) { r"\b" } else { "" };
            let word = |name: &&String| {
                format!("{}{}{}", edge(name.chars().next()), regex::escape(name), edge(name.chars().last()))
            };
            let pattern = Vec::from_iter(names.iter().map(word)).join("|");
            let built =
                || regex::RegexBuilder::new(&pattern).size_limit(usize::MAX).build().expect("every name is escaped");
            self.any_name = (!names.is_empty()).then(built);
        }
        values.iter_mut().for_each(|value| self.clean("", value));
        values.into_iter().map(|value| serde_json::from_value(value).expect("only free text was changed")).collect()
    }

    /// A row of a scan's CSV. One that no record listed gets a name of its own.
    pub fn row(&mut self, mut row: Scanned) -> Scanned {
        if self.is_strict {
            (row.path, row.sha256) = (self.names.get(&row.path).cloned().unwrap_or_else(|| self.next_name()), None);
        }
        Scanned { path: self.text(&row.path), error: row.error.as_deref().map(|error| self.text(error)), ..row }
    }

    fn next_name(&mut self) -> String {
        self.images += 1;
        format!("image-{}", self.images)
    }

    fn learn(&mut self, path: &str) {
        if DRAWN.is_match(path)
            || OWN_FILES.contains(&path)
            || self.names.contains_key(path)
            || !path.contains(char::is_alphanumeric)
        {
            return;
        }
        let (name, file) = (self.next_name(), path.rsplit(['/', '\\']).next().unwrap_or(path));
        self.names.insert(path.into(), name.clone());
        if file.contains('.') && !OWN_FILES.contains(&file) && file.contains(char::is_alphanumeric) {
            self.names.entry(file.into()).or_insert(name);
        }
    }

    /// Learns the names of images, and withholds replies.
    fn collect(&mut self, key: &str, value: &mut Value) {
        match value {
            Value::String(path) if NAMES_AN_IMAGE.contains(&key) => self.learn(path),
            Value::Array(items) => items.iter_mut().for_each(|item| self.collect(key, item)),
            Value::Object(fields) => {
                if fields.get("reply").is_some_and(Value::is_object) {
                    self.withhold(fields);
                }
                fields.iter_mut().for_each(|(key, field)| self.collect(key, field));
            }
            _ => {}
        }
    }

    /// A garbled reply may begin well, so only a bare run of glyphs stays. A log or a reason may quote it.
    fn withhold(&mut self, step: &mut serde_json::Map<String, Value>) {
        let is_healthy = step["outcome"] == "healthy";
        for part in ["text", "thinking"] {
            let said = step["reply"][part].as_str().unwrap_or_default().trim().to_owned();
            let glyphs = std::collections::BTreeSet::from_iter(said.chars().filter(|c| !c.is_whitespace()));
            if !said.is_empty() && (is_healthy || glyphs.len() > 2) {
                step["reply"][part] = WITHHELD.into();
                self.names
                    .extend(said.lines().filter(|line| line.len() >= 12).map(|line| (line.into(), WITHHELD.into())));
                if matches!(step["outcome"].as_str(), Some("loop" | "gibberish" | "wrong-image")) {
                    step["reason"] = Value::Null;
                }
            }
        }
    }

    fn clean(&self, key: &str, value: &mut Value) {
        const FIXED_WORDS: [&str; 15] = [
            "kind",
            "role",
            "evidence",
            "subject",
            "answer",
            "outcome",
            "reading",
            "verdict",
            "status",
            "part",
            "cause",
            "change",
            "becomes",
            "tower",
            "required_tower",
        ];
        match value {
            Value::String(_) if key == "preview" || (self.is_strict && key == "image_sha256") => *value = Value::Null,
            Value::String(text) if FIXED_WORDS.contains(&key) || ["nan", "inf", "-inf"].contains(&text.as_str()) => {}
            Value::String(text) if key != "key" && SECRET_NAME.is_match(key) => *text = "[hidden]".into(),
            Value::String(text) => {
                let alone = self.names.get(text).filter(|_| key == "command" || NAMES_AN_IMAGE.contains(&key));
                *text = alone.cloned().unwrap_or_else(|| self.text(text));
            }
            Value::Array(items) => {
                let mut follows_flag = false;
                for item in items {
                    let is_flag =
                        item.as_str().is_some_and(|word| word.starts_with("--") && SECRET_NAME.is_match(word));
                    self.clean(if follows_flag { "secret" } else { key }, item);
                    follows_flag = is_flag;
                }
            }
            Value::Object(fields) => {
                if self.is_strict && fields.contains_key("path") && fields.get("sha256").is_some_and(Value::is_string) {
                    fields["sha256"] = "".into();
                }
                fields.iter_mut().for_each(|(key, field)| self.clean(key, field));
            }
            _ => {}
        }
    }

    fn text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        if let Some(any_name) = &self.any_name {
            text = any_name.replace_all(&text, |found: &Captures| self.names[&found[0]].clone()).into();
        }
        if self.is_strict {
            let unless_own = |found: &Captures| OWN_FILES.into_iter().find(|own| *own == &found[0]).unwrap_or("image");
            text = IMAGE_FILE.replace_all(&text, unless_own).into();
        }
        let rules = self
            .home
            .iter()
            .map(|home| (home, "~"))
            .chain(PRIVATE.iter().map(|(pattern, replacement)| (pattern, *replacement)));
        rules.fold(text, |text, (pattern, replacement)| pattern.replace_all(&text, replacement).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn homes_and_keys_go_and_ordinary_text_stays() {
        let redactor = Redactor::new(Some("/data/people/x/"), false);
        for (text, shown) in [
            ("load /home/x/m.gguf, /Users/x/a and /root/b", "load ~/m.gguf, ~/a and ~/b"),
            (r"C:\Users\x y\m.gguf /data/people/x/a", r"~\m.gguf ~/a"),
            ("http://x:pw@127.0.0.1/v1?token=abcdefgh", "http://[hidden]@127.0.0.1/v1?token=[hidden]"),
            (
                "Bearer abc, --api-key abc HF_TOKEN=abcdefg hf_abcdefghijklm",
                "Bearer [hidden] --api-key [hidden] HF_TOKEN=[hidden] [hidden]",
            ),
            (
                "--max-tokens 40 n_tokens = 1234567 /srv/home/a /rooted",
                "--max-tokens 40 n_tokens = 1234567 /srv/home/a /rooted",
            ),
        ] {
            assert_eq!(redactor.text(text), shown);
        }
    }
}
