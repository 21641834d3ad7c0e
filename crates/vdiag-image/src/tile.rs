//! The pixels that a tower gets, and the ways in which two preprocessors make them differently.

use crate::preprocess::{Preprocessor, Sizing};
use crate::{Error, Filter, Fit, ImageFile, RgbImage, Size};

/// Normalised, by channel and row.
#[derive(Clone, Debug, PartialEq)]
pub struct Tile {
    pub size: Size,
    pub values: Vec<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    Normalisation,
    Fit,
    Filter,
    Decoding,
}

impl Tile {
    pub fn at(&self, channel: usize, y: usize, x: usize) -> f32 {
        self.values[(channel * self.size.height as usize + y) * self.size.width as usize + x]
    }

    /// `‖self − reference‖ / ‖reference‖`, or `None` for another size.
    pub fn distance(&self, reference: &Self) -> Option<f32> {
        let add = |[error, energy]: [f64; 2], (own, other): (&f32, &f32)| {
            [error + f64::from(own - other).powi(2), energy + f64::from(*other).powi(2)]
        };
        let [error, energy] = self.values.iter().zip(&reference.values).fold([0.0; 2], add);
        // In a black tile without a mean, one level of grey is the measure.
        let least = self.values.len() as f64 / (255.0 * 255.0);
        (self.size == reference.size).then(|| (error / energy.max(least)).sqrt() as f32)
    }
}

impl Aspect {
    pub const ALL: [Self; 4] = [Self::Normalisation, Self::Fit, Self::Filter, Self::Decoding];
}

impl Preprocessor {
    /// In the order of [`Plan::cut`](crate::Plan::cut).
    pub fn tiles_of(&self, file: &ImageFile) -> Result<Vec<Tile>, Error> {
        let image = file.decode_with(self.decoding)?;
        let normalised = |tile: &RgbImage| Tile {
            size: Size::of(tile),
            values: (0..3)
                .flat_map(|channel| tile.pixels().map(move |pixel| self.normalised(channel, pixel[channel])))
                .collect(),
        };
        Ok(self.plan(Size::of(&image))?.cut(&image).iter().map(normalised).collect())
    }

    /// Itself, with that one `aspect` as `other` has it.
    pub fn with(&self, aspect: Aspect, other: &Self) -> Self {
        let own = self.clone();
        match aspect {
            Aspect::Normalisation => Self { levels: other.levels, ..own },
            Aspect::Fit => Self { fit: other.fit, bars: other.bars, overview_fit: other.overview_fit, ..own },
            Aspect::Filter => Self { filter: other.filter, overview_filter: other.overview_filter, ..own },
            Aspect::Decoding => Self { decoding: other.decoding, ..own },
        }
    }

    /// Its setting for `aspect`, in a few words.
    pub fn setting(&self, aspect: Aspect) -> String {
        match aspect {
            Aspect::Normalisation => {
                let deviation = |levels: &[f32; 256]| 1.0 / (levels[255] - levels[0]);
                let each = |of: &dyn Fn(&[f32; 256]) -> f32| {
                    self.levels.each_ref().map(|levels| format!("{:.3}", of(levels) + 0.0)).join(" ")
                };
                format!("mean {}, std {}", each(&|levels| -levels[0] * deviation(levels)), each(&deviation))
            }
            Aspect::Fit => match (self.fit, self.sizing) {
                (Some(Fit::Bars), _) => "bars",
                _ if self.overview_fit == Fit::Bars => "bars",
                (None, Sizing::Square { padded_with: Some(_), .. }) => "bars of the mean colour",
                (None, Sizing::Square { shortest_edge: Some(_), .. }) => "cropping",
                _ => "stretching",
            }
            .into(),
            Aspect::Filter => match self
                .overview_filter
                .filter(|&filter| filter != self.filter && matches!(self.sizing, Sizing::Tiles { .. }))
            {
                Some(overview) => format!("{} ({} for tiles)", name_of(overview), name_of(self.filter)),
                None => name_of(self.filter).into(),
            },
            Aspect::Decoding => {
                let turned = if self.decoding.upright { "turned" } else { "not turned" };
                let alpha = if self.decoding.alpha == crate::Decoding::default().alpha {
                    "over white"
                } else {
                    "not over white"
                };
                format!("{turned} by EXIF, transparency {alpha}")
            }
        }
    }
}

fn name_of(filter: Filter) -> &'static str {
    match filter {
        Filter::Nearest => "nearest",
        Filter::Lanczos => "Lanczos",
        Filter::Bilinear | Filter::GoBilinear => "bilinear",
        Filter::Bicubic | Filter::GoCatmullRom => "bicubic",
        Filter::Box => "box",
        Filter::Hamming => "Hamming",
        Filter::MtmdBilinear => "bilinear without antialiasing",
        Filter::MtmdBicubic => "bicubic without antialiasing",
    }
}
