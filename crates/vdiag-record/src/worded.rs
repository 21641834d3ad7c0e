//! A reason or a warning together with its sentence, as results save them.

use std::fmt::{self, Display};
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// It reads as its text. Code that must know what it means asks for [`Worded::meaning`], and never searches the text.
#[derive(Clone, Debug, PartialEq)]
pub struct Worded<T> {
    text: String,
    /// `None` if another release saved it, without a meaning or with one that is unknown here.
    meaning: Option<Box<T>>,
}

impl<T: Display> From<T> for Worded<T> {
    fn from(meaning: T) -> Self {
        Self { text: meaning.to_string(), meaning: Some(meaning.into()) }
    }
}

impl<T: Clone + Display + Serialize + DeserializeOwned + From<String>> Worded<T> {
    /// For an error whose own message says more than `meaning` does.
    pub fn with_text(meaning: T, text: impl Display) -> Self {
        Self { text: text.to_string(), meaning: Some(meaning.into()) }
    }

    pub fn meaning(&self) -> T {
        self.meaning.as_deref().cloned().unwrap_or_else(|| self.text.clone().into())
    }

    /// Applies `change` to the sentence, and to each name and quotation in its meaning.
    pub fn map_texts(&self, change: impl Fn(&str) -> String) -> Self {
        let meaning = self.meaning.as_deref().map(|meaning| with_fields_changed(meaning, &change).into());
        Self { text: change(&self.text), meaning }
    }

    /// Words it anew, so that nothing is left but vdiag's own sentence and what `reduce` keeps of the names in it.
    pub fn reworded(&self, reduce: impl Fn(&str) -> String) -> Self {
        with_fields_changed(&self.meaning(), &reduce).into()
    }

    fn saved(text: String, detail: Value) -> Self {
        Self { text, meaning: serde_json::from_value(detail).ok() }
    }
}

fn with_fields_changed<T: Serialize + DeserializeOwned>(meaning: &T, change: &dyn Fn(&str) -> String) -> T {
    fn visit(value: &mut Value, change: &dyn Fn(&str) -> String) {
        match value {
            // A `Number` that is not finite is saved as one of these words.
            Value::String(text) if ["inf", "-inf", "nan"].contains(&text.as_str()) => {}
            Value::String(text) => *text = change(text),
            Value::Object(fields) => {
                for (_, field) in fields.iter_mut().filter(|(name, _)| *name != "kind") {
                    visit(field, change);
                }
            }
            _ => {}
        }
    }
    let mut value = serde_json::to_value(meaning).expect("it holds only what JSON can");
    visit(&mut value, change);
    serde_json::from_value(value).expect("its fields are text, numbers and other meanings")
}

impl<T> Deref for Worded<T> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl<T> From<&Worded<T>> for String {
    fn from(worded: &Worded<T>) -> Self {
        worded.text.clone()
    }
}

impl<T> Display for Worded<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// The start of a server's words, short enough to quote.
pub fn excerpt(words: &str) -> String {
    const LONGEST: usize = 400;
    let cut = if words.chars().nth(LONGEST).is_some() { "…" } else { "" };
    words.trim().chars().take(LONGEST).collect::<String>() + cut
}

/// A module for `#[serde(flatten, with)]` that saves a reason as two fields: its text, and its meaning.
macro_rules! reason_saved_as {
    ($text:ident, $detail:ident) => {
        pub(crate) mod $text {
            use serde::{Deserialize, Deserializer, Serialize, Serializer};

            use super::Worded;
            use crate::Reason;

            #[derive(Serialize, Deserialize)]
            #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
            pub(crate) struct Saved<Text, Detail> {
                $text: Option<Text>,
                #[serde(skip_serializing_if = "Option::is_none")]
                $detail: Option<Detail>,
            }

            pub(crate) fn serialize<S: Serializer>(reason: &Option<Worded<Reason>>, to: S) -> Result<S::Ok, S::Error> {
                let detail = reason.as_ref().and_then(|reason| reason.meaning.as_ref());
                Saved { $text: reason.as_deref(), $detail: detail }.serialize(to)
            }

            pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Worded<Reason>>, D::Error> {
                let saved = Saved::deserialize(from)?;
                Ok(saved.$text.map(|text| Worded::saved(text, saved.$detail.unwrap_or_default())))
            }
        }
    };
}

reason_saved_as!(reason, reason_detail);
reason_saved_as!(error, error_detail);
reason_saved_as!(skipped, skipped_detail);
reason_saved_as!(unhealed, unhealed_detail);
reason_saved_as!(why_not_a_card, why_not_a_card_detail);

/// The same for a list of warnings.
pub(crate) mod warnings {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use serde_json::Value;

    use super::Worded;
    use crate::Warning;

    #[derive(Serialize, Deserialize)]
    #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
    #[serde(bound(deserialize = "Detail: Deserialize<'de>"))]
    pub(crate) struct Saved<Detail> {
        #[serde(default)]
        warnings: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        warnings_detail: Vec<Option<Detail>>,
    }

    pub(crate) fn serialize<S: Serializer>(all: &[Worded<Warning>], to: S) -> Result<S::Ok, S::Error> {
        let warnings = all.iter().map(Worded::to_string).collect();
        let warnings_detail = all.iter().map(|warning| warning.meaning.as_ref()).collect();
        Saved { warnings, warnings_detail }.serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Worded<Warning>>, D::Error> {
        let saved = Saved::<Value>::deserialize(from)?;
        let details =
            saved.warnings_detail.into_iter().map(Option::unwrap_or_default).chain(std::iter::repeat(Value::Null));
        Ok(saved.warnings.into_iter().zip(details).map(|(text, detail)| Worded::saved(text, detail)).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{Reason, Step};

    #[test]
    fn a_saved_sentence_stays_whatever_its_detail_is() {
        for detail in [json!(null), json!({"kind": "of-a-later-release"}), json!({"kind": "no-text"})] {
            let mut saved = json!(Step::default());
            saved["reason"] = json!("as it was worded");
            saved["reason_detail"] = detail;
            let step: Step = serde_json::from_value(saved).unwrap();
            assert_eq!(json!(step)["reason"], "as it was worded");
        }
    }

    #[test]
    fn a_change_reaches_every_quotation_and_none_of_vdiags_own_words() {
        let reason = Reason::NoText.and(Reason::ServerFailed.quoting("key 1234"));
        let worded = Step::skipped("", reason).reason.unwrap();
        assert_eq!(&*worded.reworded(|_| "?".into()), "the reply holds no text; the server failed (?)");
        let hidden = Step { reason: Some(worded.map_texts(|text| text.replace("1234", "*"))), ..Step::default() };
        assert!(!json!(hidden).to_string().contains("1234"));
    }
}
