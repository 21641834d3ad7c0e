//! The subjects that are lines: a matrix axis, an image's size and a prompt's length.

use serde_json::json;
use vdiag_image::{Filter, ImageFile, Size, resize};
use vdiag_record::{Bisect, Subject, label};

use super::Search;
use crate::file::did_you_mean;
use crate::picture::Picture;
use crate::plan::CellPlan;
use crate::{Error, Event, Experiment, Tester, filler};

/// Whole numbers from `from` to `to`, both included.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    from: u32,
    to: u32,
    step: u32,
}

impl Span {
    pub fn new(from: u32, to: u32, step: u32) -> Result<Self, Error> {
        if from >= to || step == 0 {
            return Err(Error::Invalid(format!("there is nothing to search from {from} to {to}; see --from and --to")));
        }
        Ok(Self { from, to, step })
    }

    fn points(self) -> usize {
        (self.to - self.from).div_ceil(self.step) as usize + 1
    }

    fn at(self, point: usize) -> u32 {
        self.from.saturating_add(self.step.saturating_mul(point as u32)).min(self.to)
    }
}

impl Search<'_> {
    /// The values of `axis` in the file's order. `fixed` gives other axes one value each.
    pub fn axis(
        mut self,
        experiment: &mut Experiment,
        axis: &str,
        fixed: &[(String, String)],
        notify: &mut dyn FnMut(Event),
    ) -> Result<Bisect, Error> {
        let plan = experiment.plan();
        let value = |cell: &CellPlan, axis: &str| plan.shown_axes(cell).get(axis).map(label);
        for name in fixed.iter().map(|(name, _)| name.as_str()).chain([axis]) {
            if plan.cells.iter().all(|cell| !cell.axes.contains_key(name)) {
                let hint =
                    did_you_mean(name, plan.cells.iter().take(1).flat_map(|cell| cell.axes.keys()).map(String::as_str));
                return Err(Error::Invalid(format!("the matrix has no axis {name:?}; {hint}")));
            }
        }
        let is_chosen = |cell: &CellPlan| fixed.iter().all(|(name, wanted)| value(cell, name).as_ref() == Some(wanted));
        let chosen = plan.cells.iter().enumerate().filter(|(_, cell)| is_chosen(cell));
        let cells = Vec::from_iter(chosen.filter_map(|(index, cell)| Some((index, value(cell, axis)?, cell))));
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
        self.begin(Subject::Axis, axis, cells.len(), cells.iter().map(|(.., cell)| cell.key.as_str()).collect())?;
        let is_server = cells.iter().any(|(.., cell)| cell.server.is_some());
        self.along_line(is_server, |point| {
            let (index, label, _) = &cells[point];
            Ok((label.clone(), experiment.run(*index, notify)?.shown.clone(), experiment.left_broken()))
        })
    }

    /// `sides` are those of the longer side. The shape stays.
    pub fn size(mut self, tester: &mut Tester, image: &ImageFile, sides: Span) -> Result<Bisect, Error> {
        let pixels = image.decode()?;
        let longer = f64::from(pixels.width().max(pixels.height()));
        let size = |side: u32| Size::of(&pixels).map(|own| (own * f64::from(side) / longer).round());
        size(sides.to).within_limit()?;
        self.begin(
            Subject::Size,
            "size",
            sides.points(),
            json!([tester.identity(), image.sha256(), format!("{sides:?}")]),
        )?;
        self.result.step = Some(sides.step);
        self.along_line(tester.is_server(), |point| {
            let size = size(sides.at(point));
            let picture = Picture::drawn(&format!("the image at {size}"), &resize(&pixels, size, Filter::Bicubic))?;
            Ok((size.to_string(), tester.test(picture, None)?, tester.left_broken()))
        })
    }

    /// `words` of filler go before the prompt. Without an image, a red circle is sent.
    pub fn prompt(mut self, tester: &mut Tester, image: Option<&ImageFile>, words: Span) -> Result<Bisect, Error> {
        let identity = json!([tester.identity(), image.map(ImageFile::sha256), format!("{words:?}")]);
        self.begin(Subject::Prompt, "filler", words.points(), identity)?;
        self.result.step = Some(words.step);
        self.along_line(tester.is_server(), |point| {
            let count = words.at(point) as usize;
            let filler = filler::words(count);
            let picture = image.map_or_else(Picture::red_circle, |file| Picture::of("the image", file.clone()))?;
            let mut attempt = tester.test(picture, Some(&filler).filter(|_| count > 0).map(String::as_str))?;
            for step in attempt.steps.iter_mut().filter(|step| step.is_suspect() && count > 0) {
                step.request.prompt = step.request.prompt.replacen(&filler, &filler::stand_in(count), 1);
            }
            Ok((format!("{count} words"), attempt, tester.left_broken()))
        })
    }
}
