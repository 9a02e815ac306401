//! Turns the configuration file into names and values as text, each with its line.

use std::collections::BTreeMap;

use toml::de::{DeTable, DeValue};

use crate::key::normal_name;

pub(crate) struct Entry {
    pub line: usize,
    pub name: String,
    /// A list is joined with commas, as it would be written in a variable.
    pub text: String,
}

#[derive(Default)]
pub(crate) struct Document {
    pub entries: Vec<Entry>,
    /// The line of each `[[rule]]`, and what stands under it.
    pub rules: Vec<(usize, Vec<Entry>)>,
}

pub(crate) struct SyntaxError {
    pub line: usize,
    pub cause: String,
}

/// The file is UTF-8, or UTF-16 with a byte-order mark. Other encodings matter only outside comments.
pub(crate) fn parse(bytes: &[u8]) -> Result<Document, SyntaxError> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // A line ending that a byte-wise tool added to a UTF-16 file is half a character.
    let text = text.strip_suffix("\n\u{fffd}").unwrap_or(&text);
    let text: String = text.lines().map(|line| quote_bare_value(line.trim()) + "\n").collect();
    let source = Source { line_ends: text.match_indices('\n').map(|(at, _)| at).collect() };
    let table = DeTable::parse(&text).map_err(|error| SyntaxError {
        line: source.line(error.span().map_or(0, |span| span.start)),
        cause: format!("not valid TOML: {}", error.message()),
    })?;

    let mut document = Document::default();
    let mut plain = Vec::new();
    for (key, value) in table.get_ref() {
        let line = source.line(key.span().start);
        match (&*normal_name(key.get_ref()), value.get_ref()) {
            ("rule" | "rules", DeValue::Array(items)) => {
                for item in items.iter() {
                    document
                        .rules
                        .push(source.rule(source.line(item.span().start), item.get_ref())?);
                }
            }
            ("rule" | "rules", single) => document.rules.push(source.rule(line, single)?),
            _ => plain.push((key, value)),
        }
    }
    document.entries = source.entries(plain)?;
    document.rules.sort_by_key(|(line, _)| *line);
    Ok(document)
}

type Pair<'a> = (&'a toml::Spanned<toml::de::DeString<'a>>, &'a toml::Spanned<DeValue<'a>>);

struct Source {
    line_ends: Vec<usize>,
}

impl Source {
    fn line(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|end| *end < offset)
    }

    fn rule(&self, line: usize, value: &DeValue<'_>) -> Result<(usize, Vec<Entry>), SyntaxError> {
        match value {
            DeValue::Table(table) => Ok((line, self.entries(table.iter().collect())?)),
            _ => {
                Err(SyntaxError { line, cause: "expected each rule under its own [[rule]]".into() })
            }
        }
    }

    fn entries(&self, mut pairs: Vec<Pair<'_>>) -> Result<Vec<Entry>, SyntaxError> {
        pairs.sort_by_key(|(key, _)| key.span().start);
        let (mut entries, mut lines) = (Vec::new(), BTreeMap::new());
        for (key, value) in pairs {
            let (line, name) = (self.line(key.span().start), normal_name(key.get_ref()));
            let cause = match (as_text(value.get_ref()), lines.insert(name.clone(), line)) {
                (Some(text), None) => {
                    entries.push(Entry { line, name, text });
                    continue;
                }
                (None, _) => format!("unknown section [{name}]; expected only [[rule]]"),
                (_, Some(first)) => format!("{name} is already set on line {first}"),
            };
            return Err(SyntaxError { line, cause });
        }
        Ok(entries)
    }
}

fn as_text(value: &DeValue<'_>) -> Option<String> {
    Some(match value {
        DeValue::String(text) => text.trim().to_owned(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(switch) => switch.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(items) => {
            let items: Option<Vec<_>> = items.iter().map(|item| as_text(item.get_ref())).collect();
            items?.join(",")
        }
        DeValue::Table(_) => return None,
    })
}

/// TOML insists on quotes in `ring_size = 64k`. The meaning is plain without, so supply them.
fn quote_bare_value(line: &str) -> String {
    let code = line.split_once('#').map_or(line, |(code, _comment)| code);
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    match code.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
        Some((name, value)) if is_name(name) && !value.contains(['"', '\'', '[', '{', '}']) => {
            format!("{name} = '{value}'")
        }
        _ => line.to_owned(),
    }
}
