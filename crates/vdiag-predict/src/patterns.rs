//! A pattern at a size: the points that a hunt moves among.

use std::path::Path;

use vdiag_image::{Direction, Error, ImageFile, Pattern, RgbImage, Size, encode};

/// A pattern that `vdiag pattern` can draw again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PatternSpec {
    kind: Kind,
    cell: u32,
    /// For noise and pages, the first number is the seed.
    offset: (i32, i32),
    size: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Checker,
    Stripes(Direction),
    Rings,
    Noise,
    Page,
    Blank,
}

const KINDS: [Kind; 6] = [
    Kind::Checker,
    Kind::Stripes(Direction::Vertical),
    Kind::Rings,
    Kind::Stripes(Direction::Horizontal),
    Kind::Stripes(Direction::Diagonal),
    Kind::Noise,
];
/// Multiples and fractions of the usual patches, 14 and 16 px.
const CELLS: [u32; 7] = [56, 14, 32, 112, 7, 28, 16];
/// Small ones first, since they are quick.
const SIZES: [Size; 3] = [Size { width: 448, height: 448 }, Size { width: 896, height: 672 }, Pattern::USUAL_SIZE];

impl PatternSpec {
    /// The stress set, each image with its name: pages, the patterns that were reported to overflow, and others.
    pub fn built_in() -> Result<Vec<(String, ImageFile)>, Error> {
        const A4_AT_150_DPI: Size = Size { width: 1240, height: 1754 };
        let patterns = [
            (Kind::Page, 20, A4_AT_150_DPI),
            (Kind::Page, 12, Size::new(1920, 1080)),
            (Kind::Blank, 1, A4_AT_150_DPI),
            (Kind::Noise, 4, Size::new(1024, 768)),
            (Kind::Rings, 5, Pattern::USUAL_SIZE),
            (Kind::Checker, Pattern::USUAL_CELL, Pattern::USUAL_SIZE),
            (Kind::Checker, 56, SIZES[0]),
            (Kind::Checker, 14, SIZES[0]),
            (Kind::Stripes(Direction::Vertical), 28, SIZES[0]),
            (Kind::Rings, 14, SIZES[0]),
        ];
        let drawn = |(kind, cell, size)| {
            let pattern = Self { kind, cell, offset: (0, 0), size };
            Ok((pattern.arguments(), ImageFile::from_bytes(encode(&pattern.draw()?, Path::new("pattern.png"))?)?))
        };
        patterns.into_iter().map(drawn).collect()
    }

    /// The patterns that were reported to make Qwen2.5-VL-3B overflow. The surest is last.
    pub fn reported() -> [Self; 4] {
        [(Kind::Rings, 5), (Kind::Checker, 14), (Kind::Checker, 28), (Kind::Checker, Pattern::USUAL_CELL)]
            .map(|(kind, cell)| Self { kind, cell, offset: (0, 0), size: Pattern::USUAL_SIZE })
    }

    /// The `index`th of an endless spread over kinds, cells, sizes and offsets.
    pub(crate) fn spread(index: usize) -> Self {
        let round = index / KINDS.len();
        // Once every combination has been tried, they come again a little changed.
        let lap = (round / (CELLS.len() * SIZES.len())) as i32;
        Self {
            kind: KINDS[index % KINDS.len()],
            cell: CELLS[round % CELLS.len()] + lap as u32 % 5,
            offset: (3 * lap, 5 * lap),
            size: SIZES[round % SIZES.len()],
        }
    }

    /// Small changes of one setting each.
    pub(crate) fn neighbours(self) -> Vec<Self> {
        let cell = |cell: u32| Self { cell: cell.clamp(1, 512), ..self };
        let size =
            |factor: f64| Self { size: self.size.map(|side| (side * factor).round().clamp(112.0, 1800.0)), ..self };
        let slid = |by: i32| Self { offset: (self.offset.0 + by, self.offset.1 + by), ..self };
        let quarter = self.cell.div_ceil(4);
        let third = self.cell.div_ceil(3) as i32;
        vec![
            cell(self.cell + quarter),
            cell(self.cell - quarter),
            slid(third),
            size(1.5),
            size(0.75),
            cell(self.cell + 1),
            slid(1),
        ]
    }

    pub fn draw(self) -> Result<RgbImage, Error> {
        let Self { kind, cell, offset, size } = self;
        match kind {
            Kind::Checker => Pattern::Checker { cell, offset },
            Kind::Stripes(direction) => Pattern::Stripes { cell, offset, direction },
            Kind::Rings => Pattern::Rings { cell, offset },
            Kind::Noise => Pattern::Noise { cell, seed: offset.0.unsigned_abs().into() },
            Kind::Page => Pattern::Page { cell, seed: offset.0.unsigned_abs().into() },
            Kind::Blank => Pattern::Blank,
        }
        .draw(size)
    }

    /// The arguments of `vdiag pattern` that draw it.
    pub fn arguments(self) -> String {
        let Self { kind, cell, offset: (x, y), size } = self;
        let name = match kind {
            Kind::Checker => "checker".into(),
            Kind::Stripes(direction) => format!("stripes --direction {direction:?}").to_lowercase(),
            Kind::Rings => "rings".into(),
            Kind::Noise => "noise".into(),
            Kind::Page => "page".into(),
            Kind::Blank => return format!("blank --size {size}"),
        };
        let place = match kind {
            _ if (x, y) == (0, 0) => String::new(),
            Kind::Noise | Kind::Page => format!(" --seed {x}"),
            _ => format!(" --offset {x},{y}"),
        };
        format!("{name} --cell {cell}{place} --size {size}")
    }
}
