//! Tells which runs of one tower would come out the same, before any is made.

use sha2::{Digest, Sha256};
use vdiag_image::{RgbImage, Size};
use vdiag_record::Architecture;

use crate::{Arithmetic, Compute, Error, Options, Tower, core_generation};

impl Tower {
    /// A hash for each kind of `hardware`. Two runs with the same one differ in nothing but their engine's name, if
    /// their options differ only in the engine.
    pub fn fingerprints(
        &self,
        image: &RgbImage,
        options: &Options,
        hardware: &[Architecture],
    ) -> Result<Vec<[u8; 32]>, Error> {
        let setup = self.model.set_up(options, None);
        let layout = self.model.layout(Size::of(image), &setup)?;
        let mut of_pixels = Sha256::new_with_prefix(format!("{:?}", layout.sizes()));
        for row in layout.pixels(image, &setup.preprocessor).rows() {
            of_pixels.update(Vec::from_iter(row.iter().flat_map(|value| value.to_le_bytes())));
        }
        let on = |&hardware: &Architecture| {
            let maths = self.model.set_up(options, Some(hardware)).maths;
            // No other lane leaves the arithmetic to the engine.
            let arithmetic = Vec::from_iter(self.gemms.iter().map(|gemm| maths.arithmetic(Compute::F16, gemm)));
            let sums_in_f16 = arithmetic.contains(&Arithmetic::F16) || options.lanes.contains(&Compute::F16Forced);
            let between_gemms = maths.between_gemms(self.model.family.name == "gemma4");
            let text = format!("{arithmetic:?} {:?} {between_gemms}", sums_in_f16.then(|| core_generation(hardware)));
            of_pixels.clone().chain_update(text).finalize().into()
        };
        Ok(hardware.iter().map(on).collect())
    }
}
