//! Images that can be shared in place of a private one. The same settings always give the same pixels.

use image::{Rgb, RgbImage};

use crate::{Error, Size};

/// `cell` is the side of one check, stripe, ring or grain in pixels. `offset` slides a pattern left and up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Black at the top left corner.
    Checker {
        cell: u32,
        offset: (i32, i32),
    },
    Stripes {
        cell: u32,
        offset: (i32, i32),
        direction: Direction,
    },
    /// Around the image's centre, which is black.
    Rings {
        cell: u32,
        offset: (i32, i32),
    },
    /// Uniform and independent in each colour.
    Noise {
        cell: u32,
        seed: u64,
    },
    /// Black on white, like a printed page in no language. `cell` is the height of a letter.
    Page {
        cell: u32,
        seed: u64,
    },
    /// White.
    Blank,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Vertical,
    Horizontal,
    Diagonal,
}

impl std::str::FromStr for Direction {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "vertical" => Ok(Self::Vertical),
            "horizontal" => Ok(Self::Horizontal),
            "diagonal" => Ok(Self::Diagonal),
            _ => Err("the directions are vertical, horizontal and diagonal"),
        }
    }
}

impl Pattern {
    /// The checks that are reported to overflow Qwen2.5-VL-3B have this cell and size.
    pub const USUAL_CELL: u32 = 56;
    pub const USUAL_SIZE: Size = Size { width: 1350, height: 1800 };

    /// Reads `X,Y`, or one number for both.
    pub fn parse_offset(text: &str) -> Result<(i32, i32), &'static str> {
        let (x, y) = text.split_once([',', 'x']).unwrap_or((text, text));
        x.trim().parse().ok().zip(y.trim().parse().ok()).ok_or("write an offset as X,Y in pixels, as in 37,35")
    }

    pub fn draw(self, size: Size) -> Result<RgbImage, Error> {
        let Size { width, height } = size.within_limit()?;
        Ok(RgbImage::from_fn(width, height, |x, y| self.pixel(x.into(), y.into(), size)))
    }

    fn pixel(self, x: i64, y: i64, size: Size) -> Rgb<u8> {
        let index = |position: i64, cell: u32| position.div_euclid(cell.max(1).into());
        let slid = |(right, down): (i32, i32)| (x + i64::from(right), y + i64::from(down));
        let band = match self {
            Self::Checker { cell, offset } => index(slid(offset).0, cell) + index(slid(offset).1, cell),
            Self::Stripes { cell, offset, direction } => match (direction, slid(offset)) {
                (Direction::Vertical, (x, _)) => index(x, cell),
                (Direction::Horizontal, (_, y)) => index(y, cell),
                (Direction::Diagonal, (x, y)) => index(x + y, cell),
            },
            Self::Rings { cell, offset } => {
                let (x, y) = slid(offset);
                let (x, y) = ((x - i64::from(size.width / 2)) as f64, (y - i64::from(size.height / 2)) as f64);
                index((x * x + y * y).sqrt() as i64, cell)
            }
            Self::Noise { cell, seed } => {
                let grain = (index(y, cell) << 32 | index(x, cell)) as u64;
                let [r, g, b, ..] = scramble(scramble(seed) ^ grain).to_le_bytes();
                return Rgb([r, g, b]);
            }
            Self::Page { cell, seed } => i64::from(!is_ink(x, y, cell.max(1).into(), seed, size)),
            Self::Blank => 1,
        };
        Rgb([if band % 2 == 0 { 0 } else { 255 }; 3])
    }
}

/// Paragraphs and ruled tables within margins. A letter is some of the strokes of a figure 8 with a stem in its middle.
fn is_ink(x: i64, y: i64, height: i64, seed: u64, size: Size) -> bool {
    const LINES_IN_A_BLOCK: i64 = 8;
    const LETTERS_IN_A_COLUMN: i64 = 14;
    let (pitch, advance, stroke) = (height * 3 / 2 + 1, height * 2 / 3 + 1, height / 8 + 1);
    let [across, down] = [size.width, size.height].map(i64::from);
    let (x, y, across, down) = (x - across / 12, y - down / 12, across * 5 / 6, down * 5 / 6);
    if !(0..across).contains(&x) || !(0..down).contains(&y) {
        return false;
    }
    let (line, letter, x_within, y_within) = (y / pitch, x / advance, x % advance, y % pitch);
    let random = |row: i64, column: i64| scramble(scramble(seed) ^ (row << 32 | column) as u64);
    let (is_a_table, line_in_block) = (line / LINES_IN_A_BLOCK % 3 == 2, line % LINES_IN_A_BLOCK);
    let is_a_rule = y_within == pitch - 1 || (x_within == 0 && letter % LETTERS_IN_A_COLUMN == 0);
    let is_filled = match line_in_block {
        0 => return is_a_table && y_within == pitch - 1,
        _ if is_a_table && is_a_rule => return true,
        _ if is_a_table => (1..7).contains(&(letter % LETTERS_IN_A_COLUMN)),
        last if last == LINES_IN_A_BLOCK - 1 => x < (random(line, 0) % across as u64) as i64,
        _ => true,
    };
    let (strokes, width) = (random(line, letter + 1), advance - stroke - 1);
    let band = |at: i64, length: i64| (0..3).find(|step| (0..stroke).contains(&(at - step * (length - stroke) / 2)));
    let is_drawn = |number: Option<i64>| number.is_some_and(|number| strokes >> (8 + number) & 1 == 1);
    let upright = band(x_within, width).map(|column| 3 + 2 * column + i64::from(2 * y_within >= height));
    let is_a_letter = is_filled && !strokes.is_multiple_of(6) && x_within < width && y_within < height;
    is_a_letter && (is_drawn(band(y_within, height)) || is_drawn(upright))
}

/// One step of SplitMix64. It is fixed here so that a seed means the same image in every release.
fn scramble(state: u64) -> u64 {
    let z = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

/// Copies of `image` side by side from the top left corner, until they fill `size`.
pub fn repeat(image: &RgbImage, size: Size) -> Result<RgbImage, Error> {
    let Size { width, height } = size.within_limit()?;
    Ok(RgbImage::from_fn(width, height, |x, y| image[(x % image.width(), y % image.height())]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sketch(pattern: Pattern, size: &str) -> String {
        let image = pattern.draw(size.parse().unwrap()).unwrap();
        let rows: Vec<String> =
            image.rows().map(|row| row.map(|p| if p[0] == 0 { '#' } else { '.' }).collect()).collect();
        rows.join(" ")
    }

    #[test]
    fn shapes() {
        assert_eq!(sketch(Pattern::Checker { cell: 2, offset: (0, 0) }, "5x3"), "##..# ##..# ..##.");
        assert_eq!(sketch(Pattern::Checker { cell: 2, offset: (1, -1) }, "5x3"), ".##.. #..## #..##");
        let stripes = |direction| sketch(Pattern::Stripes { cell: 2, offset: (0, 0), direction }, "4x3");
        assert_eq!(stripes(Direction::Vertical), "##.. ##.. ##..");
        assert_eq!(stripes(Direction::Horizontal), "#### #### ....");
        assert_eq!(stripes(Direction::Diagonal), "##.. #..# ..##");
        assert_eq!(sketch(Pattern::Rings { cell: 1, offset: (0, 0) }, "7x3"), ".#...#. .#.#.#. .#...#.");
    }

    #[test]
    fn noise_follows_its_seed_and_not_the_size() {
        assert_eq!(scramble(0), 0xE220_A839_7B1D_CDAF, "SplitMix64's first output for the seed 0");
        let draw = |seed, side| Pattern::Noise { cell: 1, seed }.draw(Size::new(side, side)).unwrap();
        assert_eq!(repeat(&draw(7, 90), Size::new(64, 64)).unwrap(), draw(7, 64));
        assert_ne!(draw(7, 64), draw(8, 64));
        let mean = draw(7, 64).iter().map(|&level| f64::from(level)).sum::<f64>() / (3.0 * 64.0 * 64.0);
        assert!((mean - 127.5).abs() < 2.0, "{mean}");
    }
}
