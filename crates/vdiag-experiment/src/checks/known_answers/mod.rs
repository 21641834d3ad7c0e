//! `known-answers`: questions that any working instruct model gets right.
//!
//! A wrong answer is a fault only as part of a pattern that a second round of other questions bears out, since a weak
//! model makes scattered errors too.

mod images;
mod quiz;
mod text;

use vdiag_probe::Error;

use self::quiz::Quiz;
use super::context::CheckContext;

pub(super) fn run(check: &mut CheckContext) -> Result<(), Error> {
    check.load_even_if_text_only()?;
    let mut quiz = Quiz { check, answers: Vec::new() };
    let ended = text::ask(&mut quiz).and_then(|()| images::ask(&mut quiz));
    quiz.conclude(ended.is_ok());
    ended
}
