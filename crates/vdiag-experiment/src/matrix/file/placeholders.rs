//! Puts a cell's values in place of each `{name}`.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{ConfigError, Kind, Node, did_you_mean};

/// How deep values may refer to other values.
const MAX_DEPTH: usize = 8;
/// For one cell: far above any real prompt, and a stop to values that multiply one another.
const MAX_BYTES: usize = 16 << 20;

/// The values of one cell.
pub(super) struct Bindings<'a> {
    /// Every name of the file. One that this cell's row does not set has no value.
    values: BTreeMap<&'a str, Option<&'a Node>>,
    pub(super) used: BTreeSet<&'a str>,
    /// Roughly the memory that the filled values take.
    pub(super) bytes: usize,
}

enum Piece<'a> {
    Literal(&'a str),
    Name(&'a str),
}

fn pieces(text: &str) -> Result<Vec<Piece<'_>>, &'static str> {
    let mut pieces = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (piece, length) = if rest.starts_with("{{") || rest.starts_with("}}") {
            (Piece::Literal(&rest[..1]), 2)
        } else if let Some(inside) = rest.strip_prefix('{') {
            let is_name =
                |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
            let name = inside.split_once('}').map(|(name, _)| name).filter(is_name);
            let name = name.ok_or("a brace starts no {name} here; write {{ for a brace itself")?;
            (Piece::Name(name), name.len() + 2)
        } else {
            let length =
                rest.char_indices().skip(1).find(|&(_, c)| c == '{' || c == '}').map_or(rest.len(), |(at, _)| at);
            (Piece::Literal(&rest[..length]), length)
        };
        pieces.push(piece);
        rest = &rest[length..];
    }
    Ok(pieces)
}

impl<'a> Bindings<'a> {
    pub(super) fn new(values: BTreeMap<&'a str, Option<&'a Node>>) -> Self {
        Self { values, used: BTreeSet::new(), bytes: 0 }
    }

    pub(super) fn fill(&mut self, node: &Node) -> Result<Node, ConfigError> {
        self.fill_at(node, 0)
    }

    fn fill_at(&mut self, node: &Node, depth: usize) -> Result<Node, ConfigError> {
        self.bytes += size_of::<Node>()
            + match &node.kind {
                Kind::Text(text) => text.len(),
                Kind::Table(entries) => entries.iter().map(|(key, _)| key.len()).sum(),
                _ => 0,
            };
        if depth > MAX_DEPTH {
            return Err(node.error("these values refer to one another without end"));
        } else if self.bytes > MAX_BYTES {
            return Err(node.error(format!("filled in, one cell is over the limit of {} MiB", MAX_BYTES >> 20)));
        }
        let kind = match &node.kind {
            Kind::Text(text) => return self.fill_text(node, text, depth),
            Kind::List(items) => {
                let mut filled = Vec::new();
                for item in items {
                    match (&item.kind, self.fill_at(item, depth)?) {
                        // A list in place of one argument becomes several.
                        (Kind::Text(_), Node { kind: Kind::List(several), .. }) => filled.extend(several),
                        (_, Node { kind: Kind::Unset, .. }) => {}
                        (_, one) => filled.push(one),
                    }
                }
                Kind::List(filled)
            }
            Kind::Table(entries) => {
                let filled = entries.iter().map(|(key, value)| Ok((key.clone(), self.fill_at(value, depth)?)));
                Kind::Table(filled.collect::<Result<_, _>>()?)
            }
            other => other.clone(),
        };
        Ok(Node { line: node.line, kind })
    }

    fn fill_text(&mut self, node: &Node, text: &str, depth: usize) -> Result<Node, ConfigError> {
        let pieces = pieces(text).map_err(|reason| node.error(reason))?;
        if let [Piece::Name(name)] = pieces[..] {
            return self.value(node, name, depth);
        }
        let mut filled = String::new();
        for piece in pieces {
            match piece {
                Piece::Literal(literal) => filled += literal,
                Piece::Name(name) => {
                    let missing = format!(
                        "in some cell {{{name}}} is unset, a list or a table, which cannot be part of a longer string"
                    );
                    filled += &self.value(node, name, depth)?.text().map_err(|_| node.error(missing))?;
                }
            }
        }
        Ok(Node { line: node.line, kind: Kind::Text(filled) })
    }

    fn value(&mut self, node: &Node, name: &str, depth: usize) -> Result<Node, ConfigError> {
        let Some((&name, &value)) = self.values.get_key_value(name) else {
            let hint = did_you_mean(name, self.values.keys().copied());
            return Err(node.error(format!("no axis or row sets {{{name}}}; {hint}")));
        };
        self.used.insert(name);
        match value {
            Some(value) if !matches!(&value.kind, Kind::Text(text) if text == "unset") => {
                self.fill_at(value, depth + 1)
            }
            _ => Ok(Node { line: node.line, kind: Kind::Unset }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn filled(value: &str) -> Result<Value, String> {
        let names = Node::parse("n = 36\nword = 'é'\noff = 'unset'\nflags = ['-c', '{n}']\nloop = '{loop}!'").unwrap();
        let values =
            names.entries().unwrap().iter().map(|(name, node)| (name.as_str(), Some(node))).chain([("absent", None)]);
        let filled = Bindings::new(values.collect()).fill(&Node::parse(&format!("key = {value}")).unwrap());
        filled.map(|node| node.json()).map_err(|error| error.in_file("m".as_ref()).to_string())
    }

    #[test]
    fn a_whole_placeholder_keeps_its_type_or_leaves_its_key_out() {
        assert_eq!(filled("'{n}'").unwrap(), json!({"key": 36}));
        assert_eq!(filled("'{off}'").unwrap(), json!({}));
        assert_eq!(filled("{ a = '{absent}', b = '{word}{n}' }").unwrap(), json!({"key": {"b": "é36"}}));
        assert_eq!(filled("['run', '{flags}', '{off}', ['{n}']]").unwrap(), json!({"key": ["run", "-c", 36, [36]]}));
    }

    #[test]
    fn doubled_braces_are_braces() {
        assert_eq!(filled(r#"'{{"a": {{{n}}}}} é}'"#).unwrap(), json!({"key": r#"{"a": {36}} é}"#}));
    }

    #[test]
    fn errors_are_explained() {
        for (value, words) in [
            ("'{wrod}'", "did you mean \"word\""),
            ("'x{off}'", "longer string"),
            ("'{\"a\"}'", "write {{"),
            ("'{'", "write {{"),
            ("'{loop}'", "without end"),
        ] {
            assert!(filled(value).unwrap_err().contains(words), "{value}");
        }
    }
}
