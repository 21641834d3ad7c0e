use std::path::PathBuf;

use vdiag_checkpoint::{Checkpoint, Stored};
use vdiag_record::{Record, RepairMethod};

#[derive(Clone, Debug)]
pub struct RepairOptions {
    /// The images that must pass. Without any, and without `from`, the stress set.
    pub images: Vec<PathBuf>,
    /// Whether the stress set must pass besides.
    pub stress: bool,
    /// The new GGUF file, or the new folder for a checkpoint in transformers' layout.
    pub output: PathBuf,
    /// Whether an output may be replaced that was not made from these weights.
    pub force: bool,
    /// The wide type: F32 or BF16.
    pub stored: Stored,
    /// Without one, a GGUF file is promoted and any other model rescaled.
    pub method: Option<RepairMethod>,
    /// The relative change of the f32 output that rescaling may make.
    pub tolerance: f32,
    /// A scan, whose worst images must pass, or a trace, whose blamed weights are promoted.
    pub from: Option<Record>,
    /// Tensors to promote besides those that a trace blames.
    pub more_weights: Vec<String>,
    pub check: RepairCheck,
}

/// Who runs a file that was repaired from a trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RepairCheck {
    /// vdiag's own tower, if it knows the model and the blamed weights are in it.
    Tower,
    /// The caller, if the result has a `trace_again`, and else the tower.
    TraceAgain,
    Caller,
}

impl RepairOptions {
    pub fn new(output: impl Into<PathBuf>) -> Self {
        let output = output.into();
        Self {
            images: Vec::new(),
            stress: false,
            output,
            force: false,
            stored: Stored::F32,
            method: None,
            tolerance: 1e-3,
            from: None,
            more_weights: Vec::new(),
            check: RepairCheck::Tower,
        }
    }

    pub(super) fn method_for(&self, checkpoint: &Checkpoint) -> RepairMethod {
        self.method.unwrap_or(if checkpoint.is_gguf() { RepairMethod::Promote } else { RepairMethod::Rescale })
    }
}
