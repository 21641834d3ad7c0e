//! Where a reply's loop began, and how long one round of it is.

use vdiag_record::Repetition;

/// A healthy text may end in a shorter repeat, such as an ellipsis.
const SHORTEST: usize = 8;

/// The longest end of `text` that goes round at least twice. `piece_ends` has the byte at which each token ends.
pub fn repetition(text: &str, piece_ends: &[usize]) -> Option<Repetition> {
    let (offsets, backwards): (Vec<usize>, Vec<char>) = text.char_indices().rev().unzip();
    // borders[n]: the longest string that both begins and ends the last n + 1 characters.
    let mut borders = vec![0; backwards.len()];
    for end in 1..backwards.len() {
        let mut border = borders[end - 1];
        while border > 0 && backwards[border] != backwards[end] {
            border = borders[border - 1];
        }
        borders[end] = border + usize::from(backwards[border] == backwards[end]);
    }
    let length = (SHORTEST..=backwards.len()).rfind(|&length| 2 * borders[length - 1] >= length)?;
    let period = length - borders[length - 1];

    let tokens_before = |last: usize| piece_ends.partition_point(|&end| end <= offsets[last - 1]);
    // A server that sends its reply in a few large pieces does not show its tokens.
    let is_streamed = text.len() <= 16 * piece_ends.len();
    let in_tokens = |tokens: usize| is_streamed.then_some(tokens);
    Some(Repetition {
        start: backwards.len() - length,
        period,
        times: length / period,
        start_token: in_tokens(tokens_before(length)),
        period_tokens: in_tokens(tokens_before(length - period) - tokens_before(length)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_and_period_in_characters_and_tokens() {
        let pieces = [vec!["Ünë", " page", ":"], [" and", " the", " jar"].repeat(6), vec![" and"]].concat();
        let ends = Vec::from_iter((1..=pieces.len()).map(|count| pieces[..count].concat().len()));
        assert_eq!(
            repetition(&pieces.concat(), &ends),
            Some(Repetition { start: 9, period: 12, times: 6, start_token: Some(3), period_tokens: Some(3) })
        );
        assert_eq!(repetition(&pieces.concat(), &ends[ends.len() - 1..]).unwrap().start_token, None);
        assert_eq!(repetition("one 1, two 2, three 3...", &[]), None);
        assert_eq!(repetition("", &[]), None);
    }
}
