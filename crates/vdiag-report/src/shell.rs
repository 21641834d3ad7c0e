//! Commands that can be pasted: into a POSIX shell, or on Windows into PowerShell.

use crate::format::is_unsafe;

/// One line that runs these words. They may begin with `NAME=VALUE`, or with `env -u NAME`.
pub fn command_line(words: &[String]) -> String {
    if cfg!(windows) { for_powershell(words) } else { for_a_posix_shell(words) }
}

fn for_a_posix_shell(arguments: &[String]) -> String {
    let quote = |argument: &str| {
        if argument.contains(is_unsafe) {
            let byte = |byte: u8| {
                if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("\\x{byte:02x}") }
            };
            format!("$'{}'", argument.bytes().map(byte).collect::<String>())
        } else if !argument.is_empty() && argument.chars().all(|c| c.is_ascii_alphanumeric() || "-_./,=@:+".contains(c))
        {
            argument.into()
        } else {
            format!("'{}'", argument.replace('\'', r"'\''"))
        }
    };
    // A bug report has `~` for the home folder, which a shell expands only outside quotes.
    let word = |argument: &String| match argument.strip_prefix("~/") {
        Some(rest) if !rest.is_empty() => format!("~/{}", quote(rest)),
        _ => quote(argument),
    };
    arguments.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// It has no variables for one command, so they are set first, and stay set in that window.
fn for_powershell(mut words: &[String]) -> String {
    let is_a_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let mut statements = Vec::new();
    loop {
        words = match words {
            [env, rest @ ..] if env == "env" => rest,
            [flag, name, rest @ ..] if flag == "-u" && is_a_name(name) => {
                statements.push(format!("$env:{name} = $null"));
                rest
            }
            [word, rest @ ..] => {
                let Some((name, value)) = word.split_once('=').filter(|(name, _)| is_a_name(name)) else { break };
                statements.push(format!("$env:{name} = {}", powershell_string(value)));
                rest
            }
            [] => break,
        };
    }
    let command = Vec::from_iter(words.iter().map(|word| powershell_word(word))).join(" ");
    let call = if command.starts_with(['\'', '"']) { "& " } else { "" };
    statements.extend((!command.is_empty()).then(|| format!("{call}{command}")));
    statements.join("; ")
}

fn powershell_word(word: &str) -> String {
    // It splits an option at a dot or a colon.
    let allowed = if word.starts_with('-') { "-_=" } else { r"-_=./\:+" };
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || allowed.contains(c));
    if is_plain { word.into() } else { powershell_string(word) }
}

fn powershell_string(text: &str) -> String {
    // Typographic quotes count as plain ones there.
    const SINGLE_QUOTES: &str = "'\u{2018}\u{2019}\u{201a}\u{201b}";
    const SPECIAL: &str = "`$\"\u{201c}\u{201d}\u{201e}";
    let below_home = text.strip_prefix('~').filter(|rest| rest.starts_with(['/', '\\']));
    if below_home.is_none() && !text.contains(is_unsafe) {
        let doubled = text.chars().flat_map(|c| std::iter::repeat_n(c, 1 + usize::from(SINGLE_QUOTES.contains(c))));
        return format!("'{}'", String::from_iter(doubled));
    }
    let escaped = |c: char| match c {
        _ if is_unsafe(c) => format!("$([char]::ConvertFromUtf32({}))", u32::from(c)),
        _ if SPECIAL.contains(c) => format!("`{c}"),
        _ => c.into(),
    };
    let home = if below_home.is_some() { "$HOME" } else { "" };
    format!("\"{home}{}\"", String::from_iter(below_home.unwrap_or(text).chars().map(escaped)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)]
    #[test]
    fn a_shell_reads_the_command_back() {
        let arguments = ["plain.png", "", "a b", "it's", "$(id)`id`;*", "new\nline\x1b", "猫!", "~"].map(String::from);
        let script = format!(r"printf '%s\0' {}", for_a_posix_shell(&arguments));
        let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), arguments.join("\0") + "\0");
    }

    #[test]
    fn powershell_gets_its_variables_first_and_a_call_before_a_quoted_program() {
        let words =
            ["env", "-u", "A", "B=1,2", r"C:\Program Files\ollama.exe", "serve", "C=1", r"D:\a.gguf"].map(String::from);
        assert_eq!(
            for_powershell(&words),
            r"$env:A = $null; $env:B = '1,2'; & 'C:\Program Files\ollama.exe' serve C=1 D:\a.gguf"
        );
    }

    #[cfg(unix)]
    #[test]
    #[ignore = "needs pwsh"]
    fn powershell_reads_the_command_back() {
        let arguments = [
            "plain.png",
            "",
            "a b",
            "it's",
            "it\u{2019}s",
            "$(id)`id`;",
            "new\nline\x1b \"$a\" \u{201c}",
            "猫!",
            "--",
            "-ot",
            "a=CPU",
            "--url=127.0.0.1:80",
            "-x.y",
            "@file",
            "1,2",
            "0x10",
            "1e3",
            "007",
            "1kb",
            "{port}",
            "#",
            r"C:\a b\",
            r#"{"a": 1}"#,
        ]
        .map(String::from);
        let start = ["SET=it's", "/bin/sh", "-c", r#"printf '%s\0' "$SET" "$@""#, "sh"].map(String::from);
        let script = for_powershell(&[&start[..], &arguments, &["~/a b".into()]].concat());
        let output = std::process::Command::new("pwsh").args(["-NoProfile", "-Command", &script]).output().unwrap();
        let home = std::env::home_dir().unwrap();
        assert_eq!(
            String::from_utf8(output.stdout).unwrap(),
            format!("it's\0{}\0{}/a b\0", arguments.join("\0"), home.display())
        );
    }
}
