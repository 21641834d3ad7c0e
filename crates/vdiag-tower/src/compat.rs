//! Released items under their old names.

use std::ops::ControlFlow;

use vdiag_image::RgbImage;

use crate::{ActivationCache, Backend, Error, Options, Run, Tower, WeightCache};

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
        self.run_cached(backend, &mut WeightCache::new(0), trail, image, options, &mut |work| {
            progress(work);
            ControlFlow::Continue(())
        })
    }
}
