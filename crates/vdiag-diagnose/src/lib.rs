//! From a symptom to a cause and a confirmed fix. `planner` chooses each step, and `stages` carries it out.

mod cause;
mod conclusion;
mod files;
mod fix;
mod kernel;
mod planner;
mod reproduction;
mod requests;
mod resume;
mod run;
mod run_files;
mod settings;
mod setup;
mod stages;
mod symptom;
#[cfg(test)]
mod tests;
mod tower;
mod trials;

pub use run::DiagnosisEvent;
pub use stages::Diagnoser;
