//! Runs a tower in f32 on pixels that are prepared already, such as a server's own.

use std::collections::HashMap;
use std::ops::ControlFlow;

use ndarray::{ArcArray2, ArrayView2};
use vdiag_image::{Plan, Preprocessor, Tile};
use vdiag_record::Architecture;

use crate::lane::{Meters, Shared};
use crate::layout::Layout;
use crate::run::rotation_for;
use crate::{Backend, Compute, Cpu, Engine, Error, Model, Options, Tower, WeightCache, names};

impl Model {
    /// How `engine` prepares an image for this model.
    pub fn preprocessor(&self, engine: &Engine) -> Preprocessor {
        self.set_up(&Options { engine: Some(engine.clone()), ..Options::default() }, None).preprocessor
    }

    /// What a GGUF file may call the weight of the GEMM that vdiag calls `gemm`, the most usual first.
    pub fn names_in_gguf(gemm: &str) -> Vec<String> {
        names::GGUF.candidates(gemm, "weight")
    }
}

impl Tower {
    /// Gives what goes to the language model, as transformers computes it. `watch` gets each GEMM's name, its input,
    /// and its product before the bias.
    pub fn run_one_tile(
        &self,
        tile: &Tile,
        watch: &mut dyn FnMut(&str, [ArrayView2<f32>; 2]),
        progress: &mut dyn FnMut(f64) -> ControlFlow<()>,
    ) -> Result<ArcArray2<f32>, Error> {
        let geometry = self.model.design.geometry();
        let fits = |side: u32| self.sides().1 == Some(side) || (side > 0 && side.is_multiple_of(geometry.token_side()));
        if !fits(tile.size.width) || !fits(tile.size.height) {
            return Err(Error::Unsupported(format!("a tile of {} makes no whole tokens", tile.size)));
        }
        let options =
            Options { lanes: vec![Compute::F32], engine: Some(Engine::find("reference")?), ..Options::default() };
        let backend = Cpu::new(Architecture::Ampere, false);
        let maths = self.set_up(&backend, &options)?.maths;
        let layout = Layout::new(tile.size, Plan::of_a_tile(tile.size), geometry, maths.class_row_last());
        let mut watch = |name: &str, values: [&ArcArray2<f32>; 2]| watch(name, values.map(|values| values.view()));
        let mut progress = |work: f64| progress(work);
        let mut shared = Shared {
            backend: &backend,
            options: &options,
            maths,
            layout: &layout,
            width: self.model.design.encoder().width,
            rotation: rotation_for(&backend, &layout)?,
            side_outputs: Vec::new(),
            weight_cache: &mut WeightCache::new(0),
            progress: &mut progress,
            watch: Some(&mut watch),
        };
        let mut meters = [Meters::new(Compute::F32)];
        let mut xs = vec![backend.upload(layout.pixels_by(|_, [channel, y, x]| tile.at(channel, y, x)))?];
        for stage in 0..self.stages() {
            xs = self.advance(&mut shared, &mut meters, stage, xs, HashMap::new())?.0;
        }
        Ok(xs.remove(0))
    }

    /// The side of a patch, and that of every tile if the family has one.
    pub fn sides(&self) -> (u32, Option<u32>) {
        (
            self.model.design.geometry().patch as u32,
            Engine::find("reference").ok().and_then(|engine| self.model.preprocessor(&engine).tile_side()),
        )
    }
}
