//! What `vdiag doctor` finds out about NVIDIA cards.

use std::path::Path;

use serde::Serialize;
use vdiag_cuda::{Cuda, Error};
use vdiag_record::Gpu;
use vdiag_tower::Backend;

#[derive(Default, Serialize)]
pub struct Card {
    pub gpu: Option<Gpu>,
    /// Why it could not be opened, or its test could not be finished.
    pub error: Option<String>,
    trials: Vec<Trial>,
    observations: Option<Observations>,
}

#[derive(Serialize)]
struct Trial {
    name: String,
    failure: Option<String>,
}

#[derive(Serialize)]
struct Observations {
    partial_sum_overflows: bool,
    equal_to_emulator: usize,
    compared: usize,
}

/// The card `index`, or else every card. Where there is none, one entry says why.
pub fn examine(index: Option<usize>, cublas: Option<&Path>) -> Vec<Card> {
    let indexes = index.map_or_else(|| 0..=Cuda::count().unwrap_or(0).saturating_sub(1), |index| index..=index);
    let examine = |index: usize| {
        let mut card = Card::default();
        card.error = card.fill(index, cublas).err().map(|error| error.to_string());
        card
    };
    indexes.map(examine).collect()
}

impl Card {
    fn fill(&mut self, index: usize, cublas: Option<&Path>) -> Result<(), Error> {
        let cuda = Cuda::open(index, cublas)?;
        self.gpu = cuda.device().gpu;
        self.trials =
            cuda.self_test()?.into_iter().map(|trial| Trial { name: trial.name, failure: trial.failure }).collect();
        let vdiag_cuda::Observations { partial_sum_overflows, equal_to_emulator, compared, .. } = cuda.observe()?;
        self.observations = Some(Observations { partial_sum_overflows, equal_to_emulator, compared });
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.trials.iter().any(|trial| trial.failure.is_some())
    }

    /// Each line has a label, or goes on from the one before.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let Some(gpu) = &self.gpu else {
            return vec![("GPU", format!("not usable: {}", self.error.as_deref().unwrap_or_default()))];
        };
        let Gpu { index, name, architecture, compute_capability, driver, cublas, cublas_path, .. } = gpu;
        let memory = indicatif::BinaryBytes(gpu.memory);
        let mut lines = vec![
            (
                "GPU",
                format!(
                    "cuda:{index} {name}, {architecture} ({compute_capability}), {memory}, driver for CUDA {driver}"
                ),
            ),
            ("", format!("cuBLAS {cublas} from {cublas_path}")),
        ];
        lines.extend(
            gpu.rounded_only
                .iter()
                .map(|name| ("", format!("no {name}: operands are rounded to it and multiplied in f32"))),
        );
        if !self.trials.is_empty() {
            let passed = self.trials.iter().filter(|trial| trial.failure.is_none()).count();
            lines.push(("", format!("self-test: {passed} of {} trials match the CPU", self.trials.len())));
        }
        lines.extend(
            self.trials
                .iter()
                .filter_map(|trial| Some(("FAILED", format!("{}: {}", trial.name, trial.failure.as_ref()?)))),
        );
        if let Some(Observations { partial_sum_overflows, equal_to_emulator, compared }) = &self.observations {
            let verb = if *partial_sum_overflows { "overflows" } else { "does not overflow" };
            lines.push(("", format!("observed: a partial sum {verb} under CUBLAS_COMPUTE_16F")));
            lines.push((
                "",
                format!("observed: {equal_to_emulator} of {compared} f16 outputs equal the {architecture} emulator's"),
            ));
        }
        lines.extend(self.error.iter().map(|error| ("", format!("not finished: {error}"))));
        lines
    }
}
