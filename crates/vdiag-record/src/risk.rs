//! An image's verdict in brief.

use serde::{Deserialize, Serialize};

use crate::{CEILING, Image, Number, Verdict};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Risk {
    pub verdict: Option<Verdict>,
    /// The GEMM that overflows first, or else comes closest. `None` if nothing runs in f16.
    pub gemm: Option<String>,
    /// The fraction of the ceiling that it reaches.
    pub share: Option<Number>,
}

impl Risk {
    pub fn of(image: &Image) -> Self {
        let tightest = image.tightest().filter(|place| place.is_in_f16());
        let (gemm, share) = tightest.map(|place| (place.gemm.clone(), Number(place.max_abs.0 / CEILING))).unzip();
        Self { verdict: image.verdict, gemm, share }
    }

    /// Greater is worse. The bits of sizes are in their order, with inf and then NaN on top.
    pub fn rank(&self) -> (Option<Verdict>, u32) {
        (self.verdict, self.share.map_or(0, |share| share.0.abs().to_bits()))
    }
}
