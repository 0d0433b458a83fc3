//! What `--suite` names: a built-in suite, or a file.

use std::{io, path::PathBuf, str::FromStr, time::Duration};

use anyhow::{Context, bail};
use gpuvitals_model::{Case, Suite, SuiteFile};
use strum::VariantArray;

use crate::{input, settings::period};

#[derive(Clone, Debug)]
pub(crate) enum SuiteName {
    BuiltIn(Suite),
    File(SuitePath),
}

/// `[STACK:]FILE`.
#[derive(Clone, Debug)]
pub(crate) struct SuitePath(String);

#[derive(Debug, clap::Args)]
pub(crate) struct BurnInArgs {
    /// How long burn-in loads the GPUs, up to 6h [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    duration: Option<Duration>,
}

impl BurnInArgs {
    /// None unless burn-in is among the suites.
    pub(crate) fn cases(&self, suites: &[SuiteName]) -> anyhow::Result<Option<Vec<Case>>> {
        let is_named = suites.iter().any(|it| matches!(it, SuiteName::BuiltIn(Suite::BurnIn)));
        match self.duration {
            Some(_) if !is_named => bail!("--duration needs --suite burn-in"),
            Some(duration) if duration > Suite::LONGEST_BURN_IN => {
                bail!("a burn-in takes at most 6h")
            }
            Some(duration) => Ok(Some(Suite::burn_in(duration))),
            None => Ok(is_named.then(|| Suite::BurnIn.cases(None))),
        }
    }
}

impl FromStr for SuiteName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(suite) => Ok(Self::BuiltIn(suite)),
            Err(_) if text.contains(['/', '.']) || std::fs::exists(text).unwrap_or(false) => {
                Ok(Self::File(SuitePath(text.into())))
            }
            Err(_) => {
                let names = Vec::from_iter(Suite::VARIANTS.iter().map(Suite::to_string)).join(", ");
                Err(format!("the suites are {names}, or [STACK:]FILE"))
            }
        }
    }
}

impl SuitePath {
    /// For a command that tests these stacks.
    pub(crate) fn read(&self, stacks: &[&str]) -> anyhow::Result<SuiteFile> {
        let (stack, path) = match self.0.split_once(':') {
            Some((stack, path)) if stacks.contains(&stack) => (Some(stack.to_owned()), path),
            _ => (None, &*self.0),
        };
        let text = match (input::read_text(path.as_ref()), path.split_once(':')) {
            (Err(error), Some((stack, _))) if error.kind() == io::ErrorKind::NotFound => {
                bail!("--suite {path}: there is no such file, and no stack is called {stack}")
            }
            (text, _) => text.with_context(|| format!("cannot read the suite {path}"))?,
        };
        let name = PathBuf::from(path).file_stem().unwrap_or_default().display().to_string();
        let file = SuiteFile::parse(&name, &text).with_context(|| format!("suite {path}"))?;
        Ok(SuiteFile { stack, ..file })
    }
}
