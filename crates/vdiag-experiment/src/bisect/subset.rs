//! Finds a small part of a list that still fails, by taking out ever smaller chunks. It knows nothing of requests.

/// The indexes that are left of `0..count`. `fails` is asked about subsets with at least `fewest`.
///
/// It stops once no single one of `most_chunks` can go, which bounds the trials where only the amount matters.
pub(super) fn minimise<E>(
    count: usize,
    fewest: usize,
    most_chunks: usize,
    mut fails: impl FnMut(&[usize]) -> Result<bool, E>,
) -> Result<Vec<usize>, E> {
    let mut kept: Vec<usize> = (0..count).collect();
    let mut chunks = if fewest == 0 { 1 } else { 2 };
    while kept.len() > fewest {
        let length = kept.len().div_ceil(chunks);
        let before = kept.len();
        let mut start = 0;
        while start < kept.len() {
            let rest = [&kept[..start], &kept[(start + length).min(kept.len())..]].concat();
            if rest.len() >= fewest && fails(&rest)? {
                kept = rest;
            } else {
                start += length;
            }
        }
        if kept.len() < before {
            chunks = (2 * kept.len().div_ceil(length)).min(most_chunks);
        } else if length == 1 || chunks >= most_chunks {
            break;
        } else {
            chunks *= 2;
        }
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(count: usize, fewest: usize, fails: impl Fn(&[usize]) -> bool) -> (Vec<usize>, usize) {
        let mut trials = 0;
        let kept = minimise(count, fewest, 8, |kept| {
            trials += 1;
            Ok::<_, ()>(fails(kept))
        });
        (kept.unwrap(), trials)
    }

    #[test]
    fn it_keeps_only_what_the_failure_needs() {
        for needed in [&[][..], &[0], &[1999], &[3, 1200], &[5, 6, 700]] {
            let (kept, trials) = run(2000, 0, |kept| needed.iter().all(|index| kept.contains(index)));
            assert!(kept == needed && trials < 80, "{kept:?} after {trials}");
        }
        assert_eq!(run(9, 1, |_| true).0.len(), 1);
    }

    #[test]
    fn a_failure_by_length_takes_few_trials() {
        let (kept, trials) = run(100_000, 1, |kept| kept.len() > 300);
        assert!((301..350).contains(&kept.len()) && trials < 100, "{} after {trials}", kept.len());
    }
}
