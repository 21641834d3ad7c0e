//! Asks one question at a time, and sums the answers up.

use vdiag_probe::{ChatRequest, Error};
use vdiag_record::{FaultId, Outcome, Reason};

use crate::checks::context::CheckContext;
use crate::checks::sent_step::SentStep;
use crate::requests::marks;

/// What the templates of common models mark a turn with. A model writes them only under a template that is not its own.
const TEMPLATE_MARKERS: [&str; 10] = [
    "[INST]",
    "[/INST]",
    "<<SYS>>",
    "<|im_start|>",
    "<|im_end|>",
    "<start_of_turn>",
    "<end_of_turn>",
    "<|eot_id|>",
    "<|assistant|>",
    "<|user|>",
];
const HOW_TO_SETTLE_IT: &str = "`vdiag compare` holds the server to its plainest settings, and with --against-url to \
    another engine or release. If it agrees with those, the model itself gets them wrong.";

const FEWEST_TO_CONDEMN: usize = 4;

/// The questions so far.
pub(super) struct Quiz<'a, 'check, 'session> {
    pub(super) check: &'a mut CheckContext<'check, 'session>,
    pub(super) answers: Vec<Answer>,
}

#[derive(Clone)]
pub(super) struct Answer {
    /// Its place among the session's steps.
    index: usize,
    pub(super) text: String,
    /// `None` if the server gave no answer to judge.
    pub(super) is_right: Option<bool>,
}

fn is_silent(sent: &SentStep) -> bool {
    sent.outcome() == Outcome::Empty && !sent.reply().was_cut() && sent.reply().error.is_none()
}

impl Answer {
    pub(super) fn is_right(&self) -> bool {
        self.is_right == Some(true)
    }

    pub(super) fn is_wrong(&self) -> bool {
        self.is_right == Some(false)
    }
}

impl Quiz<'_, '_, '_> {
    /// A reply that fails in another way ends the check, as the later ones may only be its victims.
    pub(super) fn ask(&mut self, request: &ChatRequest, is_right: impl Fn(&str) -> bool) -> Result<Answer, Error> {
        let sent = self.check.send_for_an_answer(request, &is_right)?;
        let is_cut_after_thinking =
            sent.is_healthy() && sent.reply().was_cut() && sent.reply().has_thought() && !is_right(sent.text());
        let is_unreadable = sent.is_healthy() && !is_right(sent.text()) && !marks::is_in_latin_letters(sent.text());
        let verdict = if self.excuse(&sent)? {
            None
        } else if is_unreadable || is_cut_after_thinking {
            self.check.excuse(&sent, Reason::NoAnswerToJudge);
            None
        } else if (is_silent(&sent) || sent.outcome() == Outcome::Loop)
            && !self.check.session.first_token_is_nan(request).unwrap_or(false)
        {
            // A weak model may go on with a long prompt, or have nothing to say to it.
            self.check.session.mark_as_working();
            self.check.excuse(&sent, Reason::MayBeAWeakModel);
            Some(false)
        } else {
            self.check.require_health(&sent)?;
            Some(is_right(sent.text()))
        };
        let answer = Answer { index: sent.index, text: sent.text().into(), is_right: verdict };
        self.answers.push(answer.clone());
        Ok(answer)
    }

    /// Returns whether the question does not suit this model or its context.
    fn excuse(&mut self, sent: &SentStep) -> Result<bool, Error> {
        let has_an_image = sent.step.request.image.is_some();
        let may_need_an_image = !has_an_image && !self.check.adaptation.is_text_only && self.answers.is_empty();
        let reason = match sent.step.why() {
            _ if sent.was_too_long() => Reason::SaysTooLong,
            _ if has_an_image && self.check.session.is_text_only() => {
                self.check.adaptation.is_text_only = true;
                return Err(Error::NotReady(Reason::CheckRestarts));
            }
            Reason::OcrModel => Reason::OcrModel,
            _ if may_need_an_image && (is_silent(sent) || sent.was_declined() || sent.outcome() == Outcome::Loop) => {
                Reason::NeedsAnImage
            }
            _ => return Ok(false),
        };
        self.check.session.mark_as_working();
        self.check.excuse(sent, reason);
        Ok(true)
    }

    /// Records a pattern that the `wrong` answers show.
    pub(super) fn blame<'a>(&mut self, wrong: impl IntoIterator<Item = &'a Answer>, fault: FaultId, text: String) {
        for answer in wrong {
            self.check.session.steps_mut()[answer.index].overrule(Outcome::WrongAnswer, Reason::WrongKnownAnswer);
        }
        self.check.fault(fault, text);
    }

    pub(super) fn conclude(&mut self, is_finished: bool) {
        self.look_for_template_markers();
        let judged = self.answers.iter().filter(|answer| answer.is_right.is_some()).count();
        let wrong = Vec::from_iter(self.answers.iter().filter(|answer| answer.is_wrong()).cloned());
        let has_a_pattern = self.check.findings.iter().any(|finding| finding.fault.is_some());
        // A classifier has one word for all of them.
        let has_one_answer =
            wrong.iter().all(|answer| answer.text == wrong[0].text && answer.text.split_whitespace().count() == 1);
        if is_finished && !has_a_pattern && judged >= FEWEST_TO_CONDEMN && wrong.len() == judged && !has_one_answer {
            let text = format!("The model got none of {judged} questions right that small instruct models pass.");
            return self.blame(&wrong, FaultId::WrongAnswer, text);
        }
        for answer in &wrong {
            let step = &mut self.check.session.steps_mut()[answer.index];
            if step.outcome == Outcome::Healthy {
                step.leave_open(Reason::MayBeAWeakModel);
                step.excused = true;
            }
        }
        if is_finished && !has_a_pattern && !wrong.is_empty() {
            let text = format!(
                "{} of {judged} known answers were wrong, in no pattern. The model may only be weak.",
                wrong.len()
            );
            self.check.note(text, Some(HOW_TO_SETTLE_IT));
        }
        if self.check.adaptation.is_text_only {
            self.check.note("The model takes no images, so it was asked only about text.", None);
        }
    }

    fn look_for_template_markers(&mut self) {
        let marker_in = |answer: &Answer| {
            Some((answer.index, TEMPLATE_MARKERS.into_iter().find(|marker| answer.text.contains(marker))?))
        };
        let marked = Vec::from_iter(self.answers.iter().filter_map(marker_in));
        let [(_, first), _, ..] = marked[..] else { return };
        for &(index, marker) in &marked {
            self.check.session.steps_mut()[index]
                .overrule(Outcome::WrongAnswer, Reason::TemplateMarker { marker: marker.into() });
        }
        let text = format!(
            "{} answers have a marker of a chat template, such as {first}, so the template is not the model's own.",
            marked.len()
        );
        // It explains any other pattern.
        self.check.findings.clear();
        self.check.fault(FaultId::Template, text);
    }
}
