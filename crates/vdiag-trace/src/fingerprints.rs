//! What one request can be compared with another run by. It is never saved, since it comes from a private request.

use std::collections::HashMap;
use std::io::{self, Read};

use vdiag_numerics::{Fingerprint, RowPrint};
use vdiag_record::{Framework, ModelPart};

use crate::event::{FingerprintsEvent, PixelsEvent};
use crate::ggml::part::part_of;

/// So many rows of a weight's first product are kept as they are.
const SAMPLED_ROWS: u64 = 48;
const MOST_TOKENS: usize = 1 << 22;
/// Twice the pixels that the largest tower takes.
const MOST_PIXEL_VALUES: u64 = 80 << 20;
const MOST_WEIGHTS: usize = 1 << 14;

#[derive(Default)]
pub struct Fingerprints {
    pub framework: Framework,
    pub tokens: Vec<i64>,
    /// Those of each graph of the vision encoder, as long as there is room.
    pub pixels: Vec<Pixels>,
    /// One for each weight, in the order of their first use.
    pub products: Vec<ProductPrints>,
    /// Each value once for each part of the model.
    pub parameters: Vec<Parameter>,
    places: HashMap<String, usize>,
    /// Those since the last product. The next one shows which part they belong to.
    waiting: Vec<(&'static str, String)>,
    last: Option<usize>,
}

/// Normalised, by tile, channel and row.
pub struct Pixels {
    pub width: u32,
    pub height: u32,
    pub values: Vec<f32>,
}

pub struct ProductPrints {
    pub weight: String,
    pub part: ModelPart,
    /// ggml's name of the weight's type.
    pub stored: String,
    /// Of its input and of its output, here and below.
    pub widths: [usize; 2],
    pub all_rows: [Fingerprint; 2],
    pub first_rows: [Vec<RowPrint>; 2],
    /// Of the output of a query or key product, in the order that GGUF gives Llama's heads.
    pub interleaved: Option<Fingerprint>,
}

#[derive(PartialEq)]
pub struct Parameter {
    pub part: ModelPart,
    pub name: &'static str,
    pub value: String,
    /// The place among the products of the last one before it, if that is of the same part.
    pub after: Option<usize>,
}

impl Fingerprints {
    pub(crate) fn read_tokens(&mut self, count: u64, from: &mut impl Read) -> io::Result<()> {
        for _ in 0..count {
            let id = i64::from_ne_bytes(read_array(from)?);
            self.tokens.extend((self.tokens.len() < MOST_TOKENS).then_some(id));
        }
        Ok(())
    }

    pub(crate) fn read_pixels(
        &mut self,
        PixelsEvent { width, height, tiles }: PixelsEvent,
        from: &mut impl Read,
    ) -> io::Result<()> {
        let count = [width, height, tiles].into_iter().fold(3u64, |count, size| count.saturating_mul(size.into()));
        let kept: usize = self.pixels.iter().map(|pixels| pixels.values.len()).sum();
        if count == 0 || count > MOST_PIXEL_VALUES - kept as u64 {
            return io::copy(&mut from.take(count.saturating_mul(4)), &mut io::sink()).map(drop);
        }
        let values = (0..count).map(|_| read_array(from).map(f32::from_ne_bytes)).collect::<io::Result<_>>()?;
        self.pixels.push(Pixels { width, height, values });
        Ok(())
    }

    pub(crate) fn read_product(&mut self, event: FingerprintsEvent, from: &mut impl Read) -> io::Result<()> {
        let FingerprintsEvent { weight, part, stored, widths, rows, is_interleaved_too } = event;
        let is_new = !self.places.contains_key(&weight);
        if is_new && self.products.len() == MOST_WEIGHTS {
            return Err(io::Error::other("it has too many weights"));
        }
        let running = self.last.map_or(ModelPart::Language, |last| self.products[last].part);
        let place = *self.places.entry(weight).or_insert_with_key(|weight| {
            let (all_rows, first_rows) = Default::default();
            self.products.push(ProductPrints {
                weight: weight.clone(),
                part: part.unwrap_or_else(|| part_of(weight, running)),
                interleaved: None,
                stored,
                widths,
                all_rows,
                first_rows,
            });
            self.products.len() - 1
        });
        self.place_the_parameters(place);

        let product = &mut self.products[place];
        for (all, first) in product.all_rows.iter_mut().zip(&mut product.first_rows) {
            for row in 0..rows {
                let print = read_a_row(from)?;
                all.add_row(print);
                // An odd step does not keep to one column of the image.
                first.extend((is_new && row % (rows.div_ceil(SAMPLED_ROWS) | 1) == 0).then_some(print));
            }
        }
        for _ in 0..if is_interleaved_too { rows } else { 0 } {
            product.interleaved.get_or_insert_default().add_row(read_a_row(from)?);
        }
        Ok(())
    }

    fn place_the_parameters(&mut self, next: usize) {
        let part = self.products[next].part;
        let after = self.last.replace(next).filter(|&last| self.products[last].part == part);
        for (name, value) in self.waiting.drain(..) {
            if !self.parameters.iter().any(|known| (known.part, known.name, &known.value) == (part, name, &value)) {
                self.parameters.push(Parameter { part, name, value, after });
            }
        }
    }

    /// What ends a graph belongs to no later one.
    pub(crate) fn end_graph(&mut self) {
        if let Some(last) = self.last {
            self.place_the_parameters(last);
        }
    }

    pub(crate) fn add_parameters(&mut self, parameters: impl IntoIterator<Item = (&'static str, String)>) {
        self.waiting.extend(parameters);
    }
}

fn read_array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn read_a_row(from: &mut impl Read) -> io::Result<RowPrint> {
    let bytes: [u8; 4 * RowPrint::NUMBERS] = read_array(from)?;
    Ok(RowPrint::from_numbers(std::array::from_fn(|index| f32::from_ne_bytes(bytes.as_chunks().0[index]))))
}
