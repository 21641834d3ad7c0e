//! What to type after a diagnosis.

use vdiag_record::diagnosis::{Diagnosis, Stage, Task};
use vdiag_record::{Ending, FaultId, Framework, Grade, Outcome, Product, Server, Step};
use vdiag_remedy::Situation;

use super::answer::fitting_remedies;
use crate::document::Block;
use crate::pages::next_command::{not_an_option, on_the_same_server, without};
use crate::shell::command_line;

const MOST_REMEDIES: usize = 4;

/// The remedies that are neither the fix nor known to fail.
pub(super) fn other_remedies(diagnosis: &Diagnosis) -> Vec<Block> {
    let is_known = |id: &str| {
        let mut tried = diagnosis.stages.iter().filter(|stage| stage.passes().is_some()).flat_map(|stage| &stage.fix);
        diagnosis.fix.iter().any(|fix| fix.remedy == id || fix.confirmed) || tried.any(|fix| fix.remedy == id)
    };
    let fitting = fitting_remedies(diagnosis, &Situation::of_diagnosis(diagnosis)).into_iter();
    let steps = Vec::from_iter(
        fitting.filter(|remedy| !is_known(&remedy.id)).take(MOST_REMEDIES).map(|remedy| remedy.text.clone()),
    );
    if steps.is_empty() {
        Vec::new()
    } else {
        vec![Block::Subheading("What else may help".into()), Block::Advice(steps)]
    }
}

pub(super) fn next_command(diagnosis: &Diagnosis) -> Vec<Block> {
    let blocks = |(purpose, commands): (&str, Vec<Vec<String>>)| {
        let lines = Vec::from_iter(commands.iter().map(|words| command_line(words)));
        [Block::Text(purpose.into()), Block::Code(lines.join("\n"))]
    };
    repair(diagnosis)
        .into_iter()
        .chain(choose(diagnosis))
        .filter(|(_, commands)| !commands.is_empty())
        .flat_map(blocks)
        .collect()
}

fn folder(diagnosis: &Diagnosis) -> String {
    diagnosis.folder.as_deref().map_or("RUN_DIR".into(), not_an_option)
}

/// For a run that has named the weight, and ended before it could try the repair.
fn repair(diagnosis: &Diagnosis) -> Option<(&'static str, Vec<Vec<String>>)> {
    let is_open = diagnosis.ending != Ending::Finished && !diagnosis.fix.iter().any(|fix| fix.confirmed);
    let command = ["vdiag", "repair", "--from", &folder(diagnosis), "-o", "fixed.gguf"].map(String::from);
    (is_open && diagnosis.blaming_trace().is_some())
        .then(|| ("To write weights that do not overflow there, run:", vec![command.into()]))
}

fn resume(diagnosis: &Diagnosis) -> Vec<String> {
    let variables = diagnosis.setup.variables.iter().filter(|_| diagnosis.setup.is_started).cloned();
    let more = (diagnosis.ending == Ending::OutOfTime).then(|| format!("--budget={}", (3.0 * diagnosis.budget).ceil()));
    variables.chain(["vdiag", "diagnose", "--resume", &folder(diagnosis)].map(String::from)).chain(more).collect()
}

/// The trace that sends the failing request as the diagnosis did. `None` unless that is one of the user's, sent once.
pub fn trace_command(diagnosis: &Diagnosis) -> Option<Vec<String>> {
    diagnosis.suspect().filter(|suspect| !suspect.is_pattern)?;
    diagnosis.symptom_stage().filter(|stage| matches!(stage.task, Task::Send { .. } | Task::Trace))?;
    let own = without(&diagnosis.origin.command, &["-m", "--model", "--served-model"]);
    let mut command = on_the_same_server("trace", diagnosis.suspects_file(), &own);
    let model = diagnosis.server().filter(|server| server.is_ollama()).and_then(|server| server.model.clone());
    command.splice(2..2, model.into_iter().flat_map(|model| ["--served-model".into(), model]));
    Some(command)
}

fn choose(diagnosis: &Diagnosis) -> Option<(&'static str, Vec<Vec<String>>)> {
    let is_ollama = diagnosis.server().is_some_and(Server::is_ollama);
    let suspect = diagnosis.suspects_file();
    let failure = diagnosis.symptom_stage().and_then(|stage| stage.failure());
    let with = |job: &str| on_the_same_server(job, suspect, &without(&diagnosis.origin.command, &["-m", "--model"]));
    let bisect = |subject: &str| [&["vdiag".into(), "bisect".into(), subject.into()], &with("")[2..]].concat();
    let is_of_this_image =
        diagnosis.symptom.as_ref().is_some_and(|symptom| symptom.pattern.starts_with(&[Grade::Passed, Grade::Failed]));
    let may_be_its_size =
        is_of_this_image && failure.is_some_and(|step| step.outcome != Outcome::Loop && step.request.image.is_some());
    let is_its_size_ruled_out = diagnosis.stage(&Task::GoodImage).and_then(Stage::passes) == Some(true);
    let is_captured = failure.is_some_and(|step| step.request.captured);
    match (&diagnosis.fix, diagnosis.cause.as_ref().map(|cause| cause.kind)) {
        (Some(fix), _)
            if fix.confirmed
                && is_ollama
                && (fix.file.is_some() || fix.change.iter().any(|change| change.import.is_some())) =>
        {
            Some(("Your store was not changed. To add the repaired model to it, run:", fix.commands.clone()))
        }

        (Some(fix), _) if fix.confirmed => {
            let with_its_variables = |words: &Vec<String>| {
                let name_in = |word: &String| word.split_once('=').map(|(name, _)| name.to_owned());
                let left_out = fix.change.iter().flat_map(|change| change.left_out.iter().chain(&change.replaced));
                let is_kept = |variable: &&String| {
                    words.iter().all(|word| name_in(word) != name_in(variable))
                        && left_out.clone().all(|name| Some(name) != name_in(variable).as_ref())
                };
                diagnosis.setup.variables.iter().filter(is_kept).chain(words).cloned().collect()
            };
            Some(("To use the fix, start the server with:", fix.commands.iter().map(with_its_variables).collect()))
        }
        _ if diagnosis.ending != Ending::Finished => Some(("To take it to its end, run:", vec![resume(diagnosis)])),
        (_, Some(FaultId::DamagedFile)) => {
            diagnosis.resumed_at.is_none().then(|| ("To test the server all the same, run:", vec![resume(diagnosis)]))
        }
        (_, None) if diagnosis.is_left_broken() => {
            Some(("Restart the server. Then, to go on, run:", vec![resume(diagnosis)]))
        }
        // The replies have shown these, and a server that vdiag starts would show no more.
        (_, Some(FaultId::TooLong | FaultId::CutPrompt | FaultId::LimitTooLow | FaultId::Tokenizer)) => None,
        (_, None | Some(FaultId::RequestText | FaultId::Schema | FaultId::Tools | FaultId::History)) if is_captured => {
            Some(("To find the smallest request that still fails, run:", vec![bisect("request")]))
        }
        (_, Some(FaultId::Setting | FaultId::WrongKernel)) => None,
        _ if diagnosis.symptom.is_some() && !diagnosis.setup.is_started => {
            let (server, command) = (diagnosis.server()?, with_its_own_server(diagnosis, suspect)?);
            Some(match server.kind?.facts().unload {
                Some(unload) => (
                    "To measure the cause and confirm a fix, free the server's memory and let vdiag start it:",
                    vec![filled_in(unload, server), command],
                ),
                None => (
                    "To measure the cause and confirm a fix, stop the server to free its memory, and let vdiag start it:",
                    vec![command],
                ),
            })
        }
        (_, Some(FaultId::FailsAtLength)) => {
            Some(("To find the length at which it fails, run:", vec![bisect("prompt")]))
        }
        (_, None | Some(FaultId::FailsAtSize | FaultId::F16Overflow))
            if may_be_its_size && !is_its_size_ruled_out && suspect.is_some() =>
        {
            Some(("To find the sizes at which it fails, run:", vec![bisect("size")]))
        }
        _ if diagnosis.is_healthy() && was_traced_on_a_cpu(diagnosis) => {
            let mut trace = with("trace");
            trace.splice(2..2, ["--emulate".into(), "ampere".into()]);
            Some(("This ran on the CPU, and a GPU may sum in f16. To see what one would do, run:", vec![trace]))
        }
        _ => None,
    }
}

fn was_traced_on_a_cpu(diagnosis: &Diagnosis) -> bool {
    let attempts = diagnosis.stage(&Task::Trace).into_iter().flat_map(|stage| &stage.attempt);
    let mut products = attempts.flat_map(|attempt| &attempt.steps).flat_map(Step::products).peekable();
    products.peek().is_some()
        && products.all(Product::ran_on_the_cpu)
        && Situation::of_diagnosis(diagnosis).framework.is_ggml()
}

/// The same diagnosis with the command that starts such a server. Capitals stand for what vdiag cannot know.
fn with_its_own_server(diagnosis: &Diagnosis, suspect: Option<&str>) -> Option<Vec<String>> {
    let server = diagnosis.server()?;

    let mut command = Vec::from_iter(diagnosis.setup.ollama_store.iter().map(|store| format!("OLLAMA_MODELS={store}")));
    let others = ["--url", "--log", "--reset", "--api", "--served-model", "-m", "--model"];
    command.extend_from_slice(&diagnosis.setup.variables);
    command.extend(on_the_same_server("diagnose", suspect, &without(&diagnosis.origin.command, &others)));
    let (setup, start) = (&diagnosis.setup, server.kind?.facts().start);
    let known = if setup.command.is_empty() { &setup.likely_command } else { &setup.command };
    let start = if diagnosis.is_about_images() { start } else { start.trim_end_matches(" --mmproj MMPROJ.gguf") };
    command.extend(filled_in(if known.is_empty() { start } else { start.split_inclusive("-- ").next()? }, server));
    command.extend_from_slice(known);
    // Left to itself it may choose bfloat16, which would hide the fault.
    let takes_a_dtype =
        server.kind?.facts().framework == Some(Framework::Pytorch) && diagnosis.setup.command.is_empty();
    if takes_a_dtype && diagnosis.symptom_stage().and_then(Stage::failure).is_some_and(Step::may_be_nan) {
        command.extend(["--dtype", "float16"].map(String::from));
    }
    Some(command)
}

fn filled_in(line: &str, server: &Server) -> Vec<String> {
    let model = not_an_option(server.model.as_deref().unwrap_or("MODEL"));
    line.split_whitespace().map(|word| word.replace("{model}", &model)).collect()
}
