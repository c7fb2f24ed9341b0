//! Reads the named values out of a configuration file.

use std::path::Path;

use quick_xml::events::Event as XmlEvent;
use saphyr_parser::{Event as YamlEvent, Parser};
use serde_json::Value;

use crate::code;
use crate::names::{NameKind, kind_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Dotenv,
    Json,
    Yaml,
    Toml,
    Xml,
    /// A setting or a bare value on each line, as in INI, `.npmrc` and a PEM file.
    Lines,
    /// A program that holds settings, of which only quoted values count.
    Code,
    /// The word after each `password`, as in `.netrc`.
    Words,
}

impl Format {
    /// `None` if the name is not that of a configuration file. A backup counts as what it is a copy of.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name().filter(|name| name.as_encoded_bytes().contains(&b'.'))?;
        let name = name.to_string_lossy().to_ascii_lowercase();
        let (_, extensions) = name.trim_end_matches('~').split_once('.')?;
        let is_backup =
            |extension: &str| ["bak", "backup", "old", "orig", "local", "save"].contains(&extension);
        Some(match extensions.rsplit('.').find(|extension| !is_backup(extension))? {
            "json" | "jsonc" | "json5" | "tfstate" => Self::Json,
            "yml" | "yaml" => Self::Yaml,
            "toml" => Self::Toml,
            "xml" | "plist" | "config" => Self::Xml,
            "netrc" => Self::Words,
            "ini" | "cfg" | "conf" | "cnf" | "properties" | "tfvars" | "hcl" | "xcconfig" | "pem" | "key" => {
                Self::Lines
            }
            _ if extensions.split('.').any(|part| ["env", "envrc", "vars"].contains(&part)) => Self::Dotenv,
            "py" | "php" | "js" | "ts" | "rb" | "exs" | "sh" | "ps1" | "h" | "swift" | "kt" | "dart"
            | "mjs" | "cjs" => Self::Code,
            _ if name.starts_with('.') && name.ends_with("rc") => Self::Lines,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Setting {
    /// The name of the table or mapping that holds it.
    pub parent: String,
    /// Empty for a bare value.
    pub name: String,
    pub value: String,
}

impl Setting {
    pub fn new(name: &str, value: &str) -> Self {
        Self { parent: String::new(), name: name.into(), value: value.into() }
    }

    fn nested(parent: &str, name: &str, value: &str) -> Self {
        Self { parent: parent.into(), ..Self::new(name, value) }
    }
}

/// A file that its parser refuses is read line by line, since it may hold secrets all the same.
pub fn settings_in(text: &str, format: Format) -> Vec<Setting> {
    let parsed = match format {
        Format::Json => in_json(text),
        Format::Toml => toml::from_str(text).ok().map(|tree| in_tree(&tree)),
        Format::Yaml => in_yaml(text),
        Format::Xml => in_xml(text),
        Format::Dotenv => Some(in_dotenv(text)),
        Format::Code => Some(code::settings_in(text)),
        Format::Words => {
            let words: Vec<&str> = text.split_whitespace().collect();
            let values = words.windows(2).filter(|pair| pair[0] == "password");
            Some(values.map(|pair| Setting::new(pair[0], unquoted(pair[1]))).collect())
        }
        Format::Lines => None,
    };
    let mut settings = parsed.unwrap_or_else(|| {
        let quoted = code::settings_in(text).into_iter().filter(|setting| !setting.name.is_empty());
        in_lines(text).into_iter().chain(quoted).collect()
    });
    name_by_neighbours(&mut settings);
    if matches!(format, Format::Yaml | Format::Toml) {
        settings
            .extend(text.lines().filter(|line| line.trim_start().starts_with('#')).filter_map(line_setting));
    }
    settings
}

pub fn in_json(text: &str) -> Option<Vec<Setting>> {
    serde_json::from_str(text).ok().map(|tree| in_tree(&tree))
}

/// `{name: A, value: B}`, `<add key="A" value="B"/>` and `["--a", "B"]` all give B the name A.
fn name_by_neighbours(settings: &mut [Setting]) {
    for at in 1..settings.len() {
        let Setting { name, value, .. } = &settings[at - 1];
        let names_the_next = ["name", "key"].contains(&name.as_str())
            && ["value", "string"].contains(&settings[at].name.as_str());
        if names_the_next || (value.starts_with("--") && !value.contains(['=', '\n'])) {
            settings[at].name = std::mem::take(&mut settings[at - 1].value);
        }
    }
}

fn in_tree(tree: &Value) -> Vec<Setting> {
    fn collect(node: &Value, parent: &str, name: &str, settings: &mut Vec<Setting>) {
        match node {
            Value::String(text) => settings.push(Setting::nested(parent, name, text)),
            Value::Number(number) => settings.push(Setting::nested(parent, name, &number.to_string())),
            Value::Array(items) => items.iter().for_each(|item| collect(item, parent, name, settings)),
            Value::Object(fields) => {
                fields.iter().for_each(|(key, field)| collect(field, name, key, settings))
            }
            Value::Null | Value::Bool(_) => {}
        }
    }
    let mut settings = Vec::new();
    collect(tree, "", "", &mut settings);
    settings
}

/// A mapping or a list that is being read.
struct YamlLevel {
    is_mapping: bool,
    /// The key whose value comes next.
    key: Option<String>,
}

fn in_yaml(text: &str) -> Option<Vec<Setting>> {
    let mut settings = Vec::new();
    let mut levels: Vec<YamlLevel> = Vec::new();
    for event in Parser::new_from_str(text) {
        match event.ok()?.0 {
            event @ (YamlEvent::MappingStart(..) | YamlEvent::SequenceStart(..)) => {
                levels
                    .push(YamlLevel { is_mapping: matches!(event, YamlEvent::MappingStart(..)), key: None });
                continue;
            }
            YamlEvent::Scalar(text, ..) => {
                if let Some(level) = levels.last_mut().filter(|level| level.is_mapping && level.key.is_none())
                {
                    level.key = Some(text.into_owned());
                    continue;
                }
                let mut keys = levels.iter().rev().filter_map(|level| level.key.as_deref());
                let name = keys.next().unwrap_or_default();
                settings.push(Setting::nested(keys.next().unwrap_or_default(), name, &text));
            }
            YamlEvent::MappingEnd | YamlEvent::SequenceEnd => drop(levels.pop()),
            _ => {}
        }
        // A value is complete, so a key comes next.
        if let Some(level) = levels.last_mut() {
            level.key = None;
        }
    }
    Some(settings)
}

fn in_xml(text: &str) -> Option<Vec<Setting>> {
    let mut settings = Vec::new();
    let mut reader = quick_xml::Reader::from_str(text);
    let (mut element, mut content) = (String::new(), String::new());
    loop {
        match reader.read_event().ok()? {
            XmlEvent::Start(tag) | XmlEvent::Empty(tag) => {
                element = tag.local_name().as_ref().to_owned();
                content.clear();
                for attribute in tag.attributes().flatten() {
                    let value = quick_xml::escape::unescape(&attribute.value).ok()?;
                    settings.push(Setting::nested(&element, attribute.key.local_name().as_ref(), &value));
                }
            }
            XmlEvent::Text(piece) => content.push_str(&piece),
            XmlEvent::CData(piece) => content.push_str(&piece),
            XmlEvent::GeneralRef(name) => {
                content.push_str(&quick_xml::escape::unescape(&format!("&{};", &*name)).ok()?)
            }
            XmlEvent::End(_) => {
                // `<string name="A">B</string>` gives B the name A.
                let name = if element == "entry" { "value" } else { &element };
                settings.push(Setting::new(name, std::mem::take(&mut content).trim()));
            }
            XmlEvent::Eof => return (!element.is_empty()).then_some(settings),
            _ => {}
        }
    }
}

/// Loaders disagree on quotes, comments and `$`, so both the parsed and the written values count.
fn in_dotenv(text: &str) -> Vec<Setting> {
    // After a quote that never closes, the parser reports the same error for ever.
    let parsed = dotenvy::from_read_iter(text.as_bytes()).take(text.lines().count()).flatten();
    let mut settings: Vec<Setting> = parsed.map(|(name, value)| Setting::new(&name, &value)).collect();
    settings.extend(in_lines(text));
    settings
}

fn in_lines(text: &str) -> Vec<Setting> {
    text.split(['\n', '\r']).filter_map(line_setting).collect()
}

/// A setting that is commented out still holds its secret.
fn line_setting(line: &str) -> Option<Setting> {
    let line = line.trim().trim_start_matches("- ");
    let uncommented = line.trim_start_matches(['#', ';', ' ']);
    let is_url = |(_, rest): &(&str, &str)| rest.starts_with("//");
    let by_colon = uncommented.split_once(':').filter(|pair| !is_url(pair) && !pair.0.contains('='));
    let by_colon = by_colon
        .filter(|(name, rest)| rest.starts_with([' ', '"']) || !(rest.contains('=') || name.contains(' ')));
    match by_colon.or(uncommented.split_once('=').filter(|(_, rest)| !rest.trim_matches('=').is_empty())) {
        // A comment with a colon in it is a sentence.
        Some((name, _)) if uncommented != line && name.trim().trim_start_matches("export ").contains(' ') => {
            None
        }
        Some((name, value)) => Some(Setting::new(name.trim().trim_matches(['"', '\'']), unquoted(value))),
        // As in `requirepass VALUE`.
        None if let Some((name, value)) = line.split_once(' ')
            && kind_of(name) == NameKind::Secret
            && !value.trim().contains(' ') =>
        {
            Some(Setting::new(name, unquoted(value)))
        }
        None if line.starts_with(['#', ';', '[', '-'])
            || line.contains(' ')
            || line.ends_with('=') && line.len() < 20 =>
        {
            None
        }
        None => Some(Setting::new("", unquoted(line))),
    }
}

/// Without its quotes or, if it has none, without a comment after it.
fn unquoted(value: &str) -> &str {
    let value = value.trim();
    for quote in ['"', '\'', '`'] {
        if let Some(rest) = value.strip_prefix(quote) {
            let closing = rest.match_indices(quote).map(|(at, _)| at).find(|at| !rest[..*at].ends_with('\\'));
            return &rest[..closing.unwrap_or(rest.len())];
        }
    }
    value.split_once(" #").map_or(value, |(value, _)| value).trim_end()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_gives_the_value_with_its_name() {
        for (file, text) in [
            (".env.local", "A=1\r\nexport pw=\"a&b c\" # note\r\n"),
            ("prod.env.bak", "broken \"line\n# pw=a&b c"),
            ("a.json", r#"{"db":[{"pw":"a\u0026b c"}]}"#),
            ("a.json", "{ // a comment\n  \"pw\": \"a&b c\",\n}"),
            ("a.yml", "x: &x [1]\ny: *x\ndb:\n  pw: >-\n    a&b\n    c\n"),
            ("a.yaml", "env:\n- name: pw\n  value: a&b c"),
            ("a.toml", "[db]\npw = 'a&b c'"),
            ("a.xml", "<db><pw>a&amp;b c</pw></db>"),
            ("web.config", r#"<add key="pw" value="a&amp;b c"/>"#),
            ("a.ini", "[db]\npw = a&b c"),
            ("a.tfvars", "pw = \"a&b c\""),
            ("secrets.py", "pw= 'a&b c'\nother = load('x')"),
        ] {
            let settings = settings_in(text, Format::of(Path::new(file)).unwrap());
            let is_wanted = |setting: &Setting| setting.name.ends_with("pw") && setting.value == "a&b c";
            assert!(settings.iter().any(is_wanted), "{file}: {settings:?}");
        }
    }
}
