//! What a model does to an image before its tower sees it, and how an engine departs from that.

use std::num::NonZeroU64;

use serde::Deserialize;

use crate::plan::{Overview, Placement};
use crate::sizing::{self, Multiples, Rule};
use crate::{Alpha, Decoding, Error, Filter, Plan, Rounding, Size};

/// A model's decoding, resizing, tiling and normalisation.
#[derive(Clone, Debug)]
pub struct Preprocessor {
    pub(crate) sizing: Sizing,
    pub(crate) rounding: Rounding,
    pub(crate) filter: Filter,
    /// Without one, the family's own way.
    pub(crate) fit: Option<Fit>,
    pub(crate) bars: [u8; 3],
    pub(crate) overview_filter: Option<Filter>,
    pub(crate) overview_fit: Fit,
    pub(crate) decoding: Decoding,
    /// For each channel, the value that the tower gets for each of the 256 levels.
    pub(crate) levels: [[f32; 256]; 3],
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Sizing {
    /// One picture of nearly its own shape.
    Multiples(Multiples),
    /// Idefics3: a grid of square tiles, and then the whole picture as one more.
    Tiles { longest_edge: Option<u32>, tile: u32, split: bool },
    /// Gemma 3 and LLaVA: one square. The picture is stretched to it, or given a `shortest_edge` and cropped.
    Square { side: u32, shortest_edge: Option<u32>, padded_with: Option<[u8; 3]> },
}

/// How a picture fills a frame of another shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    Stretch,
    /// It keeps its shape, in the centre.
    Bars,
}

/// Changes to a model's own preprocessing. docs/reference/engines.md describes each. Those with no meaning for it do nothing.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Changes {
    pub alpha: Option<Alpha>,
    pub(crate) exif: Option<bool>,
    pub rounding: Option<Rounding>,
    pub min_pixels: Option<NonZeroU64>,
    pub max_pixels: Option<NonZeroU64>,
    pub min_tokens: Option<NonZeroU64>,
    pub max_tokens: Option<NonZeroU64>,
    /// Whether the limits on the area that a GGUF file states replace these. The reader of the file applies it.
    pub file_limits: Option<bool>,
    pub filter: Option<Filter>,
    pub fit: Option<Fit>,
    pub bars: Option<[u8; 3]>,
    pub split: Option<bool>,
    pub(crate) overview_filter: Option<Filter>,
    pub(crate) overview_fit: Option<Fit>,
}

impl Preprocessor {
    pub(crate) fn new(sizing: Sizing, filter: Filter, levels: [[f32; 256]; 3]) -> Self {
        let (rounding, decoding) = Default::default();
        let (overview_filter, overview_fit) = (None, Fit::Stretch);
        Self { sizing, rounding, filter, fit: None, bars: [0; 3], overview_filter, overview_fit, decoding, levels }
    }

    /// Follows the normalisation with `2x − 1`.
    pub(crate) fn centred(self) -> Self {
        Self { levels: self.levels.map(|levels| levels.map(|value| 2.0 * (value - 0.5))), ..self }
    }

    pub fn change(&mut self, changes: &Changes) {
        self.decoding.alpha = changes.alpha.unwrap_or(self.decoding.alpha);
        self.decoding.upright = changes.exif.unwrap_or(self.decoding.upright);
        self.rounding = changes.rounding.unwrap_or(self.rounding);
        self.filter = changes.filter.unwrap_or(self.filter);
        self.fit = changes.fit.or(self.fit);
        self.bars = changes.bars.unwrap_or(self.bars);
        self.overview_filter = changes.overview_filter.or(self.overview_filter);
        self.overview_fit = changes.overview_fit.unwrap_or(self.overview_fit);
        match &mut self.sizing {
            Sizing::Multiples(Multiples { step, min_pixels, max_pixels, .. }) => {
                let area = |pixels: Option<NonZeroU64>, tokens: Option<NonZeroU64>| {
                    let of_tokens = tokens.map(|tokens| tokens.get().saturating_mul(u64::from(*step).pow(2)));
                    pixels.map(NonZeroU64::get).or(of_tokens)
                };
                *max_pixels = area(changes.max_pixels, changes.max_tokens).unwrap_or(*max_pixels);
                *min_pixels = area(changes.min_pixels, changes.min_tokens).unwrap_or(*min_pixels);
            }
            Sizing::Tiles { split, .. } => *split = changes.split.unwrap_or(*split),
            Sizing::Square { .. } => {}
        }
    }

    /// Whether a limit on the resized area means anything to this kind of preprocessing.
    pub fn has_pixel_limits(&self) -> bool {
        matches!(self.sizing, Sizing::Multiples(_))
    }

    /// Whether this kind of preprocessing can cut a grid of tiles.
    pub fn has_tiles(&self) -> bool {
        matches!(self.sizing, Sizing::Tiles { .. })
    }

    /// Whether the model says how long a grid of tiles should be.
    pub fn has_longest_edge(&self) -> bool {
        matches!(self.sizing, Sizing::Tiles { longest_edge: Some(_), .. })
    }

    /// The side of each tile, if it is the same for every image.
    pub fn tile_side(&self) -> Option<u32> {
        match self.sizing {
            Sizing::Tiles { tile: side, .. } | Sizing::Square { side, .. } => Some(side),
            Sizing::Multiples(_) => None,
        }
    }

    pub fn decoding(&self) -> Decoding {
        self.decoding
    }

    /// The value that the tower gets for `level` in `channel`.
    pub fn normalised(&self, channel: usize, level: u8) -> f32 {
        self.levels[channel][usize::from(level)]
    }

    pub fn plan(&self, size: Size) -> Result<Plan, Error> {
        let plan = match self.sizing {
            Sizing::Multiples(limits) => Plan::single(None, self.fitted(size, limits.nearest(size, self.rounding)?)),
            Sizing::Tiles { longest_edge, tile, split } => self.tiles(size, longest_edge, tile, split),
            Sizing::Square { side, shortest_edge, padded_with } => self.square(size, side, shortest_edge, padded_with),
        };
        for placement in plan.via.iter().chain([&plan.canvas]) {
            placement.frame.within_limit()?;
            placement.content.within_limit()?;
        }
        Ok(plan)
    }

    fn placed(&self, size: Size, frame: Size, fit: Fit, filter: Filter) -> Placement {
        let content = if fit == Fit::Bars { sizing::between_bars(size, frame) } else { frame };
        Placement { frame, content, filter, bars: self.bars }
    }

    fn fitted(&self, size: Size, frame: Size) -> Placement {
        self.placed(size, frame, self.fit.unwrap_or(Fit::Stretch), self.filter)
    }

    fn tiles(&self, size: Size, longest_edge: Option<u32>, side: u32, split: bool) -> Plan {
        let tile = Size::new(side, side);
        let overview = |of: Size| self.placed(of, tile, self.overview_fit, self.overview_filter.unwrap_or(self.filter));
        if matches!(self.rounding, Rounding::Mtmd | Rounding::MtmdEven) {
            let grid = match longest_edge {
                _ if !split => return Plan::single(None, overview(size)),
                Some(edge) => sizing::mtmd_tiles(size, edge, side),
                None => Multiples { step: side, min_pixels: 0, max_pixels: u64::MAX, rule: Rule::Qwen }
                    .in_mtmd(size, f32::round),
            };
            return Plan {
                via: None,
                canvas: self.fitted(size, grid),
                tile,
                overview: Overview::OfImage(overview(size)),
            };
        }
        let between = longest_edge.map(|edge| sizing::with_longest_edge(size, edge));
        let via = between.map(|frame| self.placed(size, frame, Fit::Stretch, self.filter));
        let size = between.unwrap_or(size);
        match if split { sizing::whole_tiles(size, side) } else { tile } {
            grid if grid == tile => Plan::single(via, overview(size)),
            grid => Plan { via, canvas: self.fitted(size, grid), tile, overview: Overview::OfCanvas(overview(grid)) },
        }
    }

    fn square(&self, size: Size, side: u32, shortest_edge: Option<u32>, padded_with: Option<[u8; 3]>) -> Plan {
        let canvas = self.fitted(size, Size::new(side, side));
        if self.fit.is_some() {
            return Plan::single(None, canvas);
        }
        let long = size.width.max(size.height);
        let via = padded_with.map(|bars| Placement { frame: Size::new(long, long), content: size, bars, ..canvas });
        let size = via.map_or(size, |via| via.frame);
        let content = shortest_edge.map_or(canvas.frame, |edge| sizing::with_shortest_edge(size, edge));
        Plan::single(via, Placement { content, ..canvas })
    }
}
