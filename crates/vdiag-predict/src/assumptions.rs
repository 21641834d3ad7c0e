//! Says what a prediction is for before its work starts, and above all what was only assumed.

use vdiag_record::Basis;
use vdiag_tower::{Model, Options};

use crate::event::tell;
use crate::{AnyBackend, Error, Event, Notify, TowerOptions};

/// `backend` is `None` for a job that runs no tower.
pub(crate) fn announce(
    model: &Model,
    engines: &[Options],
    backend: Option<&AnyBackend>,
    asked_for: &TowerOptions,
    notify: &mut Notify,
) -> Result<(), Error> {
    // Of every engine there is, none is assumed.
    for options in engines.iter().filter(|_| !asked_for.skips_refusals) {
        let engine = model.engine(options, backend.map(AnyBackend::architecture));
        let mut text = format!("Predicting for {}", engine.name);
        let mut flags = Vec::new();
        if options.engine.is_none() {
            text += " (assumed)";
            flags.push("--engine");
        }
        if let Some(backend) = backend {
            let is_assumed = asked_for.device.emulate.is_none() && backend.device().gpu.is_none();
            if !is_assumed {
                text += &format!(" on {}", backend.architecture().name());
            } else if engine.depends_on_the_hardware() {
                text += &format!(" on {} (assumed)", backend.architecture().name());
                flags.push("--emulate");
            }
        }
        text += match engine.basis {
            Some(Basis::Read) => ". Its arithmetic there was read in its source, not run.",
            _ => ".",
        };
        if !flags.is_empty() {
            let or_ask = if asked_for.server_was_asked { "" } else { ", or ask it with --for-server URL" };
            text += &format!(" Name your server's with {}{or_ask}.", flags.join(" and "));
        }
        tell(notify, Event::Assuming(&text))?;
        engine.warning.iter().try_for_each(|warning| tell(notify, Event::Warning(warning)))?;
    }
    Ok(())
}
