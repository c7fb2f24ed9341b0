//! `config.toml`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use gateway::{ModelSettings, PRICES_DATED, Price, Rates, is_deepseek, is_loopback};
use protocol::text::read_text;
use protocol::{ConfigDir, ErrorCode, Result};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use task::Allowances;
use url::Url;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "endpoint")]
    base_url: Option<Url>,
    #[serde(deserialize_with = "model_name")]
    pub model: String,
    #[serde(deserialize_with = "amount")]
    pub max_cost_usd: f64,
    #[serde(deserialize_with = "amount")]
    pub daily_cost_usd: f64,
    #[serde(deserialize_with = "seconds")]
    pub verify_timeout_seconds: u64,
    #[serde(deserialize_with = "seconds")]
    pub stall_seconds: u64,
    pub baseline_seconds: u16,
    pub sandbox_per_command: bool,
    pub retention_days: u16,
    pub content_cache_mib: u32,
    models: BTreeMap<String, ModelSettings>,
    prices: BTreeMap<String, FlatRates>,
    projects: BTreeMap<ProjectPath, Allowances>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            base_url: None,
            model: "deepseek-flash".into(),
            max_cost_usd: 5.0,
            daily_cost_usd: 25.0,
            verify_timeout_seconds: 600,
            // DeepSeek hangs up on a request that has been queued for ten minutes.
            stall_seconds: 660,
            baseline_seconds: 60,
            sandbox_per_command: false,
            retention_days: 30,
            content_cache_mib: 1024,
            models: BTreeMap::new(),
            prices: BTreeMap::new(),
            projects: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub fn load(dir: &ConfigDir) -> Result<Self> {
        let path = dir.settings_file();
        match read_text(&path, 4 << 20) {
            Ok(text) => Self::parse(&text)
                .map_err(|why| ErrorCode::InvalidConfig.with(format!("{}, {why}", path.display()))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => {
                Err(ErrorCode::InvalidConfig.with(format!("Cannot read {}: {error}.", path.display())))
            }
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error| {
            let number = protocol::text::line_number(text, error.span().map_or(0, |span| span.start));
            // Only the key is quoted: the value could be a secret in the wrong file.
            let line = text.lines().nth(number - 1).unwrap_or_default().trim();
            let key = line
                .split_once(['=', '＝', ':'])
                .map_or(if line.starts_with('[') { line } else { "" }, |(key, _)| key.trim());
            let key = if key.is_empty() {
                String::new()
            } else {
                format!(" (`{}`)", protocol::text::head(key, 80))
            };
            // Word processors and input methods type these for a space, a quote or an equals sign.
            let lookalike = line.chars().find(|c| "\u{a0}\u{3000}“”‘’＝".contains(*c));
            let hint = lookalike.map_or(String::new(), |c| {
                format!(" Retype the U+{:04X} on that line in plain ASCII.", u32::from(c))
            });
            format!("line {number}{key}: {}.{hint}", error.message().trim())
        })
    }

    pub fn base_url(&self) -> Result<Url> {
        let default = || {
            protocol::Context::context(Url::parse("https://api.deepseek.com"), "read the default base_url")
        };
        self.base_url.clone().map_or_else(default, Ok)
    }

    /// A model without a price is refused, since no cap could hold for it.
    pub fn price_of(&self, model: &str) -> Result<Price> {
        let flat =
            |&FlatRates { cached_input, input, output }| Price::Flat(Rates { cached_input, input, output });
        self.prices.get(model).map(flat).or_else(|| Price::built_in(model)).ok_or_else(|| {
            ErrorCode::UnknownPrice.with(format!(
                "The price table of {PRICES_DATED} has no model {model:?}, so no spending cap could hold. Use deepseek-flash or \
                 deepseek-v4-pro, or add [prices.{model:?}] with cached_input, input and output (USD a million tokens) to config.toml."
            ))
        })
    }

    /// What the user must know if DeepSeek's prices stand in for another provider's.
    pub fn price_warning(&self, model: &str) -> Option<String> {
        let host = self.base_url.as_ref().filter(|url| !is_deepseek(url))?.host_str()?;
        (!self.prices.contains_key(model)).then(|| {
            format!(
                "The cost and the caps use DeepSeek's prices, which may not be those at {host}. Add [prices.{model:?}] to config.toml."
            )
        })
    }

    pub fn model_settings(&self, model: &str) -> ModelSettings {
        self.models.get(model).copied().unwrap_or_default()
    }

    /// The settings of the nearest `[projects]` entry at or above `root`, with absolute paths.
    pub fn allowances(&self, root: &Path, home: Option<&Path>) -> Allowances {
        let expand = |base: &Path, path: &Path| match (path.strip_prefix("~"), home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => base.join(path),
        };
        let entries = self
            .projects
            .iter()
            .filter_map(|(path, entry)| Some((expand(root, &path.0).canonicalize().ok()?, entry)));
        let nearest =
            entries.filter(|(dir, _)| root.starts_with(dir)).max_by_key(|(dir, _)| dir.as_os_str().len());
        nearest.map_or_else(Allowances::default, |(dir, entry)| {
            let resolve = |paths: &[PathBuf]| {
                paths.iter().filter_map(|path| expand(&dir, path).canonicalize().ok()).collect()
            };
            Allowances {
                readable: resolve(&entry.readable),
                writable: resolve(&entry.writable),
                // One that does not exist yet must be hidden once it does.
                hidden: entry
                    .hidden
                    .iter()
                    .map(|path| expand(&dir, path))
                    .map(|path| path.canonicalize().unwrap_or(path))
                    .collect(),
                ..entry.clone()
            }
        })
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct FlatRates {
    #[serde(deserialize_with = "amount")]
    cached_input: f64,
    #[serde(deserialize_with = "amount")]
    input: f64,
    #[serde(deserialize_with = "amount")]
    output: f64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "PathBuf")]
struct ProjectPath(PathBuf);

impl TryFrom<PathBuf> for ProjectPath {
    type Error = &'static str;

    fn try_from(path: PathBuf) -> Result<Self, Self::Error> {
        if path.is_absolute() || path.starts_with("~") {
            Ok(Self(path))
        } else {
            Err("a project's path must be absolute")
        }
    }
}

pub fn is_model_name(name: &str) -> bool {
    (1..=200).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic())
}

fn checked<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
    is_valid: fn(&T) -> bool,
    rule: &str,
) -> Result<T, D::Error> {
    Some(T::deserialize(from)?).filter(is_valid).ok_or_else(|| D::Error::custom(rule))
}

fn amount<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    checked(from, |usd: &f64| usd.is_finite() && *usd >= 0.0, "must be an amount in USD, 0 or more")
}

fn seconds<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    checked(from, |seconds| (1..=86_400).contains(seconds), "must be 1 to 86400 seconds")
}

fn model_name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    checked(from, |name: &String| is_model_name(name), "must be a model's name, without spaces")
}

fn endpoint<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Url>, D::Error> {
    let url = Url::parse(&String::deserialize(from)?)
        .map_err(|error| D::Error::custom(format!("is no URL: {error}")))?;
    if url.scheme() != "https" && !(url.scheme() == "http" && is_loopback(&url)) {
        Err(D::Error::custom("must use https; plain http is allowed only on loopback"))
    } else if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        Err(D::Error::custom("must have no user name, query or fragment"))
    } else {
        Ok(Some(url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_name_the_key_and_the_line() {
        for (text, expected) in [
            ("# note\r\nmodle = 'x'\r\n", "line 2 (`modle`): unknown field"),
            ("max_cost_usd = -1", "line 1 (`max_cost_usd`): must be an amount"),
            ("max_cost_usd = nan", "line 1 (`max_cost_usd`): must be an amount"),
            ("\nstall_seconds = '5'", "line 2 (`stall_seconds`): invalid type"),
            ("base_url = 'http://example.test'", "line 1 (`base_url`): must use https"),
            ("[projects.'relative']\n", "line 1 (`[projects.'relative']`): a project's path"),
            ("[projects.'/a']\nwriteable = []", "line 2 (`writeable`): unknown field"),
            ("model\u{a0}= 'x'", "Retype the U+00A0"),
            ("[models.m]\ncontext_window = 128", "line 2 (`context_window`): must be a number of tokens"),
            ("[models.m]\npatch_tool = 'json'", "line 2 (`patch_tool`): unknown variant"),
            ("[prices.m]\ninput = 1", "missing field `cached_input`"),
        ] {
            let error = Settings::parse(text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
        assert!(!Settings::parse("api_key = 'sk-secret'").unwrap_err().contains("sk-secret"));
    }

    #[test]
    fn built_in_prices_at_another_provider_come_with_a_warning() {
        let warning = |text: &str| Settings::parse(text).unwrap().price_warning("deepseek-flash");
        assert_eq!(warning(""), None);
        assert_eq!(warning("base_url = 'https://api.deepseek.com/v1'"), None);
        let elsewhere = "base_url = 'https://relay.test'\n";
        assert!(warning(elsewhere).unwrap().contains("relay.test"));
        let priced = format!("{elsewhere}[prices.deepseek-flash]\ncached_input = 0\ninput = 0\noutput = 0");
        assert_eq!(warning(&priced), None);
    }

    #[test]
    fn a_configured_price_wins_over_the_table() {
        let settings = Settings::parse(
            "max_cost_usd = 2\n[prices.deepseek-flash]\ncached_input = 0\ninput = 1\noutput = 2.5",
        )
        .unwrap();
        assert_eq!(settings.max_cost_usd, 2.0);
        assert_eq!(
            settings.price_of("deepseek-flash"),
            Ok(Price::Flat(Rates { cached_input: 0.0, input: 1.0, output: 2.5 }))
        );
        assert_eq!(settings.price_of("other").unwrap_err().code, ErrorCode::UnknownPrice);
    }
}
