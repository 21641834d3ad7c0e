//! A TOML document whose every value knows its line, with tables in the file's order.

use std::path::Path;

use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Error;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) line: usize,
    pub(crate) kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Text(String),
    /// A number or a boolean.
    Plain(Value),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
    /// A placeholder without a value.
    Unset,
}

/// Something wrong on one line of a file.
#[derive(Debug)]
pub(crate) struct ConfigError {
    line: usize,
    reason: String,
}

impl ConfigError {
    pub(crate) fn in_file(self, path: &Path) -> Error {
        Error::Line { path: path.to_owned(), line: self.line, reason: self.reason }
    }
}

impl Node {
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line = |at: usize| 1 + ends.partition_point(|&end| end < at);
        let root = DeTable::parse(text).map_err(|error| ConfigError {
            line: line(error.span().map_or(0, |span| span.start)),
            reason: format!("this is not TOML: {}", error.message()),
        })?;
        Self::convert(&Spanned::new(0..0, DeValue::Table(root.into_inner())), &line)
    }

    fn convert(value: &Spanned<DeValue>, line_at: &dyn Fn(usize) -> usize) -> Result<Self, ConfigError> {
        let line = line_at(value.span().start);
        let plain = |number: Option<Value>| {
            number
                .filter(Value::is_number)
                .map(Kind::Plain)
                .ok_or(ConfigError { line, reason: "this number is out of range".into() })
        };
        let kind = match value.get_ref() {
            DeValue::String(text) if text.contains('\0') => {
                return Err(ConfigError { line, reason: "text cannot hold a NUL".into() });
            }
            DeValue::String(text) => Kind::Text(text.to_string()),
            DeValue::Datetime(time) => Kind::Text(time.to_string()),
            DeValue::Boolean(truth) => Kind::Plain((*truth).into()),
            DeValue::Integer(number) => {
                plain(i64::from_str_radix(number.as_str(), number.radix()).ok().map(Into::into))?
            }
            DeValue::Float(number) => plain(number.as_str().parse::<f64>().ok().map(Into::into))?,
            DeValue::Array(items) => {
                Kind::List(items.iter().map(|item| Self::convert(item, line_at)).collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => {
                let mut entries: Vec<_> = table.iter().collect();
                entries.sort_by_key(|(key, _)| key.span().start);
                let entry = |(key, value): (&Spanned<std::borrow::Cow<str>>, _)| {
                    let node = Self { line: line_at(key.span().start), ..Self::convert(value, line_at)? };
                    Ok((key.get_ref().to_string(), node))
                };
                Kind::Table(entries.into_iter().map(entry).collect::<Result<_, _>>()?)
            }
        };
        Ok(Self { line, kind })
    }

    pub(crate) fn error(&self, reason: impl ToString) -> ConfigError {
        ConfigError { line: self.line, reason: reason.to_string() }
    }

    pub(crate) fn is_unset(&self) -> bool {
        matches!(self.kind, Kind::Unset)
    }

    /// A number or a boolean counts as its spelling.
    pub(crate) fn text(&self) -> Result<String, ConfigError> {
        match &self.kind {
            Kind::Text(text) => Ok(text.clone()),
            Kind::Plain(value) => Ok(value.to_string()),
            _ => Err(self.error("a string is needed here")),
        }
    }

    pub(crate) fn items(&self) -> Result<&[Self], ConfigError> {
        if let Kind::List(items) = &self.kind {
            Ok(items)
        } else {
            Err(self.error("a list is needed here, as in [\"a\", \"b\"]"))
        }
    }

    /// A list's items, or this alone.
    pub(crate) fn one_or_more(&self) -> &[Self] {
        self.items().unwrap_or(std::slice::from_ref(self))
    }

    pub(crate) fn entries(&self) -> Result<&[(String, Self)], ConfigError> {
        if let Kind::Table(entries) = &self.kind {
            Ok(entries)
        } else {
            Err(self.error("a table is needed here, as in { name = \"value\" }"))
        }
    }

    /// As JSON, without the keys that are unset.
    pub(crate) fn json(&self) -> Value {
        match &self.kind {
            Kind::Text(text) => text.clone().into(),
            Kind::Plain(value) => value.clone(),
            Kind::List(items) => items.iter().map(Self::json).collect(),
            Kind::Table(entries) => entries
                .iter()
                .filter(|entry| !entry.1.is_unset())
                .map(|(key, node)| (key.clone(), node.json()))
                .collect(),
            Kind::Unset => Value::Null,
        }
    }
}
