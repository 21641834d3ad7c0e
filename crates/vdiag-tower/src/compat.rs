//! Released items under their old names.

use vdiag_image::RgbImage;

use crate::{ActivationCache, Backend, Error, Options, Run, Tower};

#[deprecated(note = "it is now ActivationCache")]
pub type Trail<B> = ActivationCache<B>;

impl Tower {
    #[deprecated(note = "use Tower::run_cached")]
    pub fn run_along<B: Backend>(
        &self,
        trail: Option<&mut ActivationCache<B>>,
        backend: &B,
        image: &RgbImage,
        options: &Options,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Run<B>, Error> {
        self.run_to_the_end(trail, backend, image, options, progress)
    }
}
