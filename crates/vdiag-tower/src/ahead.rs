//! Lets a wide lane go ahead of the others for an early verdict, and keeps its values for them.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use vdiag_record::{Image, Number};

use crate::lane::{Meters, Shared, Truth, overflows};
use crate::layout::Rows;
use crate::verdict::judge;
use crate::{Backend, Compute, Error, Tower};

/// Gets a wide lane's own verdict at its first overflow and at its end. With `Break`, that lane waits for the others.
pub type Preview<'a> = dyn FnMut(&Image) -> ControlFlow<()> + 'a;

/// The values of the lanes that went ahead, in each stage that the others have yet to run.
pub(crate) struct Kept<B: Backend> {
    pub(crate) in_f32: VecDeque<Truth<B>>,
    in_bf16: VecDeque<Truth<B>>,
}

impl<B: Backend> Default for Kept<B> {
    fn default() -> Self {
        Self { in_f32: VecDeque::new(), in_bf16: VecDeque::new() }
    }
}

impl<B: Backend> Kept<B> {
    /// For the next stage, which the bf16 lane may have run before there was a `truth`.
    pub(crate) fn add_the_errors_of_bf16(
        &mut self,
        backend: &B,
        meters: &mut [Meters],
        truth: &Truth<B>,
    ) -> Result<(), Error> {
        let Some(values) = self.in_bf16.pop_front() else { return Ok(()) };
        let lane = meters.iter_mut().filter(|lane| lane.compute == Compute::Bf16);
        for stage in lane.flat_map(|lane| &mut lane.record.stages) {
            if let (Some(x), Some(truth)) = (values.get(&stage.name), truth.get(&stage.name)) {
                stage.error = Some(Number(backend.relative_error(x, truth)?));
            }
        }
        Ok(())
    }
}

impl Tower {
    /// Runs the bf16 lane alone if the backend screens with it, and then the f32 lane unless the verdict is settled.
    pub(crate) fn run_ahead<B: Backend>(
        &self,
        shared: &mut Shared<B>,
        meters: &mut [Meters],
        xs: &mut [B::Tensor],
        mut room: u64,
        preview: &mut Preview,
    ) -> Result<Kept<B>, Error> {
        let mut kept = Kept::default();
        let in_bf16 = meters.iter().position(|lane| lane.compute == Compute::Bf16);
        if let Some(lane) = in_bf16.filter(|_| shared.backend.screens_in_bf16()) {
            meters[lane].is_judged_in_f16 = true;
            let settled =
                self.run_alone(shared, &mut meters[lane], &mut xs[lane], &mut room, &mut kept.in_bf16, preview)?;
            meters[lane].forget_the_judgement();
            if settled.is_break() {
                return Ok(kept);
            }
        }
        // The f32 lane is the first, and nothing else could go ahead if it settles nothing.
        _ = self.run_alone(shared, &mut meters[0], &mut xs[0], &mut room, &mut kept.in_f32, preview)?;
        Ok(kept)
    }

    /// The lane is left after the last stage whose values fit the `room`. Returns the last answer of `preview`.
    fn run_alone<B: Backend>(
        &self,
        shared: &mut Shared<B>,
        meters: &mut Meters,
        x: &mut B::Tensor,
        room: &mut u64,
        kept: &mut VecDeque<Truth<B>>,
        preview: &mut Preview,
    ) -> Result<ControlFlow<()>, Error> {
        let stream_bytes = (shared.layout.count(Rows::Patches) * shared.width * size_of::<f32>()) as u64;
        let mut ahead = [meters.clone()];
        let mut xs = vec![x.clone()];
        let mut side_outputs = 0;
        let mut answer = ControlFlow::Continue(());
        for stage in 0..self.stages() {
            let overflows_before = overflows(&ahead);
            let (outputs, values) = self.advance(shared, &mut ahead, stage, xs, Truth::<B>::new())?;
            xs = outputs;
            let bytes = stream_bytes * values.len() as u64;
            if kept.len() == stage && bytes <= *room {
                *room -= bytes;
                kept.push_back(values);
                *meters = ahead[0].clone();
                *x = xs[0].clone();
                side_outputs = shared.side_outputs.len();
            } else {
                // What runs twice counts half each time.
                meters.share_of_work = 0.5;
                ahead[0].share_of_work = 0.5;
            }
            let first_overflows = overflows_before == 0 && overflows(&ahead) > 0;
            // A class row is dropped after the last block, and an overflow may go with it. Only the f16 lane can tell.
            if first_overflows && stage + 2 == self.stages() && shared.layout.class_row().is_some() {
                break;
            }
            if first_overflows || stage + 1 == self.stages() {
                let mut so_far = shared.layout.sizes();
                judge(&mut so_far, &ahead, None, shared.options.watched_level());
                answer = preview(&so_far);
                if answer.is_break() {
                    break;
                }
            }
        }
        shared.side_outputs.truncate(side_outputs);
        Ok(answer)
    }
}
