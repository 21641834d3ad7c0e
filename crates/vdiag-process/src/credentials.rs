//! Finds the credentials in a command.

use std::sync::LazyLock;

use regex::Regex;

pub(crate) const HIDDEN: &str = "[hidden]";

/// Each has its secret as the first group that matches. `VALUE` stands for a word, in quotes or not.
const FORMS: [&str; 11] = [
    // --api-key X, --password=X, HF_TOKEN=X, "password": "X" and ?token=X.
    r#"(?i)(?:^|\s)--?(?:[\w-]*[_-])?(?:NAME)\s+VALUE"#,
    r#"(?i)(?:\b|_|pg|my)(?:NAME|sig|signature)\\?["']?\s*(?:=|:\s*\\?)VALUE"#,
    r"(?:^|\s)-hft\s+VALUE",
    r#"(?:^|\s)(?:-[a-zA-Z]*[uU]\s*|--(?:proxy-)?user[\s=]+)(?:'[^':]*:([^']+)'|"[^":]*:([^"]+)"|[^\s'":-]*:([^\s'"]+))"#,
    r"://(?:[^/\s:@]*:)?([^/\s]+)@",
    r#"(?i)\b(?:authorization:\s*(?:\w+\s+)?|bearer\s+)([^\s'"]+)"#,
    r#"(?i)\b(?:[\w-]*(?:key|token|secret|auth)|cookie):\s+([^'"\n]+)"#,
    r"\b(?:sshpass|login|mysql\w*|mariadb|ipmitool|redis-cli)\b[^|;&\n]*?\s-[pPa]\s*VALUE",
    r"\b(?:echo|printf)\s+(?:-n\s+)?VALUE\s*\|",
    r"<<<\s*VALUE",
    r"\b((?:hf_|sk-|ghp_|github_pat_|glpat-|xox[bp]-|eyJ)[\w.-]{12,})",
];
const NAMES: &str = "(?:api|auth|access|hf|private|secret|session|refresh|client)?(?:keys?|token|secrets?)|\
                     pass|passwd|password|passphrase|pwd|auth|bearer|credentials?|cookie";
const VALUE: &str = r#"(?:'([^']+)'|"([^"]+?)\\?"|([^\s'"&;|]+))"#;
/// Settings of a model whose names end as those of secrets do.
const NO_SECRET: &str = r"(?i)(?:bos|eos|eot|pad|sep|unk|image|stop)[_-]token[\s=]+\S+";
/// What a reset command may say in the open. The word after one of the first few names a service.
const SERVICE_VERBS: [&str; 6] = ["restart", "start", "stop", "reload", "kill", "service"];
const PLAIN_WORDS: [&str; 12] = [
    "sudo",
    "systemctl",
    "docker",
    "podman",
    "compose",
    "kubectl",
    "rollout",
    "ollama",
    "POST",
    "PUT",
    "GET",
    "DELETE",
];
const SHORTEST_RANDOM_WORD: usize = 12;

fn regex(pattern: &str) -> Regex {
    Regex::new(&pattern.replace("NAME", NAMES).replace("VALUE", VALUE)).expect("the pattern is valid")
}

/// A word of `command` may be a whole line for a shell.
pub(crate) fn credentials_in(command: &[String]) -> Vec<String> {
    static PATTERNS: LazyLock<([Regex; 11], Regex)> = LazyLock::new(|| (FORMS.map(regex), regex(NO_SECRET)));
    // Compiling the patterns would take longer than many a command runs.
    if command.is_empty() {
        return Vec::new();
    }
    let (forms, no_secret) = &*PATTERNS;
    let quoted = |word: &String| if word.contains(' ') { format!("'{word}'") } else { word.clone() };
    let line = command.iter().map(quoted).collect::<Vec<_>>().join(" ");
    let mut found = whole_words_in(command, no_secret);
    for text in command.iter().chain([&line]) {
        let text = no_secret.replace_all(text, "");
        let matches = forms.iter().flat_map(|form| form.captures_iter(&text));
        let values = matches.filter_map(|groups| Some(groups.iter().skip(1).flatten().next()?.as_str()));
        // A shell fills in `$NAME`, and `--api-key` takes a list.
        for value in values.filter(|value| !value.starts_with(['$', '-']) && *value != HIDDEN) {
            found.extend(value.split(',').chain([value]).map(String::from));
        }
        found.extend(text.split([' ', '\'', '"']).filter(|word| looks_random(word)).map(String::from));
    }
    found.retain(|value| !["true", "false"].contains(&value.as_str()));
    found
}

/// Where no shell reads a command, a value is its whole word, whatever is in it.
fn whole_words_in(command: &[String], no_secret: &Regex) -> Vec<String> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)^(?:[\w-]*[_-])?(?:NAME)$"));
    let mut found = Vec::new();
    for (index, word) in command.iter().enumerate().filter(|(_, word)| !no_secret.is_match(word)) {
        match word.split_once('=') {
            Some((name, value)) if NAME.is_match(name) => found.push(value.to_owned()),
            None if word.starts_with('-') && NAME.is_match(word) && !no_secret.is_match(&format!("{word} x")) => {
                // vLLM takes several keys.
                let most = if word.contains("api") { usize::MAX } else { 1 };
                found.extend(command[index + 1..].iter().take(most).take_while(|word| !word.starts_with('-')).cloned());
            }
            _ => {}
        }
    }
    found
}

fn looks_random(word: &str) -> bool {
    let kinds = [char::is_ascii_lowercase, char::is_ascii_uppercase, char::is_ascii_digit];
    word.len() >= SHORTEST_RANDOM_WORD
        && word.chars().all(|c| c.is_ascii_alphanumeric())
        && kinds.iter().all(|is_of| word.chars().any(|c| is_of(&c)))
}

/// A script may take a password in any place, so of a line for a shell only what is plainly harmless stays.
pub(crate) fn with_only_plain_words(line: &str) -> String {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        let flag = r"-[a-zA-Z]{1,4}|--[a-z-]+|\d{1,3}|[&|;]+|\$\w+";
        // The path of a webhook is its password.
        let path = r"(?:/(?:v\d|api|admin|models?|generate|health|reset|restart|reload|load|unload|flush_cache)?)*";
        let address = format!(r"(?:https?://[\w.-]+(?::\d+)?|(?:localhost|[\d.]+):\d+){path}");
        regex(&format!(r#"^["']?(?:{flag}|{address})["']?;?$"#))
    });
    let mut before = ";";
    let mut shown = Vec::new();
    for word in line.split_whitespace() {
        let is_a_program = before.ends_with([';', '|', '&']) || before == "sudo";
        let is_a_name = word.chars().all(|c| c.is_ascii_alphanumeric() || "._-/~:<>;".contains(c));
        let is_plain = PLAIN.is_match(word)
            || SERVICE_VERBS.contains(&word)
            || PLAIN_WORDS.contains(&word)
            || (is_a_name && (is_a_program || SERVICE_VERBS.contains(&before)));
        shown.push(if is_plain { word } else { HIDDEN });
        before = word;
    }
    shown.dedup_by(|word, earlier| *word == HIDDEN && *earlier == HIDDEN);
    shown.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_found_in_each_place_where_people_put_one() {
        for line in [
            "curl -s -u admin:swordfish -X POST 127.0.0.1/reset",
            "curl -su 'admin:swordfish' x",
            "curl --user=admin:swordfish x",
            "curl https://admin:swordfish@a.test/reset",
            "curl 'a.test/reset?access_token=swordfish&now=1'",
            "curl -H 'Authorization: Bearer swordfish' x",
            "curl -H 'X-Api-Key: swordfish' x",
            r#"curl -d '{"password": "swordfish"}' x"#,
            "sshpass -p swordfish ssh gpu restart",
            "echo swordfish | sudo -S systemctl restart llama",
            "docker login -u me -p swordfish",
            "env PGPASSWORD=swordfish ./start",
            "docker run -e HF_TOKEN=swordfish image",
            "vllm serve m --hf-token swordfish",
            "llama-server --api-key other,swordfish",
            "serve --api-keys swordfish",
            "serve --accessToken swordfish",
            "env HFTOKEN=swordfish API_KEYS=other serve",
        ] {
            let words: Vec<String> = line
                .split('\'')
                .enumerate()
                .flat_map(|(index, part)| {
                    if index % 2 == 1 { vec![part.into()] } else { part.split_whitespace().map(Into::into).collect() }
                })
                .collect();
            for command in [words, ["sh", "-c", line].map(Into::into).into()] {
                assert!(credentials_in(&command).contains(&"swordfish".into()), "{command:?}");
            }
        }
    }

    #[test]
    fn a_whole_word_is_the_value_and_a_key_may_be_one_of_several() {
        for line in
            ["env HF_TOKEN=sword&fish serve", "serve --password sword&fish", "vllm serve --api-key one sword&fish -q"]
        {
            assert!(
                credentials_in(&Vec::from_iter(line.split(' ').map(Into::into))).contains(&"sword&fish".into()),
                "{line}"
            );
        }
    }

    #[test]
    fn a_setting_is_no_credential() {
        let line = "llama-server -m SmolVLM-256M-Q4_K_M.gguf -ub 512 --api-key-file keys.txt --image-max-tokens 4096 \
                    --override-kv tokenizer.ggml.add_bos_token=bool:false --api-key-env MY_KEY --first-token-timeout 30 \
                    --url http://127.0.0.1:8080/v1 -hf org/model:Q8_0 --ssl-key-file server.key";
        assert_eq!(credentials_in(&line.split(' ').map(Into::into).collect::<Vec<_>>()), [""; 0]);
    }

    #[test]
    fn a_reset_line_keeps_only_what_is_plainly_harmless() {
        for plain in ["sudo systemctl restart llama", "curl -s -X POST 127.0.0.1:8080/reset", "./reset.sh && sleep 5"] {
            assert_eq!(with_only_plain_words(plain), plain);
        }
        assert_eq!(with_only_plain_words("./reset.sh admin 'sword fish' -v"), "./reset.sh [hidden] -v");
        assert_eq!(
            with_only_plain_words("curl http://localhost/hook/swordfish -u admin:48213"),
            "curl [hidden] -u [hidden]"
        );
        assert_eq!(with_only_plain_words("PW=swordfish ./reset.sh"), "[hidden]");
    }
}
