//! The command that goes on from a run, with that run's way to the server.

/// The options of `probe`, `trace`, `scan` and `bisect` that `diagnose` has too. Each takes a value.
const OF_THE_SERVER: [&str; 16] = [
    "--url",
    "--served-model",
    "--good",
    "--api",
    "--api-key-env",
    "--prompt",
    "--expect",
    "--max-tokens",
    "--option",
    "--log",
    "--timeout",
    "--first-token-timeout",
    "--startup-timeout",
    "--reset",
    "--dpi",
    "--longest-side",
];

/// `vdiag JOB SUSPECT`, and then all of `command` that says how to reach the server and what to ask it.
pub(super) fn on_the_same_server(job: &str, suspect: Option<&str>, command: &[String]) -> Vec<String> {
    let mut next = vec!["vdiag".to_owned(), job.to_owned()];
    next.extend(suspect.map(not_an_option));
    let mut words = command.iter().skip(2);
    while let Some(word) = words.next() {
        let (name, attached) = match word.strip_prefix("-m").filter(|rest| !rest.is_empty()) {
            Some(rest) => ("-m", Some(rest.trim_start_matches('='))),
            None => word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value))),
        };
        if word == "--" {
            next.extend([word].into_iter().chain(words.by_ref()).cloned());
        } else if OF_THE_SERVER.contains(&name) || ["-m", "--model"].contains(&name) {
            let name = if OF_THE_SERVER.contains(&name) { name } else { "--served-model" };
            match attached.or_else(|| words.next().map(String::as_str)) {
                Some(value) if value.starts_with('-') => next.push(format!("{name}={value}")),
                value => next.extend([name].into_iter().chain(value).map(String::from)),
            }
        }
    }
    next
}

pub(super) fn not_an_option(path: &str) -> String {
    if path.starts_with('-') { format!("./{path}") } else { path.into() }
}

/// `command` without those of vdiag's own `options`, and their values.
pub(super) fn without(command: &[String], options: &[&str]) -> Vec<String> {
    let (mut kept, mut words) = (Vec::new(), command.iter());
    while let Some(word) = words.next() {
        match word.split('=').next().unwrap_or_default() {
            "--" => kept.extend([word].into_iter().chain(words.by_ref()).cloned()),
            name if options.contains(&name) => _ = (name == word).then(|| words.next()),
            _ => kept.push(word.clone()),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_way_to_the_server_is_kept() {
        for (typed, expected) in [
            ("probe a.png b.png --url=h:1 --sequence once -m eye", "--url h:1 --served-model eye"),
            ("probe -meye --prompt=-x b.png --option a=b", "--served-model eye --prompt=-x --option a=b"),
            ("scan pages --shard 1/2 --dpi 72 -- serve -m a --url b", "--dpi 72 -- serve -m a --url b"),
        ] {
            let command = Vec::from_iter(format!("vdiag {typed}").split(' ').map(String::from));
            let next = on_the_same_server("diagnose", Some("b.png"), &command).join(" ");
            assert_eq!(next, format!("vdiag diagnose b.png {expected}"));
        }
    }
}
