//! Holds each product of a server's vision encoder to that of the original, on the same pixels.

use std::collections::HashMap;

use ndarray::ArrayView2;
use vdiag_image::Tile;
use vdiag_numerics::RowPrint;
use vdiag_tower::{Model, Tower};

use crate::error::Error;
use crate::event::Progress;

/// Each pair is of the input and the output.
pub struct ServersProduct<'a> {
    pub weight: &'a str,
    pub widths: [usize; 2],
    /// Some of the rows. Engines order an image's patches in their own ways.
    pub rows: &'a [Vec<RowPrint>; 2],
}

/// The relative errors of its input and its output.
pub type ProductError = [Option<f32>; 2];

/// Gives one error for each of `products`.
pub(super) fn compare(
    original: &Tower,
    tiles: &[Tile],
    products: &[ServersProduct],
    progress: &mut Progress,
) -> Result<Vec<ProductError>, Error> {
    let mut errors = vec![[None::<f32>; 2]; products.len()];
    let mut ours: HashMap<usize, [Vec<RowPrint>; 2]> = HashMap::new();
    for (index, tile) in tiles.iter().enumerate() {
        let mut watch = |gemm: &str, [input, output]: [ArrayView2<f32>; 2]| {
            let Some((place, part)) = counterpart(gemm, [input.ncols(), output.ncols()], products) else { return };
            let [inputs, outputs] = ours.entry(place).or_default();
            let prints = RowPrint::of_each(output, part * output.ncols());
            if part == 0 {
                // Converters order a patch's pixels in their own way.
                inputs.extend(if gemm == "patch_embed" { Vec::new() } else { RowPrint::of_each(input, 0) });
                outputs.extend(prints);
            } else {
                outputs.iter_mut().rev().zip(prints.iter().rev()).for_each(|(row, part)| row.add(part, 1.0));
            }
            // Only a graph of several tiles needs the rows of all at once.
            if index + 1 == tiles.len() && (part + 1) * output.ncols() == products[place].widths[1] {
                let rows = ours.remove(&place).unwrap_or_default();
                errors[place] =
                    [0, 1].map(|side| RowPrint::distance_to_the_nearest(&products[place].rows[side], &rows[side]));
            }
        };
        original.run_one_tile(tile, &mut watch, progress)?;
    }
    Ok(errors)
}

/// The place of the server's product for `gemm`, and which third of that it is if q, k and v are one there.
fn counterpart(gemm: &str, [inputs, outputs]: [usize; 2], products: &[ServersProduct]) -> Option<(usize, usize)> {
    let find = |gemm: &str, widths: [usize; 2]| {
        let is_it =
            |name: &String| products.iter().position(|product| product.weight == name && product.widths == widths);
        Model::names_in_gguf(gemm).iter().find_map(is_it)
    };
    let (layer, last) = gemm.rsplit_once('.').unwrap_or_default();
    let in_one = || {
        Some((
            find(&format!("{layer}.qkv"), [inputs, 3 * outputs])?,
            ["q", "k", "v"].iter().position(|name| *name == last)?,
        ))
    };
    // Old files call the first GEMM of an MLP the down projection.
    let by_its_old_name = || {
        find(
            &format!("{layer}.{}", [("up", "down"), ("down", "up")].iter().find(|(name, _)| *name == last)?.1),
            [inputs, outputs],
        )
    };
    find(gemm, [inputs, outputs]).or_else(by_its_old_name).map(|place| (place, 0)).or_else(in_one)
}
