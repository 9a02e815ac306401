//! Turns the configuration file into names and values as text, each with its line.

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

pub(crate) fn parse(bytes: &[u8]) -> Result<Document, SyntaxError> {
    let text = decode(bytes).replace("\r\n", "\n").replace('\r', "\n");
    let text: String = text.lines().map(|line| quote_bare_value(line.trim()) + "\n").collect();
    let source = Source(&text);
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

struct Source<'a>(&'a str);

impl Source<'_> {
    fn line(&self, offset: usize) -> usize {
        1 + self.0.bytes().take(offset).filter(|byte| *byte == b'\n').count()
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
        let mut entries: Vec<Entry> = Vec::new();
        for (key, value) in pairs {
            let (line, name) = (self.line(key.span().start), normal_name(key.get_ref()));
            let cause = match (as_text(value.get_ref()), entries.iter().find(|e| e.name == name)) {
                (Some(text), None) => {
                    entries.push(Entry { line, name, text });
                    continue;
                }
                (None, _) => format!("unknown section [{name}]; expected only [[rule]]"),
                (_, Some(first)) => format!("{name} is already set on line {}", first.line),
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

/// UTF-8, or UTF-16 with a byte-order mark. Other encodings matter only outside comments.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into(),
    }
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
