//! The cells of `vdiag probe`: one for each suspect, or those of a check-up.

use std::path::Path;
use std::sync::Arc;

use vdiag_predict::PatternSpec;
use vdiag_probe::ChatImage;
use vdiag_record::{CheckId, Warning};

use super::plan::{CellPlan, Plan};
use crate::requests::names::{SUSPECT, TEXT};
use crate::requests::suspect::Suspect;
use crate::script::{Script, ScriptBuilder};
use crate::{Error, Probe, takes_a_suspect};

impl Plan {
    pub fn probe(probe: &Probe) -> Result<Self, Error> {
        let server = Arc::new(probe.config()?);
        let (builder, mut reader) = probe.requests.read()?;
        let is_bare = probe.requests.suspects.is_empty() && probe.requests.sequence.is_none();
        let is_check_up = is_bare && probe.trace.is_none() && probe.requests.prompt.is_none();
        let check = builder.sequence.check();
        let mut suspects = probe.requests.suspects(&builder, &mut reader)?;
        let mut warnings = reader.take_warnings();
        if probe.requests.prompt.is_some()
            && suspects.iter().any(|suspect| matches!(suspect, Suspect::Request(request) if request.is_captured()))
        {
            warnings.push(Warning::PromptUnused);
        }
        if let Some(check) = check.filter(|check| !takes_a_suspect(*check) && !suspects.is_empty()) {
            warnings.push(Warning::SuspectUnused { check: check.to_string() });
            suspects.clear();
        }
        let counts_tokens = is_check_up || check == Some(CheckId::TokenCount);
        // A wrong name is refused before anything is sent.
        if builder.weights.named()?.is_some() && !counts_tokens {
            warnings.push(Warning::WeightsUnused);
        }

        let (axis, scripts) = match &probe.requests.sequence {
            None if is_check_up => ("probe", check_up(&builder)?),
            None if probe.runs_once() => ("probe", vec![("command".into(), Script::Command)]),
            None if is_bare && probe.trace.is_some() => ("probe", vec![(TEXT.into(), builder.prompt_alone())]),
            Some(name) if suspects.is_empty() => {
                ("probe", vec![(name.clone(), builder.build(None).map_err(Error::Invalid)?)])
            }
            _ => {
                (SUSPECT, suspects.into_iter().map(|suspect| of_suspect(&builder, suspect)).collect::<Result<_, _>>()?)
            }
        };
        let cell = |(index, (name, script)): (usize, (String, Script))| CellPlan {
            axes: [(axis.into(), name.into())].into(),
            key: index.to_string(),
            script,
            server: Some(server.clone()),
            trace: probe.trace.clone(),
            tower: None,
            expect: None,
            repeats: 1,
            reference: None,
        };
        let job = match probe.trace {
            Some(_) => "Trace",
            None if is_check_up => "Check-up",
            None => "Probe",
        };
        let program = probe.command.first().and_then(|program| Path::new(program).file_name()?.to_str());
        let program = vdiag_probe::servers::python_server_in(&probe.command)
            .map(|kind| kind.to_string())
            .or(program.map(Into::into));
        Ok(Self {
            title: format!("{job} of {}", program.as_deref().unwrap_or(probe.server.url.trim())),
            axes: vec![axis.into()],
            cells: scripts.into_iter().enumerate().map(cell).collect(),
            warnings,
            is_check_up,
            source: None,
        })
    }
}

fn of_suspect(builder: &ScriptBuilder, suspect: Suspect) -> Result<(String, Script), Error> {
    Ok((suspect.label().into(), builder.build(Some(&suspect)).map_err(Error::Invalid)?))
}

/// The quick checks, and then the patterns that may poison the server, each with its name.
fn check_up(builder: &ScriptBuilder) -> Result<Vec<(String, Script)>, Error> {
    let mut scripts: Vec<_> =
        CheckId::QUICK.iter().map(|&check| (check.to_string(), builder.check(check, None))).collect();
    for pattern in PatternSpec::reported() {
        scripts.push(of_suspect(builder, Suspect::Image(ChatImage::drawn(&pattern.arguments(), &pattern.draw()?)?))?);
    }
    Ok(scripts)
}
