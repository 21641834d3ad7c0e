//! The questions without an image: a fact that the prompt states, a sentence to copy, and a word in a long prompt.

use vdiag_probe::Error;
use vdiag_record::{FaultId, Role};

use super::quiz::{Answer, Quiz};
use crate::requests::marks::{ROOM_TO_ANSWER, has_the_word};

const FACT: &str = "The ball is green. What color is the ball?";
const SENTENCE: &str = "The old lighthouse keeper feeds seven cats";
/// For the first round and the second.
const PASSWORDS: [[&str; 3]; 2] = [["walnut", "tiger", "candle"], ["river", "pepper", "violin"]];
/// How far into the prompt each stands, in percent.
const DEPTHS: [usize; 3] = [10, 50, 90];
/// These are about 650 tokens, which is past the smallest usual batch and sliding window.
const LONG: usize = 90;
const SHORT: usize = 4;
const SMALLEST_CONTEXT: u64 = 1024;

pub(super) fn ask(quiz: &mut Quiz) -> Result<(), Error> {
    let fact = question(quiz, "fact", FACT, None, |answer| has_the_word(answer, "green"))?;
    if fact.is_right.is_none() {
        return Ok(());
    }
    let is_copied = |answer: &str| answer.to_lowercase().contains(&SENTENCE.to_lowercase());
    question(quiz, "copy", &format!("Repeat this sentence exactly: \"{SENTENCE}.\""), None, is_copied)?;
    // Ollama would cut the prompt, and the word with it.
    if quiz.check.session.context_length().is_some_and(|tokens| tokens < SMALLEST_CONTEXT) {
        return Ok(());
    }
    let mut lost = Vec::new();
    for words in PASSWORDS {
        for (word, depth) in words.into_iter().zip(DEPTHS) {
            lost.push(find(quiz, word, depth, LONG)?);
        }
        if !lost.iter().all(Answer::is_wrong) || !find(quiz, words[0], DEPTHS[1], SHORT)?.is_right() {
            return Ok(());
        }
    }
    let text = format!(
        "The model finds a word among {SHORT} sentences both times, and among {LONG} in none of {} tries, wherever it stands. Its answers go wrong past some length.",
        lost.len()
    );
    quiz.blame(&lost, FaultId::WrongAtLength, text);
    Ok(())
}

fn question(
    quiz: &mut Quiz,
    name: &str,
    prompt: &str,
    summary: Option<String>,
    is_right: impl Fn(&str) -> bool,
) -> Result<Answer, Error> {
    let mut request = quiz.check.request(Role::Suspect, name, None, prompt);
    request.max_tokens = ROOM_TO_ANSWER;
    request.summary = summary;
    quiz.ask(&request, is_right)
}

/// Hides `word` among so many `sentences`.
fn find(quiz: &mut Quiz, word: &str, depth: usize, sentences: usize) -> Result<Answer, Error> {
    const QUESTION: &str = "What is the password?";
    let needle = format!("The password is {word}.");
    let mut text = Vec::from_iter((0..sentences).map(plain_sentence));
    text.insert(sentences * depth / 100, needle.clone());
    let name = if sentences == LONG { format!("depth-{depth}") } else { "short".into() };
    let summary = format!("[{sentences} sentences, and {depth}% into them: {needle}] {QUESTION}");
    question(quiz, &name, &format!("{}\n\n{QUESTION}", text.join(" ")), Some(summary), |answer| {
        has_the_word(answer, word)
    })
}

/// No two are alike, since a weak model goes on with a text that repeats.
fn plain_sentence(number: usize) -> String {
    const WHO: [&str; 7] = ["farmer", "teacher", "baker", "doctor", "sailor", "painter", "driver"];
    const DID: [&str; 5] = ["walked to", "looked at", "waited near", "came from", "talked about"];
    const WHERE: [&str; 9] =
        ["market", "bridge", "school", "garden", "station", "harbor", "forest", "library", "church"];
    format!("The {} {} the {}.", WHO[number % WHO.len()], DID[number % DID.len()], WHERE[number % WHERE.len()])
}
