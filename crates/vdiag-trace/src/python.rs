//! The tracer for PyTorch and MLX: its files, and what its facts mean.

use std::path::Path;
use std::{fs, io};

use vdiag_numerics::{Cause, F16_MAX, F16_OVERFLOW, Overflow};
use vdiag_record::{Fault, FaultCause, Number};

use crate::event::{Bits, FaultEvent, Origin};

macro_rules! embedded {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../python/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded![
    "sitecustomize.py",
    "vdiag_tracer/__init__.py",
    "vdiag_tracer/blame.py",
    "vdiag_tracer/channel.py",
    "vdiag_tracer/checkpoint.py",
    "vdiag_tracer/emulation.py",
    "vdiag_tracer/engines.py",
    "vdiag_tracer/fingerprints.py",
    "vdiag_tracer/framework.py",
    "vdiag_tracer/layers.py",
    "vdiag_tracer/mlx.py",
    "vdiag_tracer/operations.py",
    "vdiag_tracer/passes.py",
    "vdiag_tracer/pytorch.py",
    "vdiag_tracer/tracer.py"
];

/// Python must find `folder` first on its path.
pub(crate) fn write_into(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder.join("vdiag_tracer"))?;
    FILES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))
}

/// Both frameworks give each result the type of its operands, so only one in f16 can have overflowed that.
pub(crate) fn explain(event: &FaultEvent, overflow: Option<&Overflow>) -> Fault {
    let wide_output = event.wide_output.map(Bits::value);
    let is_a_product = event.product_type.is_some();
    let is_the_input_too_large = event.input.is_some_and(|input| input.value() >= F16_OVERFLOW);
    let cause = match (&event.source, overflow.map(|overflow| overflow.cause), wide_output) {
        (Some(source), ..) => match source.origin {
            Origin::Weight => Some(FaultCause::Weight),
            Origin::Update => Some(FaultCause::Update),
            Origin::State | Origin::Input => None,
        },
        _ if event.output_type != "f16" => None,
        _ if is_the_input_too_large => Some(if is_a_product { FaultCause::Input } else { FaultCause::Stored }),
        (_, Some(Cause::Output), _) | (_, None, Some(F16_MAX..)) => Some(FaultCause::Output),
        (_, Some(Cause::PartialSum), _) => Some(FaultCause::PartialSum),
        (_, Some(Cause::Input | Cause::Weight), _) => Some(FaultCause::Weight),
        (_, None, Some(_)) if is_a_product => Some(FaultCause::PartialSum),
        (_, None, _) => None,
    };
    Fault { cause, true_result: wide_output.map(Number), ..Fault::default() }
}
