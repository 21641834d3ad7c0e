//! Which of a server's settings could make a difference to it, as it runs.

use vdiag_probe::setting::{Needs, Purpose, Setting};
use vdiag_probe::{ServerConfig, servers};
use vdiag_record::comparison::{Side, TriedSetting};
use vdiag_record::{SettingChange, SettingId};

#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) setting: &'static Setting,
    pub(super) change: SettingChange,
    /// What the log shows once it holds, if that is not the setting's own value.
    pub(super) logged_as: Option<String>,
}

/// `side` is what the server of `config` has shown of itself.
pub(super) fn candidates(config: &ServerConfig, side: &Side, purpose: Purpose) -> Vec<Candidate> {
    let settings = servers::of(side.server.kind.unwrap_or_default()).settings();
    let variables = config.settings_in_variables();
    let is_open = |setting: &&Setting| {
        setting.purpose == purpose && has_what_it_needs(setting, side) && setting.holds_in(&side.logged) != Some(true)
    };
    let changes = settings.iter().filter(is_open).filter_map(|setting| {
        Some(Candidate { setting, change: setting.change(&variables, config.command())?, logged_as: None })
    });
    changes.filter(|candidate| !config.command().is_empty() || !candidate.change.needs_a_start()).collect()
}

pub(super) fn all_of(candidates: &[Candidate]) -> SettingChange {
    candidates.iter().fold(SettingChange::default(), |all, candidate| all.and(&candidate.change))
}

/// What is not known rules nothing out.
fn has_what_it_needs(setting: &Setting, side: &Side) -> bool {
    let logged = |id: SettingId| side.logged.get(&id).map(String::as_str);
    let release = side.server.version.as_deref().and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    match setting.needs {
        Needs::Nothing => true,
        Needs::AGpu => uses_a_gpu(side),
        Needs::Device(name) => match logged(SettingId::Device).or(logged(SettingId::Encoder)) {
            // ROCm's backend is built from CUDA's source.
            Some(device) => device.replace("rocm", "cuda").starts_with(name),
            None => uses_a_gpu(side),
        },
        Needs::AnEncoder => {
            logged(SettingId::Encoder).is_some()
                || side.samples.iter().any(|sample| sample.step.request.image.is_some())
        }
        Needs::QuantizedWeights => side.is_quantized == Some(true),
        Needs::Logged(value) => logged(setting.id) == Some(value),
        Needs::ReleaseBefore(first) => release.is_some_and(|release| release < first),
        Needs::ReleaseFrom(first) => release.is_none_or(|release| release >= first),
    }
}

fn uses_a_gpu(side: &Side) -> bool {
    match side.logged.get(&SettingId::GpuLayers) {
        Some(layers) if layers != "0" => true,
        _ if side.logged.contains_key(&SettingId::Device) => true,
        Some(_) => false,
        // A log that shows so much would name a GPU.
        None => !side.logged.contains_key(&SettingId::MicroBatch),
    }
}

/// What the log of `side` says of each. A variable that its build never mentions is left out.
pub(super) fn tried(candidates: &[Candidate], side: &Side) -> Vec<TriedSetting> {
    let is_read =
        |candidate: &&Candidate| candidate.change.variables.keys().all(|name| !side.server.unread_env.contains(name));
    let one = |Candidate { setting, change, logged_as }: &Candidate| {
        let took_effect = match setting.holds_in(&side.logged) {
            _ if logged_as.is_some() => Some(side.logged.get(&setting.id) == logged_as.as_ref()),
            None if setting.needs == Needs::AGpu && !uses_a_gpu(side) => Some(true),
            holds => holds,
        };
        TriedSetting { id: setting.id, change: change.to_string(), took_effect }
    };
    candidates.iter().filter(is_read).map(one).collect()
}
