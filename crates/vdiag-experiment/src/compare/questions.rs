//! What every side is asked: the user's requests, and some whose answers are known.

use serde_json::json;
use vdiag_probe::{ChatImage, ChatRequest};
use vdiag_record::{ApiRoute, Role};

use crate::error::Error;
use crate::job::key_of;
use crate::requests::names::USUAL_PROMPT;

/// Each with its name and a word of its answer. They have over 32 tokens, from which on backends take their kernels
/// for batches, and each leaves the model a choice of words, without which log-probabilities hardly move.
const BUILT_IN: [(&str, &str, &str); 4] = [
    (
        "bicycle",
        "Anna has a red bicycle, and her brother Tom has a green one. They ride to the lake every Sunday. What color \
         is Tom's bicycle? Then describe their trip.",
        "green",
    ),
    (
        "train",
        "The train to Oslo leaves at nine from platform four, and the tickets are sold on board. Which city does the \
         train go to, and what should a traveller bring?",
        "oslo",
    ),
    (
        "capital",
        "I am writing a short travel guide for a friend who has never been to Europe. What is the capital of France, \
         and why is it worth a visit?",
        "paris",
    ),
    (
        "copy",
        "Repeat this sentence exactly, and then say what it is about: \"The old lighthouse keeper feeds seven cats \
         every morning.\"",
        "lighthouse",
    ),
];
const REPLY_TOKENS: u32 = 24;

#[derive(Clone)]
pub(super) struct Question {
    pub(super) key: String,
    pub(super) request: ChatRequest,
    /// A word of the right answer, for a built-in question.
    pub(super) answer: Option<&'static str>,
}

/// The built-in ones come first, since one of the `users` may poison the server. They get the options of `plain`.
pub(super) fn questions(users: &[ChatRequest], plain: &ChatRequest) -> Result<Vec<Question>, Error> {
    let built_in = |name: &str, image: Option<ChatImage>, prompt: &str, answer: &'static str| {
        Question::new(plain.plain_control(image, prompt).as_a_chat().limited_to(REPLY_TOKENS).named(name), Some(answer))
    };
    let mut all = Vec::from(BUILT_IN.map(|(name, prompt, answer)| built_in(name, None, prompt, answer)));
    if users.is_empty() {
        all.push(built_in("image", Some(ChatImage::red_circle()?), USUAL_PROMPT, "red"));
    }
    for request in users {
        let mut request = match request.route() {
            Some(ApiRoute::Embedding) => {
                return Err(Error::Invalid(format!(
                    "{} asks for an embedding, and only replies in text can be compared",
                    request.name
                )));
            }
            // These give no log-probabilities.
            Some(ApiRoute::Responses | ApiRoute::Messages) => request.as_a_chat(),
            Some(ApiRoute::Completion) | None => request.clone(),
        };
        request.role = Role::Suspect;
        let question = Question::new(request, None);
        if all.iter().all(|earlier| earlier.key != question.key) {
            all.push(question);
        }
    }
    Ok(all)
}

/// A short question about the first image of `questions`, which are not empty, or else about a red circle.
pub(super) fn about_one_image(questions: &[Question]) -> Result<(Question, ChatImage), Error> {
    let own = questions.iter().flat_map(|question| question.request.images()).find(|image| image.has_pixels());
    let image = own.cloned().map_or_else(ChatImage::red_circle, Ok)?;
    let request = questions[0].request.plain_control(Some(image.clone()), USUAL_PROMPT).as_a_chat().limited_to(1);
    Ok((Question::new(request, None), image))
}

impl Question {
    fn new(request: ChatRequest, answer: Option<&'static str>) -> Self {
        let content = request.unsent().request;
        let key =
            key_of(&json!([content.prompt, content.image_sha256, content.sha256, answer]).to_string())[..16].into();
        Self { key, request, answer }
    }

    /// Two replies may part at any token, so only the prompt is compared inside.
    pub(super) fn for_its_prompt(&self) -> Self {
        Self { request: self.request.limited_to(1), ..self.clone() }
    }

    pub(super) fn has_an_image(&self) -> bool {
        self.request.images().next().is_some()
    }
}
