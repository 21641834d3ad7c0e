//! Saves a failing request that needs no vdiag, with nothing of the user's in it where that can be done.

use std::path::Path;

use vdiag_experiment::Error;
use vdiag_experiment::requests::curl;
use vdiag_probe::{ChatImage, ChatRequest, ServerConfig};
use vdiag_record::Reading;
use vdiag_record::diagnosis::{Diagnosis, Reproduction, SecondRequest, Task};

use crate::cause::passes;
use crate::planner::trigger_in;
use crate::requests::StageRequests;
use crate::run_files::write_new;
use crate::symptom::{has_worked, is_healed};

/// `hunted` is the best pattern of the hunt. `None` if no single request fails.
pub(crate) fn save(
    diagnosis: &Diagnosis,
    stage_requests: &StageRequests,
    hunted: Option<&ChatImage>,
    config: &ServerConfig,
    out: &Path,
) -> Result<Option<Reproduction>, Error> {
    let Some(stage) = diagnosis.symptom_stage().filter(|_| !is_healed(diagnosis)) else {
        return Ok(None);
    };
    let Some((failing, server)) = stage_requests
        .failing_request(diagnosis)?
        .zip(stage.attempt.as_ref().and_then(|attempt| attempt.server.as_ref()))
    else {
        return Ok(None);
    };
    let mut reproduction = Reproduction::default();
    let request = match diagnosis.stages.iter().find_map(|stage| Some((stage, trigger_in(diagnosis, stage)?))) {
        Some((stage, arguments)) => {
            let request = match hunted {
                Some(image) if stage.task == Task::Hunt => stage_requests.with_image(image.clone())?,
                _ => stage_requests.of(&stage.task, diagnosis)?.requests()[1].clone(),
            };
            let file = write_new(out, "trigger", ".png", request.images().next().map_or(&[], ChatImage::bytes))?;
            let command = format!("vdiag pattern {arguments} -o {file}").split(' ').map(Into::into).collect();
            reproduction.trigger = Some((file, command));
            request
        }
        None if !has_worked(diagnosis) || stage.task == Task::Health => stage_requests.good()?,
        None if passes(diagnosis, &Task::GoodImage) == Some(false) => {
            stage_requests.control(&Task::GoodImage, diagnosis)?
        }
        None => {
            reproduction.is_private = diagnosis.suspect().is_some_and(|suspect| !suspect.is_pattern);
            failing
        }
    };
    // It may have failed only with more room than it had at first.
    let limit = stage.failure().filter(|step| step.is_suspect()).map_or(0, |step| step.request.max_tokens);
    let request = if request.is_suspect() && limit > request.max_tokens { request.limited_to(limit) } else { request };
    reproduction.is_private |= stage_requests.is_the_users(&request);
    let write = |stem: &str, request: &ChatRequest| {
        let (path, body) = curl::post(server, request);
        let file = write_new(out, stem, ".json", config.secrets().hide_in_json(&body).as_bytes())?;
        Ok::<_, Error>((Some(curl::command(config, server, path, &file)), file))
    };
    (reproduction.curl, reproduction.file) = write("request", &request)?;

    if diagnosis
        .symptom
        .as_ref()
        .is_some_and(|symptom| matches!(symptom.reading, Reading::StaysPoisoned | Reading::FailsAfterwards))
    {
        let mut good = stage_requests.good()?;
        reproduction.is_private |= stage_requests.is_the_users(&good);
        // A longer prompt would overwrite what the first one has left behind.
        let most_pixels = request.images().filter(|image| image.has_pixels()).map(|image| image.size.area()).min();
        good.refresh_images(most_pixels.unwrap_or(u64::MAX))?;
        let (curl, file) = write("second-request", &good)?;
        reproduction.second = Some(SecondRequest { file, curl });
    }
    Ok(Some(reproduction))
}
