//! The questions with an image: colours and shapes, and words at the top and the bottom of a large image.

use vdiag_image::{RgbImage, Size, lettering};
use vdiag_probe::{ChatImage, Error};
use vdiag_record::{FaultId, Role};

use super::quiz::{Answer, Quiz};
use crate::requests::marks::{self, MARKS, ROOM_TO_ANSWER, USUAL_SIZE, has_the_word};

/// No cache of the first round's images fits the second.
const SECOND_SIZE: Size = Size { width: 504, height: 504 };
/// It is square, since some models crop an image to its middle.
const LARGE_SIDE: u32 = 1120;
const WORDS: [&str; 2] = ["GOLDEN", "WONDER"];
/// Each with how far down the image it lies.
const PLACES: [(&str, f32); 2] = [("top", 0.06), ("bottom", 0.94)];
const READ_IT: &str = "What word is written in the image?";

pub(super) fn ask(quiz: &mut Quiz) -> Result<(), Error> {
    if !quiz.check.adaptation.is_text_only {
        colours(quiz)?;
        regions(quiz)?;
    }
    Ok(())
}

fn show_the_marks(quiz: &mut Quiz, size: Size) -> Result<Vec<Answer>, Error> {
    let mut answers = Vec::new();
    for mark in MARKS {
        let request = quiz.check.question(Role::Suspect, mark.colour, Some(&quiz.check.draw(mark, size)?));
        // A weak model leaves the shape out, so only another mark's is wrong.
        let has_another_shape =
            |answer: &str| !mark.has_its_shape_in(answer) && MARKS.iter().any(|other| other.has_its_shape_in(answer));
        answers.push(quiz.ask(&request, |answer| mark.is_named_in(answer) && !has_another_shape(answer))?);
    }
    Ok(answers)
}

fn colours(quiz: &mut Quiz) -> Result<(), Error> {
    let first = show_the_marks(quiz, USUAL_SIZE)?;
    let exchanged = exchanged_in(&texts(&first));
    if exchanged.is_empty() && !are_grey(&texts(&first)) {
        return Ok(());
    }
    let second = show_the_marks(quiz, SECOND_SIZE)?;
    let wrong = first.iter().chain(&second).filter(|answer| answer.is_wrong());
    if !exchanged.is_empty() && exchanged == exchanged_in(&texts(&second)) {
        let each = Vec::from_iter(exchanged.iter().map(|(shown, named)| format!("{shown} is called {named}")));
        let text = format!(
            "Colours are exchanged, at two sizes alike: {}. The colour channels reach the model in the wrong order.",
            each.join(", and ")
        );
        quiz.blame(wrong, FaultId::ExchangedColours, text);
    } else if exchanged.is_empty() && are_grey(&texts(&second)) {
        let text =
            "At two sizes alike, the model names the shapes and calls them black or grey. The colours do not reach it.";
        quiz.blame(wrong, FaultId::LostColours, text.into());
    }
    Ok(())
}

fn texts(answers: &[Answer]) -> Vec<&str> {
    answers.iter().map(|answer| answer.text.as_str()).collect()
}

/// The colours that take each other's places in `answers`, which has one for each mark, and what each is called.
fn exchanged_in(answers: &[&str]) -> Vec<(&'static str, &'static str)> {
    let called =
        |index: usize| MARKS.iter().position(|mark| mark.is_named_in(answers[index])).filter(|&named| named != index);
    let is_in_a_ring = |&start: &usize| {
        std::iter::successors(called(start), |&index| called(index)).take(MARKS.len()).any(|index| index == start)
    };
    // An answer about an earlier image has that one's shape too.
    let is_stale = |index: usize| called(index).is_some_and(|named| MARKS[named].has_its_shape_in(answers[index]));
    let ring = Vec::from_iter((0..MARKS.len()).filter(is_in_a_ring));
    if ring.iter().copied().any(is_stale) {
        return Vec::new();
    }
    ring.into_iter().filter_map(|index| Some((MARKS[index].colour, MARKS[called(index)?].colour))).collect()
}

fn are_grey(answers: &[&str]) -> bool {
    let is_grey = |answer: &str| ["black", "grey", "gray"].iter().any(|word| has_the_word(answer, word));
    let seen_in_grey =
        MARKS.iter().zip(answers).filter(|(mark, answer)| mark.has_its_shape_in(answer) && is_grey(answer));
    seen_in_grey.count() >= 2 && answers.iter().all(|answer| marks::colours(answer).is_empty())
}

/// One answer for each of the places. In each `round`, the words have changed places.
fn read_the_words(quiz: &mut Quiz, side: u32, round: usize) -> Result<Vec<Answer>, Error> {
    let mut answers = Vec::new();
    for (index, (place, down)) in PLACES.into_iter().enumerate() {
        let word = WORDS[(index + round) % WORDS.len()];
        let mut pixels = RgbImage::from_pixel(side, side, [255; 3].into());
        lettering::write(&mut pixels, word, down);
        let image = ChatImage::drawn(&format!("{word} at the {place} of {side}x{side}"), &pixels)?;
        let mut request = quiz.check.request(Role::Suspect, place, Some(&image), READ_IT);
        request.max_tokens = ROOM_TO_ANSWER;
        answers.push(quiz.ask(&request, |answer| has_the_word(answer, word))?);
    }
    Ok(answers)
}

fn regions(quiz: &mut Quiz) -> Result<(), Error> {
    let first = read_the_words(quiz, LARGE_SIDE, 0)?;
    if !first.iter().any(Answer::is_wrong) {
        return Ok(());
    }
    if let Some(read) = first.iter().position(Answer::is_right) {
        let second = read_the_words(quiz, LARGE_SIDE, 1)?;
        let lost = 1 - read;
        // A word that is nearly right has been seen.
        let is_unseen = |answer: &Answer| answer.is_wrong() && !is_half_read(&answer.text);
        if second[read].is_right() && is_unseen(&first[lost]) && is_unseen(&second[lost]) {
            let text = format!(
                "The model reads two words at the {} of a large image, and neither of them at its {}. That part of the image is lost.",
                PLACES[read].0, PLACES[lost].0
            );
            quiz.blame([&first[lost], &second[lost]], FaultId::LostRegion, text);
        }
    } else if read_the_words(quiz, USUAL_SIZE.width, 0)?.iter().all(Answer::is_right) {
        let wrong = [first, read_the_words(quiz, LARGE_SIDE, 1)?].concat();
        if wrong.iter().all(|answer| answer.is_wrong() && !is_half_read(&answer.text)) {
            let text = format!(
                "The model reads both words at {USUAL_SIZE}, and none of four in the same picture at {LARGE_SIDE}x{LARGE_SIDE}. Large images reach it wrongly."
            );
            quiz.blame(&wrong, FaultId::WrongWhenLarge, text);
        }
    }
    Ok(())
}

/// Whether `answer` has four letters in a row of one of the words.
fn is_half_read(answer: &str) -> bool {
    let answer = answer.to_uppercase();
    WORDS.iter().any(|word| (4..=word.len()).any(|end| answer.contains(&word[end - 4..end])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_colours_that_take_each_others_places_are_exchanged() {
        let swapped = ["A green triangle.", "A red square.", "Blue.", "A blue cross."];
        assert_eq!(exchanged_in(&swapped), [("blue", "red"), ("red", "blue")]);
        assert_eq!(exchanged_in(&["Blue.", "Red.", "Green.", "Yellow."]).len(), 3);
        let right = ["Green.", "Blue.", "Red.", "Yellow."];
        let lagging = ["A yellow cross.", "A green triangle.", "A blue square.", "A red circle."];
        for answers in [right, lagging, ["Blue."; 4], ["Green.", "Red.", "Red.", "Green."], [""; 4]] {
            assert_eq!(exchanged_in(&answers), [], "{answers:?}");
        }
    }

    #[test]
    fn colours_are_lost_only_if_the_shapes_are_seen() {
        assert!(are_grey(&["A gray triangle.", "A black square.", "A black dot.", "A cross."]));
        assert!(!are_grey(&["The picture is black."; 4]));
        assert!(!are_grey(&["A gray triangle.", "A black square.", "A red circle.", "A cross."]));
    }
}
