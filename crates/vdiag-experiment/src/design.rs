//! A pattern at a size: the points that a hunt moves among.

use vdiag_image::{Direction, Error, Pattern, RgbImage, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Design {
    kind: Kind,
    cell: u32,
    /// For noise, the first number is the seed.
    offset: (i32, i32),
    size: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Checker,
    Stripes(Direction),
    Rings,
    Noise,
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

impl Design {
    /// The checks of the original report, and small patterns of other kinds.
    pub(crate) fn built_in() -> [Self; 5] {
        let of = |kind, cell, size| Self { kind, cell, offset: (0, 0), size };
        [
            of(Kind::Checker, Pattern::USUAL_CELL, Pattern::USUAL_SIZE),
            of(Kind::Checker, 56, SIZES[0]),
            of(Kind::Checker, 14, SIZES[0]),
            of(Kind::Stripes(Direction::Vertical), 28, SIZES[0]),
            of(Kind::Rings, 14, SIZES[0]),
        ]
    }

    /// The patterns that were reported to make Qwen2.5-VL-3B overflow. The surest is last.
    pub(crate) fn reported() -> [Self; 4] {
        [(Kind::Rings, 5), (Kind::Checker, 14), (Kind::Checker, 28), (Kind::Checker, Pattern::USUAL_CELL)]
            .map(|(kind, cell)| Self { kind, cell, offset: (0, 0), size: Pattern::USUAL_SIZE })
    }

    /// The `index`th of an endless spread over kinds, cells, sizes and offsets.
    pub(crate) fn spread(index: usize) -> Self {
        let (round, later) = (index / KINDS.len(), (index / (KINDS.len() * CELLS.len() * SIZES.len())) as i32);
        let (cell, size) = (CELLS[round % CELLS.len()], SIZES[round % SIZES.len()]);
        Self { kind: KINDS[index % KINDS.len()], cell: cell + later as u32 % 5, offset: (3 * later, 5 * later), size }
    }

    /// Small changes of one setting each.
    pub(crate) fn neighbours(self) -> Vec<Self> {
        let cell = |cell: u32| Self { cell: cell.clamp(1, 512), ..self };
        let size =
            |factor: f64| Self { size: self.size.map(|side| (side * factor).round().clamp(112.0, 1800.0)), ..self };
        let slid = |by: i32| Self { offset: (self.offset.0 + by, self.offset.1 + by), ..self };
        let (more, third) = (self.cell.div_ceil(4), self.cell.div_ceil(3) as i32);
        vec![
            cell(self.cell + more),
            cell(self.cell - more),
            slid(third),
            size(1.5),
            size(0.75),
            cell(self.cell + 1),
            slid(1),
        ]
    }

    pub(crate) fn draw(self) -> Result<RgbImage, Error> {
        let Self { kind, cell, offset, size } = self;
        match kind {
            Kind::Checker => Pattern::Checker { cell, offset },
            Kind::Stripes(direction) => Pattern::Stripes { cell, offset, direction },
            Kind::Rings => Pattern::Rings { cell, offset },
            Kind::Noise => Pattern::Noise { cell, seed: offset.0.unsigned_abs().into() },
        }
        .draw(size)
    }

    /// The arguments of `vdiag pattern` that draw it.
    pub(crate) fn arguments(self) -> String {
        let Self { kind, cell, offset: (x, y), size } = self;
        let name = match kind {
            Kind::Checker => "checker".into(),
            Kind::Stripes(direction) => format!("stripes --direction {direction:?}").to_lowercase(),
            Kind::Rings => "rings".into(),
            Kind::Noise => "noise".into(),
        };
        let place = match kind {
            _ if (x, y) == (0, 0) => String::new(),
            Kind::Noise => format!(" --seed {x}"),
            _ => format!(" --offset {x},{y}"),
        };
        format!("{name} --cell {cell}{place} --size {size}")
    }
}
