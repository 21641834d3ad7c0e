//! The hashed features of a passage, and the small network that reads them. training/train.rs uses this file too.

pub(super) const BUCKETS: usize = 1 << 18;
/// The width of a feature's embedding.
pub(super) const WIDTH: usize = 4;
pub(super) const HIDDEN: usize = 32;
/// The mean embedding, the passage's length, and a constant for the bias.
pub(super) const INPUTS: usize = WIDTH + 2;
/// In characters. A shorter passage says too little, and a longer text is read in several.
pub(super) const LENGTHS: std::ops::RangeInclusive<usize> = 24..=200;

/// Short words are mostly function words, whose order says the most about language.
const SHORT_WORD: usize = 4;

pub(super) fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(23) ^ value).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// Its case and script, or for ASCII punctuation the character itself.
fn shape(c: char) -> u64 {
    match c {
        'a'..='z' => u64::from('a'),
        'A'..='Z' => u64::from('A'),
        '0'..='9' => u64::from('0'),
        '\0'..='\x7F' => u64::from(c),
        '\u{3400}'..='\u{9FFF}' => 0x4E00,
        '\u{AC00}'..='\u{D7AF}' => 0xAC00,
        _ => u64::from(c) & !0x7F | u64::from(c.is_uppercase()) | u64::from(c.is_alphabetic()) << 1,
    }
}

/// Calls `each` with the bucket of every feature: runs of characters, runs of shapes, words and pairs of words.
pub(super) fn features(passage: &[char], mut each: impl FnMut(usize)) {
    let mut add = |kind: u64, hash: u64| each((mix(hash, kind) >> 40) as usize % BUCKETS);
    let mut letters = [0; 4];
    let mut shapes = [0; 4];
    let mut word = 0;
    let mut word_length = 0;
    let mut word_shape = 0;
    let mut last_word = 0;
    let mut recent_words = [0; 12];
    let mut last_gap = None;
    for &c in passage.iter().chain(&[' ']) {
        let letter = if c.is_ascii_digit() { u64::from('0') } else { u64::from(c.to_lowercase().next().unwrap_or(c)) };
        // Rules, leaders and bytes that are no text have checks of their own.
        if letters[..3] == [letter; 3] || c == char::REPLACEMENT_CHARACTER {
            continue;
        }
        letters = [letter, letters[0], letters[1], letters[2]];
        let pair = mix(mix(0, letters[0]), letters[1]);
        let triple = mix(pair, letters[2]);
        // One character of a large script says as much as several letters.
        let runs =
            if letter < 0x3000 { [pair, triple, mix(triple, letters[3])] } else { [mix(0, letter), pair, letter] };
        runs.into_iter().zip(1..).for_each(|(run, kind)| add(kind, run));

        let shape = shape(c);
        if shape != shapes[0] {
            shapes = [shape, shapes[0], shapes[1], shapes[2]];
            let pair = mix(mix(0, shapes[0]), shapes[1]);
            add(4, pair);
            add(5, mix(mix(pair, shapes[2]), shapes[3]));
            word_shape = if c.is_alphabetic() { mix(word_shape, shape) } else { word_shape };
        }

        if c.is_alphabetic() && letter < 0x3000 {
            word = mix(word, letter);
            word_length += 1;
        } else if word_length > 0 {
            let outline =
                mix(if word_length <= SHORT_WORD { word } else { word_length.min(14) as u64 / 2 }, word_shape);
            add(6, word);
            add(7, outline);
            add(8, mix(last_word, outline));
            // How long ago the word was last used. In a phrase that comes again, the word before has the same gap.
            let gap = recent_words.iter().position(|&recent| recent == word);
            if let Some(gap) = gap {
                add(9, mix(mix(gap.min(4) as u64, u64::from(Some(gap) == last_gap)), letter));
                add(10, mix(gap.min(4) as u64, outline));
            }
            recent_words.rotate_right(1);
            recent_words[0] = word;
            last_gap = gap;
            last_word = mix(outline, letter);
            (word, word_length, word_shape) = (0, 0, 0);
        }
    }
}

/// The inputs for a passage of `length` characters, whose `count` features have embeddings that add up to `sum`.
pub(super) fn inputs(sum: [f32; WIDTH], count: usize, length: usize) -> [f32; INPUTS] {
    let mut inputs = [1.0; INPUTS];
    inputs[..WIDTH].copy_from_slice(&sum.map(|total| total / count.max(1) as f32));
    inputs[WIDTH] = (length as f32 / 80.0).ln();
    inputs
}

/// One hidden unit: its weight for each input, and its weight in the output.
pub(super) type Unit = ([f32; INPUTS], f32);

pub(super) fn activation((weights, _): &Unit, inputs: &[f32; INPUTS]) -> f32 {
    weights.iter().zip(inputs).map(|(weight, input)| weight * input).sum::<f32>().max(0.0)
}

/// The log-odds that the passage is token salad and no language.
pub(super) fn log_odds(units: &[Unit], inputs: &[f32; INPUTS]) -> f32 {
    units.iter().map(|unit| unit.1 * activation(unit, inputs)).sum()
}
