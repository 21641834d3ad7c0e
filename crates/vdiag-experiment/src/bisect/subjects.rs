//! The subjects that are lines: a matrix axis, an image's size and a prompt's length.

use serde_json::json;
use vdiag_image::{Filter, ImageFile, Size, resize};
use vdiag_probe::ChatImage;
use vdiag_record::{Subject, label};

use super::key::Identity;
use super::search::{Effort, SearchEvent, Searcher};
use super::span::Span;
use crate::config::did_you_mean;
use crate::matrix::{CellPlan, Experiment};
use crate::{Error, Tester};

/// A sweep without a step has about this many points.
const SWEPT: u32 = 64;

/// A range as users give it.
#[derive(Clone, Copy, Debug)]
pub struct SearchRange {
    pub from: u32,
    /// Without one, the subject's usual end.
    pub to: Option<u32>,
    /// Without one, 1, or in a sweep a 64th of the range.
    pub step: Option<u32>,
}

impl SearchRange {
    pub const USUAL_MOST_WORDS: u32 = 2048;

    pub(super) fn span(self, usual_end: u32, effort: Effort) -> Result<Span, Error> {
        let to = self.to.unwrap_or(usual_end);
        let usual_step = if effort.samples == usize::MAX { to.saturating_sub(self.from).div_ceil(SWEPT) } else { 1 };
        Span::new(self.from, to, self.step.unwrap_or(usual_step))
    }
}

impl Searcher<'_> {
    /// The values of `axis` in the file's order. `fixed` gives other axes one value each.
    pub(super) fn axis(
        &mut self,
        experiment: &mut Experiment,
        axis: &str,
        fixed: &[(String, String)],
    ) -> Result<(), Error> {
        let plan = experiment.plan();
        let value = |cell: &CellPlan, axis: &str| cell.shown_axes().get(axis).map(label);
        for name in fixed.iter().map(|(name, _)| name.as_str()).chain([axis]) {
            if plan.cells.iter().all(|cell| !cell.axes.contains_key(name)) {
                let hint =
                    did_you_mean(name, plan.cells.iter().take(1).flat_map(|cell| cell.axes.keys()).map(String::as_str));
                return Err(Error::Invalid(format!("the matrix has no axis {name:?}; {hint}")));
            }
        }
        let is_chosen = |cell: &CellPlan| fixed.iter().all(|(name, wanted)| value(cell, name).as_ref() == Some(wanted));
        let chosen = plan.cells.iter().enumerate().filter(|(_, cell)| is_chosen(cell));
        let cells: Vec<_> = chosen.filter_map(|(index, cell)| Some((index, value(cell, axis)?, cell))).collect();
        for (place, (_, label, cell)) in cells.iter().enumerate() {
            if let Some((.., twin)) = cells[..place].iter().find(|(_, earlier, _)| earlier == label) {
                let other = cell.axes.keys().find(|name| value(cell, name) != value(twin, name));
                let hint = other.map(|name| format!("--where {name}={}", value(twin, name).unwrap_or_default()));
                let hint = hint.map_or(String::new(), |hint| format!("; choose one, as with {hint}"));
                return Err(Error::Invalid(format!("several cells have {axis} = {label}{hint}")));
            }
        }
        if cells.len() < 2 {
            return Err(Error::Invalid(format!("a search needs two values of {axis}, and {} are left", cells.len())));
        }
        let inputs = cells.iter().map(|(.., cell)| json!(cell.key)).collect();
        self.begin(Identity { subject: Subject::Axis, tester: None, inputs, span: None }, axis, cells.len())?;
        for trial in &self.result.trials {
            if let Some((index, ..)) = trial.point.and_then(|point| cells.get(point)) {
                experiment.refuse_if_stale(*index, &trial.attempt)?;
            }
        }
        let can_be_flaky = cells.iter().any(|(.., cell)| cell.server.is_some());
        while let Some(point) = self.next_point(can_be_flaky, None) {
            let (index, label, _) = &cells[point];
            let attempt =
                experiment.run(*index, &mut |activity| (self.notify)(SearchEvent::Activity(activity)))?.shown.clone();
            self.result.left_broken = experiment.left_broken();
            self.add(label.clone(), Some(point), attempt, None)?;
        }
        Ok(())
    }

    /// `sides` are those of the longer side. The shape stays.
    pub(super) fn size(&mut self, tester: &mut Tester, image: &ImageFile, sides: Span) -> Result<(), Error> {
        let pixels = image.decode()?;
        let own_side = pixels.width().max(pixels.height());
        let size = |side: u32| Size::of(&pixels).map(|own| (own * f64::from(side) / f64::from(own_side)).round());
        size(sides.to).within_limit()?;

        // The image's own size is the one that is known to matter. Between two points, it becomes one more.
        let own_point = sides.first_from(own_side);
        let added = own_point.filter(|&point| sides.at(point) != own_side);
        let side = |point: usize| match added {
            Some(added) if point == added => own_side,
            Some(added) if point > added => sides.at(point - 1),
            _ => sides.at(point),
        };
        if let Some(added) = added.filter(|_| self.result.points == sides.points()) {
            // A search of the first release lacks that point.
            let later =
                self.result.trials.iter_mut().flat_map(|trial| &mut trial.point).filter(|point| **point >= added);
            later.for_each(|point| *point += 1);
        }
        let identity = Identity {
            subject: Subject::Size,
            tester: Some(tester),
            inputs: vec![json!(image.sha256())],
            span: Some(sides),
        };
        self.begin(identity, "size", sides.points() + usize::from(added.is_some()))?;
        self.result.step = Some(sides.step);
        while let Some(point) = self.next_point(tester.can_be_flaky(), own_point) {
            let size = size(side(point));
            let resized = ChatImage::drawn(&format!("the image at {size}"), &resize(&pixels, size, Filter::Bicubic))?;
            let attempt = self.test(tester, resized, 0)?;
            self.add(size.to_string(), Some(point), attempt, None)?;
        }
        Ok(())
    }

    /// `words` of filler go before the prompt. Without an image, a red circle is sent if the model takes one.
    pub(super) fn prompt(&mut self, tester: &mut Tester, image: Option<&ImageFile>, words: Span) -> Result<(), Error> {
        let inputs = vec![json!(image.map(ImageFile::sha256))];
        self.begin(
            Identity { subject: Subject::Prompt, tester: Some(tester), inputs, span: Some(words) },
            "filler",
            words.points(),
        )?;
        self.result.step = Some(words.step);
        let mut may_do_without = image.is_none() && tester.replayed().is_none();
        let image = image.map_or_else(ChatImage::red_circle, |file| ChatImage::new("the image", file))?;
        while let Some(point) = self.next_point(tester.can_be_flaky(), None) {
            let count = words.at(point) as usize;
            let mut attempt = self.test(tester, image.clone(), count)?;
            if std::mem::take(&mut may_do_without) && attempt.server.as_ref().is_some_and(|server| server.is_text_only)
            {
                tester.leave_the_image_out();
                attempt = self.test(tester, image.clone(), count)?;
            }
            self.add(format!("{count} words"), Some(point), attempt, None)?;
        }
        Ok(())
    }
}
