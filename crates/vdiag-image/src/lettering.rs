//! Draws the few words that an OCR model is asked to read.

use image::RgbImage;

/// In the units of [`strokes`].
const ADVANCE: f32 = 6.0;
const HEIGHT: f32 = 6.0;
const HALF_STROKE: f32 = 0.42;

/// A capital as lines through points on a grid of 4 by 6. Each point is two digits: x, and y from the top.
fn strokes(letter: char) -> &'static str {
    match letter {
        'B' => "06 00 30 41 42 33 03,33 44 45 36 06",
        'D' => "06 00 20 31 42 44 35 26 06",
        'E' => "40 00 06 46,03 33",
        'G' => "41 30 10 01 05 16 36 45 43 23",
        'L' => "00 06 46",
        'N' => "06 00 46 40",
        'O' => "10 30 41 45 36 16 05 01 10",
        'R' => "06 00 30 41 42 33 03,23 46",
        'U' => "00 05 16 36 45 40",
        'W' => "00 16 22 36 40",
        'Y' => "00 23 40,23 26",
        _ => "",
    }
}

/// Writes `text` in black, in the middle of the line that lies `down` of the way down the image.
pub fn write(image: &mut RgbImage, text: &str, down: f32) {
    let letters: Vec<Vec<[[f32; 2]; 2]>> = text.to_uppercase().chars().map(segments).collect();
    let (width, height) = (image.width() as f32, image.height() as f32);
    let unit = width.min(height) / 70.0;
    let left = (width - (ADVANCE * letters.len() as f32 - 2.0) * unit) / 2.0;
    let top = down * height - HEIGHT * unit / 2.0;
    for (x, y, pixel) in image.enumerate_pixels_mut() {
        let (across, y) = ((x as f32 - left) / unit + 1.0, (y as f32 - top) / unit);
        let letter =
            letters.get((across / ADVANCE) as usize).filter(|_| across >= 0.0 && (-1.0..HEIGHT + 1.0).contains(&y));
        let point = [across % ADVANCE - 1.0, y];
        if letter.is_some_and(|segments| segments.iter().any(|&segment| distance(point, segment) < HALF_STROKE)) {
            pixel.0 = [0; 3];
        }
    }
}

fn segments(letter: char) -> Vec<[[f32; 2]; 2]> {
    let point = |digits: &str| [0, 1].map(|place| f32::from(digits.as_bytes()[place] - b'0'));
    let lines = strokes(letter).split(',').map(|line| line.split_whitespace().map(point).collect::<Vec<_>>());
    lines.flat_map(|points| points.windows(2).map(|ends| [ends[0], ends[1]]).collect::<Vec<_>>()).collect()
}

fn distance([x, y]: [f32; 2], [[x0, y0], [x1, y1]]: [[f32; 2]; 2]) -> f32 {
    let (dx, dy) = (x1 - x0, y1 - y0);
    let along = (((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy)).clamp(0.0, 1.0);
    (x - x0 - along * dx).hypot(y - y0 - along * dy)
}
