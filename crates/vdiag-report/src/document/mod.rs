//! A report as a list of blocks, and how each form draws those. It knows no kind of result.

mod blocks;
mod chart;
mod folding;
mod html;
mod markdown;
mod plots;
mod table;
mod terminal;

pub(crate) use self::blocks::{Block, Conclusion, Document, Forms};
pub(crate) use self::chart::{Chart, Quantity, Series};
pub(crate) use self::plots::{Bar, HeatMap, HotBox, Stop};
pub(crate) use self::table::{Cell, Table, Tone};
pub use self::terminal::Terminal;
