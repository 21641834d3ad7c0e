//! What all matrix products share: packed operands, and the split into tasks.
//!
//! A task takes a *stretch* of k at a time, so that a panel's part stays in the cache for all of the task's tiles. Every
//! output is one chain in rising k, so no result depends on how the work is split, or on the width of a panel.

mod pack;
mod product;
mod tasks;

use std::ops::Range;

pub(crate) use self::pack::{Lines, Panels, Tiles};
pub(crate) use self::product::product_by;
pub(crate) use self::tasks::{Row, Stretch, Task, rows, tasks};

/// A multiple of the tile, and of every tensor core's block.
pub(crate) const STRETCH: usize = 240;

pub(crate) fn stretches(depth: usize) -> impl Iterator<Item = Range<usize>> {
    (0..depth).step_by(STRETCH).map(move |start| start..depth.min(start + STRETCH))
}
