//! The built-in profiles, and which of them stands for a version of a server.

/// A profile, and the ranges of versions that it is known to stand for. A last version includes its patch releases.
pub(super) struct BuiltIn {
    pub(super) name: &'static str,
    pub(super) text: &'static str,
    covers: &'static [[&'static str; 2]],
}

macro_rules! profiles {
    ($($name:literal: $covers:expr),* $(,)?) => {
        &[$(BuiltIn { name: $name, text: include_str!(concat!("../../engines/", $name, ".toml")), covers: &$covers }),*]
    };
}

/// A program's versions go from old to new.
pub(super) const BUILT_IN: &[BuiltIn] = profiles![
    "reference": [],
    "strict-f16": [],
    "llama.cpp-b9222": [["b9222", "b9409"]],
    "llama.cpp-b9890": [["b9890", "b9890"]],
    "llama.cpp-b10488": [["b10091", "b10488"], ["0.1.0", "0.1.0"]],
    "llama.cpp-0.6": [["b10630", "b11063"], ["0.4", "0.6"]],
    "llama.cpp-1.0": [["1.0", "1.0"]],
    "ollama-0.7": [["0.7", "0.12.6"]],
    "ollama-0.12": [["0.12.7", "0.13.3"]],
    "ollama-0.24": [["0.13.4", "0.24"]],
    "ollama-0.30": [["0.30", "0.32.1"]],
    "ollama-0.33": [["0.32.2", "0.33.0"]],
    "ollama-0.34": [["0.34", "0.34"]],
    "ollama-0.40": [["0.40", "0.40"]],
    "transformers-5.8": [["5.0", "5.8"]],
    "transformers-5.27": [["5.10", "5.27"]],
    "vllm-0.35": [["0.35", "0.35"]],
    "sglang-1.0": [["1.0", "1.0"]],
    "mlx-0.8": [["0.8", "0.8"]],
    "lm-studio": [],
    "lm-studio-mlx": [],
];

pub(super) const OF_NO_SERVER: [&str; 2] = ["reference", "strict-f16"];

const OTHER_SPELLINGS: [(&str, &str); 6] = [
    ("llama-cpp", "llama.cpp"),
    ("llamacpp", "llama.cpp"),
    ("llama-server", "llama.cpp"),
    ("lmstudio", "lm-studio"),
    ("mlx-vlm", "mlx"),
    ("llama_cpp", "llama.cpp"),
];

/// llama.cpp has both kinds, and they cannot be compared.
struct Version {
    is_a_build: bool,
    numbers: Vec<u64>,
}

impl Version {
    /// What follows the numbers, as in `0.33.0-rc2` or `b7167-3c585b3`, is left out.
    fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix(['b', 'v']).unwrap_or(text);
        let digits = digits.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
        let numbers: Vec<u64> = digits.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        Some(Self { is_a_build: text.starts_with('b') || matches!(numbers[..], [number] if number >= 1000), numbers })
    }

    /// Compared as far as `bound` goes.
    fn against(&self, bound: &Self) -> std::cmp::Ordering {
        let own = self.numbers.iter().chain(std::iter::repeat(&0)).take(bound.numbers.len());
        own.cmp(&bound.numbers)
    }
}

impl BuiltIn {
    fn program(&self) -> &'static str {
        if self.covers.is_empty() {
            self.name
        } else {
            self.name.rsplit_once('-').map_or(self.name, |(program, _)| program)
        }
    }

    fn ranges(&self) -> impl Iterator<Item = [Version; 2]> {
        self.covers.iter().map(|range| range.map(|end| Version::parse(end).expect("it is fixed")))
    }
}

/// The profile for `name`, and a warning if it was not made for that version. Without a version, it is the newest.
pub(super) fn find(name: &str) -> Option<(&'static BuiltIn, Option<String>)> {
    let name =
        OTHER_SPELLINGS.iter().fold(name.trim().to_lowercase(), |name, (other, usual)| name.replace(other, usual));
    // Without a patch number it is far likelier to be one of the later ones.
    let name = if name == "ollama-0.32" { "ollama-0.33".into() } else { name };
    if let Some(found) = BUILT_IN.iter().rfind(|profile| profile.name == name || profile.program() == name) {
        return Some((found, None));
    }
    let version_in =
        |profile: &BuiltIn| Version::parse(name.strip_prefix(profile.program())?.strip_prefix(['-', ':', '@', ' '])?);
    let (newest, version) = BUILT_IN.iter().rev().find_map(|profile| Some((profile, version_in(profile)?)))?;
    if name.ends_with(".toml") || OF_NO_SERVER.contains(&newest.name) {
        return None;
    }
    let of_program = BUILT_IN.iter().filter(|profile| profile.program() == newest.program());
    let ranges: Vec<_> = of_program
        .flat_map(|profile| profile.ranges().map(move |range| (profile, range)))
        .filter(|(_, [first, _])| first.is_a_build == version.is_a_build)
        .collect();
    let Some((_, [_, end])) = ranges.last() else { return newest.covers.is_empty().then_some((newest, None)) };
    let (profile, doubt) = match ranges.iter().rfind(|(_, [first, _])| version.against(first).is_ge()) {
        Some((profile, [_, last])) if version.against(last).is_le() => return Some((profile, None)),
        _ if version.against(end).is_gt() => (newest, "is newer than any version that vdiag has a profile for"),
        Some((profile, _)) => (*profile, "lies between two of vdiag's profiles"),
        None => (ranges[0].0, "is older than the versions that vdiag has profiles for"),
    };
    let advice = match profile.program() {
        "llama.cpp" | "ollama" => "measure inside the server: `vdiag trace IMAGE -- SERVER_COMMAND`",
        _ => "send the server the image: `vdiag probe IMAGE --url URL`",
    };
    let warning =
        format!("{name} {doubt}, so this prediction uses {} and may be wrong. To be sure, {advice}", profile.name);
    Some((profile, Some(warning)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_finds_its_profile_and_one_that_no_profile_covers_is_warned_of() {
        for (name, profile, doubt) in [
            ("llama.cpp", "llama.cpp-1.0", ""),
            (" Ollama", "ollama-0.40", ""),
            ("vLLM", "vllm-0.35", ""),
            ("LMStudio", "lm-studio", ""),
            ("ollama-0.9.6", "ollama-0.7", ""),
            ("ollama-0.12.10", "ollama-0.12", ""),
            ("ollama:v0.24.3", "ollama-0.24", ""),
            ("ollama-0.33.0-rc2", "ollama-0.33", ""),
            ("ollama-0.40.15", "ollama-0.40", ""),
            ("llama-server-b10200-3c585b3", "llama.cpp-b10488", ""),
            ("llama.cpp-10864", "llama.cpp-0.6", ""),
            ("llama.cpp-1.0.0", "llama.cpp-1.0", ""),
            ("transformers-5.5.0", "transformers-5.8", ""),
            ("ollama-0.32.1", "ollama-0.30", ""),
            ("ollama-0.32", "ollama-0.33", ""),
            ("llama.cpp-b9889", "llama.cpp-b9222", "between"),
            ("llama.cpp-b10090", "llama.cpp-b9890", "between"),
            ("llama.cpp-0.1.2", "llama.cpp-b10488", "between"),
            ("llama.cpp-b10524", "llama.cpp-b10488", "between"),
            ("llama.cpp-b7167", "llama.cpp-b9222", "older"),
            ("ollama-0.3", "ollama-0.7", "older"),
            ("ollama-0.36.1", "ollama-0.34", "between"),
            ("ollama-0.41.0", "ollama-0.40", "newer"),
            ("llama.cpp-b20000", "llama.cpp-1.0", "newer"),
            ("vllm-1.2.0+cu130", "vllm-0.35", "newer"),
        ] {
            let (found, warning) = find(name).unwrap();
            assert_eq!((found.name, warning.is_some()), (profile, !doubt.is_empty()), "{name}");
            let advice = if name.starts_with("vllm") { "vdiag probe" } else { "vdiag trace" };
            assert!(warning.is_none_or(|warning| warning.contains(doubt) && warning.contains(advice)), "{name}");
        }
        for name in [
            "ollama-",
            "ollama-new",
            "ollama-b9222",
            "ollama-0.9.toml",
            "reference-2",
            "tgi",
            "ollama-99999999999999999999",
        ] {
            assert!(find(name).is_none(), "{name}");
        }
    }
}
