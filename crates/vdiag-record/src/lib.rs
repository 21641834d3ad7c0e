//! The results that vdiag saves, as plain types. docs/reference/results.md describes each field.

mod activations;
mod check;
mod classification;
pub mod comparison;
pub mod diagnosis;
mod evidence;
mod fault_id;
mod file_check;
mod framework;
mod gate;
mod grade;
pub mod guard;
mod hardware;
mod matrix;
mod model;
mod number;
mod origin;
mod outcome;
pub mod printed;
mod reading;
mod reason;
mod repair;
mod repair_method;
mod risk;
mod scan;
mod schema;
mod search;
mod sentences;
mod server;
mod setting;
mod step;
mod trace;
mod warning;
mod worded;
mod wrong_result;

pub use activations::*;
pub use check::{CheckId, CheckResult, Finding, Repetition};
pub use evidence::{Basis, Evidence};
pub use fault_id::FaultId;
pub use file_check::{Damage, FileCheck};
pub use framework::Framework;
pub use gate::{Baseline, Gate, Shift};
pub use grade::{Grade, Grades};
pub use hardware::{Architecture, Hardware, Processor};
pub use matrix::*;
pub use model::{Model, StandIn};
pub use number::Number;
pub use origin::{Ending, Origin};
pub use outcome::Outcome;
pub use reason::Reason;
pub use repair::{Lowered, Obstacle, Repair, Rescaled, ScaledEpsilon, ScaledTensor, Traced};
pub use repair_method::RepairMethod;
pub use risk::Risk;
pub use scan::{Counts, Scan, Scanned};
pub use schema::SCHEMA;
use schema::Versioned;
pub use search::*;
use serde::{Deserialize, Serialize};
pub use server::{Cure, Server, ServerFacts, ServerKind, build_number};
pub use setting::{Import, Override, SettingChange, SettingId};
pub use step::{ApiRoute, Refusal, Reply, Request, Role, Step, Token};
pub use strum::VariantArray;
pub use trace::{
    BeyondF16, Fault, FaultCause, FaultKind, ModelPart, Product, ResultChecks, Trace, Tracing, Untraced, block_of,
};
pub use warning::Warning;
pub use worded::{Worded, excerpt};
pub use wrong_result::{Extent, TensorShape, Unchecked, WhyUnchecked, WrongKernel, WrongResult};

/// One saved run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[allow(clippy::large_enum_variant, reason = "a run has one record")]
pub enum Record {
    Activations(Activations),
    Matrix(Matrix),
    Bisect(Bisect),
    Hunt(Hunt),
    Scan(Scan),
    Repair(Repair),
    Diagnosis(diagnosis::Diagnosis),
    Guard(guard::GuardRun),
    Comparison(comparison::Comparison),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("this result has schema {0}, and this vdiag reads schema {SCHEMA}: upgrade vdiag")]
    Newer(u32),
    #[error("not a result of vdiag: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("not a result of vdiag: its counts are beyond what any scan has")]
    Implausible,
}

/// The JSON Schema of everything that vdiag saves, or prints for `--json`.
#[cfg(feature = "schema")]
pub fn json_schema() -> schemars::Schema {
    #[derive(schemars::JsonSchema)]
    #[schemars(untagged, title = "A result of vdiag")]
    #[expect(dead_code, clippy::large_enum_variant, reason = "only its shape is used")]
    enum AnyResult {
        Saved(Versioned<Record>),
        Printed(Versioned<printed::Printed>),
        Streamed(Versioned<Streamed>),
    }
    // `classify` prints each reply as it is judged, so it never holds this whole.
    #[derive(schemars::JsonSchema)]
    #[schemars(tag = "kind", rename_all = "kebab-case")]
    #[expect(dead_code, reason = "only its shape is used")]
    enum Streamed {
        Classify { replies: Vec<printed::Classified>, fields: Vec<String> },
    }
    schemars::schema_for!(AnyResult)
}

impl Record {
    pub fn to_json(&self) -> String {
        let versioned = Versioned { schema: SCHEMA, body: self };
        serde_json::to_string_pretty(&versioned).expect("a record holds only what JSON can") + "\n"
    }

    pub fn from_json(text: &str) -> Result<Self, ReadError> {
        let versioned: Versioned<serde_json::Value> = serde_json::from_str(text)?;
        if versioned.schema > SCHEMA {
            return Err(ReadError::Newer(versioned.schema));
        }
        match serde_json::from_value(versioned.body)? {
            Self::Scan(scan) if !scan.is_plausible() => Err(ReadError::Implausible),
            record => Ok(record),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_schema_is_refused_before_its_fields_are_read() {
        assert!(matches!(Record::from_json(r#"{"schema": 2, "kind": "new"}"#), Err(ReadError::Newer(2))));
        assert!(matches!(Record::from_json(r#"{"kind": "activations"}"#), Err(ReadError::Malformed(_))));
    }
}
