//! Which of the engines or algorithms that a library's heuristics offer a case runs on.

use std::{fmt, str::FromStr, sync::Arc};

use super::Case;

const LONGEST_ID: usize = 120;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum EngineChoice {
    /// What a job gets without autotuning.
    #[default]
    First,
    /// Each in turn, checked but not timed.
    All,
    /// The same for the first few, which an autotuner tries.
    Top,
    /// An engine and its settings, joined by `_`. Any of the settings may be left out.
    Named(Arc<str>),
}

impl EngineChoice {
    /// Whether it allows the engine whose id `id` gives, which can take time.
    pub fn allows(&self, id: impl FnOnce() -> String) -> bool {
        match self {
            Self::First | Self::All | Self::Top => true,
            Self::Named(name) => {
                let id = id();
                name.split('_').all(|wanted| id.split('_').any(|part| part == wanted))
            }
        }
    }
}

impl FromStr for EngineChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        match &*text.to_ascii_lowercase() {
            "first" => Ok(Self::First),
            "all" => Ok(Self::All),
            "top" => Ok(Self::Top),
            id if (id.starts_with("eng") || id.starts_with("algo"))
                && id.len() <= LONGEST_ID
                && id.chars().all(is_plain) =>
            {
                Ok(Self::Named(id.into()))
            }
            _ => Err(format!(
                "engine is {text:?} but must be all, top, or an id such as eng23 or algo66"
            )),
        }
    }
}

impl fmt::Display for EngineChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::First => "first",
            Self::All => "all",
            Self::Top => "top",
            Self::Named(id) => id,
        })
    }
}

impl Case {
    /// `First` for a kind that has no choice.
    pub fn engine(&self) -> EngineChoice {
        self.fields().get("engine").and_then(|engine| engine.parse().ok()).unwrap_or_default()
    }

    /// The same case on another engine, if its kind has a choice.
    pub fn on_engine(&self, engine: &EngineChoice) -> Option<Self> {
        let name = self.to_string();
        let others = name.split(',').filter(|pair| !pair.starts_with("engine="));
        format!("{},engine={engine}", Vec::from_iter(others).join(",")).parse().ok()
    }

    /// For a case that names its engine, the same on all that an autotuner tries.
    pub fn on_top_engines(&self) -> Option<Self> {
        matches!(self.engine(), EngineChoice::Named(_))
            .then(|| self.on_engine(&EngineChoice::Top))?
    }

    /// Whether both are one call. An autotuner may give that another engine at each start.
    pub fn is_same_call(&self, other: &Self, is_tuned: bool) -> bool {
        self == other
            || is_tuned
                && self.on_top_engines().is_some_and(|it| other.on_top_engines() == Some(it))
    }

    /// Whether it stands for many cases, of which its result names those that did not pass.
    pub fn is_compound(&self) -> bool {
        match self {
            Self::Sweep(_) => true,
            Self::Torch(torch) => torch.parts().is_some(),
            _ => matches!(self.engine(), EngineChoice::All | EngineChoice::Top),
        }
    }
}
