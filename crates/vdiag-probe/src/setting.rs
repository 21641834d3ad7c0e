//! A server's settings as data, and how a command is changed by them. Each server's file has its own table.

use std::collections::BTreeMap;

use serde_json::Value;
use vdiag_process::is_program;
use vdiag_record::{Override, SettingChange, SettingId};

#[derive(Debug)]
pub struct Setting {
    pub id: SettingId,
    pub purpose: Purpose,
    way: Way,
    /// The flags and variables by which a user sets it, with spaces between.
    spellings: &'static str,
    /// What the log shows once it holds.
    logged_as: &'static [&'static str],
    pub needs: Needs,
    /// Whether some models or machines do not work with it.
    pub may_fail: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It should compute the same, by a plainer way.
    Plainer,
    /// It only rounds differently, which shows the noise.
    Noise,
    /// The user's own value changes the function that is computed.
    Override,
}

/// When a setting can make a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    AGpu,
    /// One whose name in ggml starts so, in lower case.
    Device(&'static str),
    AnEncoder,
    QuantizedWeights,
    /// The log shows this value for it.
    Logged(&'static str),
    /// By the first number of its version.
    ReleaseBefore(u32),
    ReleaseFrom(u32),
}

#[derive(Debug)]
enum Way {
    /// The user's own flags and variables are taken away.
    LeaveOut,
    Arguments(&'static str),
    Variable(&'static str, &'static str),
    RequestOption(&'static str, i64),
}

impl Setting {
    const fn new(id: SettingId, way: Way) -> Self {
        Self {
            id,
            purpose: Purpose::Plainer,
            way,
            spellings: "",
            logged_as: &[],
            needs: Needs::Nothing,
            may_fail: false,
        }
    }

    pub(crate) const fn arguments(id: SettingId, words: &'static str) -> Self {
        Self::new(id, Way::Arguments(words))
    }

    pub(crate) const fn variable(id: SettingId, name: &'static str, value: &'static str) -> Self {
        Self::new(id, Way::Variable(name, value))
    }

    pub(crate) const fn option(id: SettingId, name: &'static str, value: i64) -> Self {
        Self::new(id, Way::RequestOption(name, value))
    }

    pub(crate) const fn without(id: SettingId, spellings: &'static str) -> Self {
        Self::new(id, Way::LeaveOut).replacing(spellings)
    }

    pub(crate) const fn overriding(id: SettingId, spellings: &'static str) -> Self {
        Self { purpose: Purpose::Override, ..Self::without(id, spellings) }
    }

    pub(crate) const fn replacing(self, spellings: &'static str) -> Self {
        Self { spellings, ..self }
    }

    pub(crate) const fn logged_as(self, logged_as: &'static [&'static str]) -> Self {
        Self { logged_as, ..self }
    }

    pub(crate) const fn needing(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }

    pub(crate) const fn that_may_fail(self) -> Self {
        Self { may_fail: true, ..self }
    }

    pub(crate) const fn for_the_noise(self) -> Self {
        Self { purpose: Purpose::Noise, ..self }
    }

    /// Whether it holds, by the values in a log. `None` if the log does not say.
    pub fn holds_in(&self, logged: &BTreeMap<SettingId, String>) -> Option<bool> {
        let value = logged.get(&self.id).filter(|_| !self.logged_as.is_empty())?;
        Some(self.logged_as.contains(&value.as_str()))
    }

    /// What it changes for a server with these variables and this command. `None` if that is nothing.
    pub fn change(&self, variables: &[String], command: &[String]) -> Option<SettingChange> {
        let given = self.spellings_in(variables, command);
        let mut change = SettingChange::default();
        match self.way {
            Way::LeaveOut if given.is_empty() => return None,
            Way::LeaveOut => change.left_out = given,
            Way::Arguments(words) => {
                change.arguments = words.split(' ').map(Into::into).collect();
                change.replaced = given;
                if command.windows(change.arguments.len()).any(|own| own == change.arguments) {
                    return None;
                }
            }
            Way::Variable(name, value) => {
                if variables.iter().chain(command).any(|word| word.split_once('=') == Some((name, value))) {
                    return None;
                }
                change.variables.insert(name.into(), value.into());
            }
            Way::RequestOption(name, value) => _ = change.options.insert(name.into(), Value::from(value)),
        }
        Some(change)
    }

    fn spellings_in(&self, variables: &[String], command: &[String]) -> Vec<String> {
        let (wrappers, own) = command.split_at(start_of_its_arguments(command));
        let words = variables.iter().chain(wrappers.iter().filter(|word| !word.starts_with('-'))).chain(own);
        let names: Vec<String> = words.map(|word| name_in(word)).collect();
        self.spellings
            .split(' ')
            .map(String::from)
            .filter(|spelling| !spelling.is_empty() && names.contains(spelling))
            .collect()
    }
}

/// Those of `settings` that take the place of what the model's own files say, and that the user has set.
pub fn overrides(settings: &[Setting], variables: &[String], command: &[String]) -> Vec<Override> {
    let of_one = |setting: &Setting| {
        let of = setting.id;
        setting.spellings_in(variables, command).into_iter().map(move |name| Override { name, of })
    };
    settings.iter().filter(|setting| setting.purpose == Purpose::Override).flat_map(of_one).collect()
}

/// Takes the flag or variable `name` out of `command`, with its value, however often it is there.
pub fn leave_out(command: &mut Vec<String>, name: &str) {
    let is_a_flag = name.starts_with('-');
    loop {
        let start = if is_a_flag { start_of_its_arguments(command) } else { 0 };
        let Some(at) = (start..command.len()).find(|&at| name_in(&command[at]) == name) else { return };
        let word = command.remove(at);
        let is_a_switch =
            ["--no-", "--enable-", "--disable-", "--enforce-"].iter().any(|start| name.starts_with(start))
                || ["--compile", "--continuous-batching"].contains(&name);
        let is_a_value = |next: &String| !next.starts_with('-') || next.parse::<f64>().is_ok();
        if is_a_flag && !is_a_switch && !word.contains('=') && command.get(at).is_some_and(is_a_value) {
            command.remove(at);
        } else if !is_a_flag && at > 0 && ["-e", "--env"].contains(&command[at - 1].as_str()) {
            command.remove(at - 1);
        }
    }
}

/// Servers take `_` for `-` in a long flag.
fn name_in(word: &str) -> String {
    let name = word.split('=').next().unwrap_or_default();
    if name.starts_with("--") { name.replace('_', "-") } else { name.into() }
}

/// A wrapper such as taskset or a shell has a `-c` of its own, and so has llama-server.
fn start_of_its_arguments(command: &[String]) -> usize {
    let place_of =
        |programs: &[&str]| command.iter().position(|word| programs.iter().any(|name| is_program(word, name)));
    let after_a_wrapper = place_of(&["sh", "bash", "taskset"]).map(|at| (at + 2).min(command.len()));
    place_of(&["llama-server"]).or(after_a_wrapper).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use vdiag_record::ServerKind;

    use super::*;
    use crate::servers;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn a_setting_is_left_out_with_its_value_in_any_spelling() {
        for (line, name, left) in [
            ("taskset -c 0 llama-server -c 256 -m a -c 9", "-c", "taskset -c 0 llama-server -m a"),
            ("llama-server -fa -m a", "-fa", "llama-server -m a"),
            ("llama-server --yarn-ext-factor -1 -m a", "--yarn-ext-factor", "llama-server -m a"),
            ("vllm serve --kv_cache_dtype=fp8 model", "--kv-cache-dtype", "vllm serve model"),
            ("vllm serve --enable-prefix-caching model", "--enable-prefix-caching", "vllm serve model"),
            ("docker run -e OLLAMA_KV_CACHE_TYPE=q4_0 ollama", "OLLAMA_KV_CACHE_TYPE", "docker run ollama"),
            ("sh -c start", "-c", "sh -c start"),
        ] {
            let mut command = words(line);
            leave_out(&mut command, name);
            assert_eq!(command, words(left));
        }
    }

    #[test]
    fn overrides_are_found_in_flags_and_variables_and_not_in_a_wrapper() {
        let settings = servers::of(ServerKind::LlamaServer).settings();
        let command =
            words("taskset -c 0 env LLAMA_ARG_CACHE_TYPE_K=q4_0 llama-server --no-jinja --chat-template llama2");
        let found = overrides(settings, &words("LLAMA_ARG_ROPE_FREQ_BASE=10"), &command);
        let names = Vec::from_iter(found.iter().map(|setting| setting.name.as_str()));
        assert_eq!(names, ["--chat-template", "--no-jinja", "LLAMA_ARG_ROPE_FREQ_BASE", "LLAMA_ARG_CACHE_TYPE_K"]);
    }

    #[test]
    fn a_setting_that_the_user_has_already_changes_nothing() {
        let flash = Setting::arguments(SettingId::FlashAttention, "-fa off").replacing("-fa --flash-attn");
        assert_eq!(flash.change(&[], &words("llama-server -fa off")), None);
        let change = flash.change(&[], &words("llama-server --flash-attn on")).unwrap();
        assert_eq!((change.to_string().as_str(), change.replaced), ("-fa off", words("--flash-attn")));
    }
}
