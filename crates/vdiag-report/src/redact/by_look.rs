//! Hides what looks like a key, a home folder or a picture, and leaves all other text. It can miss some.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use vdiag_record::Record;

const HIDDEN: &str = "[hidden]";
/// The keys of these tables are the user's words, and no fields of a result.
const USERS_TABLES: [&str; 4] = ["axes", "env", "options", "files"];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Each with what takes its place. Keys that vdiag was given are hidden before a result is saved; these are the rest.
static PRIVATE: LazyLock<[(Regex, &str); 7]> = LazyLock::new(|| {
    [
        (r"[A-Za-z0-9+/]{200,}=*", "[base64]"),
        (r"(?i)(?:\b[a-z]:|/mnt/[a-z])[\\/]+Users[\\/]+[^\\/:*?<>|\n]+", "~"),
        (r#"(^|[^\w.~-])(?:(?:/var)?/home/[^/\s'"]+|/Users/[^/\s'"]+|/root\b)"#, "$1~"),
        (r"://[^/\s@]+@", "://[hidden]@"),
        (r"\b(?:hf_|sk-|ghp_|github_pat_)[\w-]{12,}", HIDDEN),
        (r"(?i)(\bbearer\s+|authorization\W+basic\s+|--[\w-]*(?:key|token|password|secret)[ =])[^\s'\x22$\[][^\s'\x22]*", "$1[hidden]"),
        (
            r#"(?i)(\b[\w-]*(?:api[_-]?key|[_-]key|[_-]token|[_-]pass|passwd|password|secret)["']?\s*[=:]\s*\[?["']?|[?&](?:key|token)=)[^\s'"&\[]{6,}"#,
            "$1[hidden]",
        ),
    ]
    .map(|(pattern, replacement)| (regex(pattern), replacement))
});
static SECRET_NAME: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)^(?:.*[_-])?(?:api)?(?:key|token|pass|passwd|password|secret)$"));

pub(super) struct ByLook {
    home: Option<Regex>,
}

impl ByLook {
    pub(super) fn new(home: Option<&str>) -> Self {
        let home = home.map(|home| home.trim_end_matches(['/', '\\'])).filter(|home| home.len() > 3);
        Self { home: home.map(|home| regex(&format!(r"{}\b", regex::escape(home)))) }
    }

    pub(super) fn record(&self, record: &Record) -> Record {
        let mut value = serde_json::to_value(record).expect("a record is JSON");
        self.clean("", false, &mut value);
        serde_json::from_value(value).expect("only free text was changed")
    }

    fn clean(&self, key: &str, is_the_users: bool, value: &mut Value) {
        match value {
            // They spell the reply again, in pieces that no pattern would find.
            Value::Array(items) if key == "tokens" && !is_the_users && items.iter().all(Value::is_object) => {
                items.clear()
            }
            Value::String(_) if key == "preview" && !is_the_users => *value = Value::Null,
            Value::String(text) if is_the_users && SECRET_NAME.is_match(key) => *text = HIDDEN.into(),
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => {
                let mut follows_flag = false;
                for item in items {
                    let is_flag =
                        item.as_str().is_some_and(|word| word.starts_with("--") && SECRET_NAME.is_match(word));
                    self.clean(if follows_flag { "secret" } else { key }, is_the_users || follows_flag, item);
                    follows_flag = is_flag;
                }
            }
            Value::Object(fields) => {
                let is_the_users = is_the_users || USERS_TABLES.contains(&key);
                fields.iter_mut().for_each(|(key, field)| self.clean(key, is_the_users, field));
            }
            _ => {}
        }
    }

    pub(super) fn text(&self, text: &str) -> String {
        let home = self.home.iter().map(|home| (home, "~"));
        let rules = home.chain(PRIVATE.iter().map(|(pattern, replacement)| (pattern, *replacement)));
        rules.fold(text.to_owned(), |text, (pattern, replacement)| pattern.replace_all(&text, replacement).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn homes_and_keys_go_and_ordinary_text_stays() {
        let redactor = ByLook::new(Some("/data/people/x/"));
        for (text, shown) in [
            ("load /home/x/m.gguf, /Users/x/a and /root/b", "load ~/m.gguf, ~/a and ~/b"),
            (r"C:\Users\x y\m.gguf /data/people/x/a /mnt/c/Users/x/a", r"~\m.gguf ~/a ~/a"),
            ("Bearer $VDIAG_API_KEY (Bearer [hidden])", "Bearer $VDIAG_API_KEY (Bearer [hidden])"),
            ("http://x:pw@127.0.0.1/v1?token=abcdefgh", "http://[hidden]@127.0.0.1/v1?token=[hidden]"),
            (
                "Bearer abc, --api-key abc HF_TOKEN=abcdefg hf_abcdefghijklm",
                "Bearer [hidden] --api-key [hidden] HF_TOKEN=[hidden] [hidden]",
            ),
            (
                "api_key=['abcdefg'] Authorization: Basic YTpi DB_PASS=abcdefg",
                "api_key=['[hidden]'] Authorization: Basic [hidden] DB_PASS=[hidden]",
            ),
            (&format!("bad input: base64,{}==", "iVBO".repeat(60)), "bad input: base64,[base64]"),
            (
                "--max-tokens 40 n_tokens = 1234567 /srv/home/a /rooted",
                "--max-tokens 40 n_tokens = 1234567 /srv/home/a /rooted",
            ),
        ] {
            assert_eq!(redactor.text(text), shown);
        }
    }
}
