//! Pixels for vdiag: decoding, the preprocessing of each model family and engine, and test patterns.

mod decode;
mod document;
mod encode;
mod error;
pub mod lettering;
mod other_formats;
mod panics;
mod pattern;
mod pdf;
mod pdf_text;
mod plan;
mod preprocess;
mod preprocessor_config;
mod resize;
mod size;
mod size_input;
mod sizing;
mod tile;

pub use decode::{Alpha, Decoding, ImageFile};
pub use document::Document;
pub use encode::{encode, preview, small_and_large_png};
pub use error::Error;
pub use image::RgbImage;
pub use pattern::{Direction, Pattern, repeat};
pub use pdf::Resolution;
pub use plan::{Plan, Region};
pub use preprocess::{Changes, Fit, Preprocessor};
pub use resize::{Filter, resize};
pub use size::Size;
pub use sizing::Rounding;
pub use tile::{Aspect, Tile};
