//! A stack as the user names it, on the command line or in a settings file.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use serde::{
    Deserialize, Deserializer,
    de::{self, value::MapAccessDeserializer},
};

use super::{Host, InImage, Launcher, Stack, StackError};
use crate::child::Account;

const SYSTEM: &str = "system";
const LAUNCHER: &str = "launcher:";
const LONGEST_NAME: usize = 64;

/// `system`, `[NAME=]PATH[:PATH...]`, `NAME=module:a,b` or `NAME=launcher:COMMAND`, with variables
/// of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackSpec {
    name: String,
    pub(super) source: Source,
    pub(super) env: BTreeMap<String, String>,
    /// With one, the source is inside its image, and `System` is what that image's jobs get.
    launcher: Option<Launcher>,
    /// Who runs `module`, if not the caller.
    pub(super) loader: Option<Account>,
    /// A folder with the driver's libraries, if the loader would not find them.
    pub(super) driver: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    System,
    Paths(Vec<PathBuf>),
    Modules(Vec<String>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("stack {text:?}: {reason}")]
pub struct SpecError {
    text: String,
    reason: &'static str,
}

impl StackSpec {
    /// What the loader finds by default.
    pub fn system() -> Self {
        Self::named(SYSTEM.into(), Source::System)
    }

    pub(super) fn at(prefix: PathBuf) -> Option<Self> {
        Self::new(None, Source::Paths(vec![prefix])).ok()
    }

    /// The active venv or conda environment, else `system`.
    pub fn active() -> Self {
        Self::active_on(&Host::current())
    }

    pub(super) fn active_on(host: &Host) -> Self {
        let prefix = host.get("VIRTUAL_ENV").or_else(|| host.get("CONDA_PREFIX"));
        prefix.and_then(|prefix| Self::at(prefix.into())).unwrap_or_else(Self::system)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// For a stack in an image, which cannot be resolved from outside.
    pub fn in_image(&self) -> Option<(&Launcher, InImage)> {
        let paths =
            if let Source::Paths(paths) = &self.source { paths.clone() } else { Vec::new() };
        Some((self.launcher.as_ref()?, InImage { paths, env: self.env.clone() }))
    }

    /// Whether the Python environment at `prefix` is, or holds, a folder that this stack names.
    pub fn names(&self, prefix: &Path) -> bool {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        match &self.source {
            Source::Paths(paths) => paths.iter().any(|path| real(path).starts_with(real(prefix))),
            Source::System if self.launcher.is_some() => true,
            Source::System | Source::Modules(_) => {
                ["/usr", "/usr/local"].map(Path::new).contains(&prefix)
            }
        }
    }

    pub fn renamed(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Gives the stack a variable of its own, which overrides the caller's and any module's.
    pub fn set_env(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.env.insert(key.into(), value.into());
    }

    pub fn with_modules_loaded_by(self, loader: Option<Account>) -> Self {
        Self { loader, ..self }
    }

    pub fn with_driver_from(self, host: &crate::host::Host) -> Self {
        Self { driver: host.driver.as_ref().map(|driver| driver.libraries().into()), ..self }
    }

    /// Looks at the disk as it is now. Only a stack of modules starts a process.
    pub fn resolve(&self) -> Result<Stack, StackError> {
        self.resolve_on(Host::current())
    }

    pub(super) fn resolve_on(&self, host: Host) -> Result<Stack, StackError> {
        Stack::resolve(self, host).map_err(|reason| StackError { stack: self.name.clone(), reason })
    }

    pub(super) fn is_system(&self) -> bool {
        self.source == Source::System
    }

    fn new(name: Option<&str>, source: Source) -> Result<Self, &'static str> {
        let name = match (name, &source) {
            (Some(name), _) => checked_name(name)?,
            (None, Source::System) => SYSTEM.to_owned(),
            (None, Source::Paths(paths)) => name_after(paths),
            (None, Source::Modules(_)) => {
                return Err("give it a name, as in train=module:cuda,cudnn");
            }
        };
        Ok(Self::named(name, source))
    }

    fn named(name: String, source: Source) -> Self {
        Self { name, source, env: BTreeMap::new(), launcher: None, loader: None, driver: None }
    }

    fn launched(name: Option<&str>, command: &str, source: Source) -> Result<Self, &'static str> {
        let name =
            name.ok_or("give it a name, as in train=launcher:apptainer exec --nv train.sif")?;
        Ok(Self { launcher: Some(Launcher::parse(command)?), ..Self::new(Some(name), source)? })
    }
}

/// Call it inside the image.
impl From<InImage> for StackSpec {
    fn from(InImage { paths, env }: InImage) -> Self {
        let named = Source::paths(paths).and_then(|source| Self::new(None, source));
        Self { env, ..named.unwrap_or_else(|_| Self::of_this_image()) }
    }
}

fn fits_name(c: char) -> bool {
    c.is_alphanumeric() || "._-+@".contains(c)
}

pub fn checked_name(text: &str) -> Result<String, &'static str> {
    let is_name = (1..=LONGEST_NAME).contains(&text.chars().count()) && text.chars().all(fits_name);
    is_name.then(|| text.to_owned()).ok_or("a name is 1 to 64 letters, digits or any of . _ - + @")
}

/// The last telling part of the first path, as typed: a link keeps its name when it is repointed.
fn name_after(paths: &[PathBuf]) -> String {
    let path = paths.first().and_then(|path| std::path::absolute(path).ok()).unwrap_or_default();
    let mut parts = path.iter().rev().map(|part| part.to_string_lossy());
    let part = parts.find(|part| !["lib", "lib64", "..", "/"].contains(&part.as_ref()));
    let part = part.unwrap_or("lib".into());
    part.chars().map(|c| if fits_name(c) { c } else { '-' }).take(LONGEST_NAME).collect()
}

impl Source {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match text.strip_prefix("module:") {
            Some(list) => Self::modules(list.split(',').map(|name| name.trim().into()).collect()),
            None if text == SYSTEM => Ok(Self::System),
            None => Self::paths(text.split(':').map(PathBuf::from).collect()),
        }
    }

    fn paths(mut paths: Vec<PathBuf>) -> Result<Self, &'static str> {
        paths.retain(|path| !path.as_os_str().is_empty());
        if paths.is_empty() {
            return Err("expected system, [NAME=]PATH[:PATH...] or NAME=module:cuda,cudnn");
        }
        Ok(Self::Paths(paths))
    }

    fn modules(names: Vec<String>) -> Result<Self, &'static str> {
        let is_module = |name: &String| {
            !name.is_empty()
                && !name.starts_with('-')
                && name.chars().all(|c| fits_name(c) || c == '/')
        };
        if names.is_empty() || !names.iter().all(is_module) {
            return Err("list the modules by name, with commas, as in module:cuda/12.4,cudnn");
        }
        Ok(Self::Modules(names))
    }
}

impl FromStr for StackSpec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        // An `=` after a slash belongs to the path.
        let (name, source) = match text.split_once('=') {
            Some((name, source)) if !name.contains('/') && !name.starts_with(LAUNCHER) => {
                (Some(name), source)
            }
            _ => (None, text),
        };
        match source.strip_prefix(LAUNCHER) {
            Some(command) => Self::launched(name, command, Source::System),
            None => Source::parse(source).and_then(|source| Self::new(name, source)),
        }
        .map_err(|reason| SpecError { text: text.to_owned(), reason })
    }
}

/// The long form, for settings files. With neither `paths` nor `modules` it is the system's stack.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    name: Option<String>,
    paths: Option<Vec<PathBuf>>,
    modules: Option<Vec<String>>,
    launcher: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
}

impl Table {
    fn into_spec(self) -> Result<StackSpec, &'static str> {
        let source = match (self.paths, self.modules) {
            (Some(_), Some(_)) => return Err("give it paths or modules, not both"),
            (_, Some(_)) if self.launcher.is_some() => {
                return Err("give it a launcher or modules, not both");
            }
            (Some(paths), None) => Source::paths(paths)?,
            (None, Some(modules)) => Source::modules(modules)?,
            (None, None) => Source::System,
        };
        if self
            .env
            .iter()
            .any(|(key, value)| key.is_empty() || key.contains(['=', '\0']) || value.contains('\0'))
        {
            return Err("env holds something that cannot be a variable");
        }
        let spec = match &self.launcher {
            Some(command) => StackSpec::launched(self.name.as_deref(), command, source),
            None => StackSpec::new(self.name.as_deref(), source),
        };
        Ok(StackSpec { env: self.env, ..spec? })
    }
}

impl<'de> Deserialize<'de> for StackSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // `#[serde(untagged)]` would lose the name of an unknown key.
        struct TextOrTable;

        impl<'de> de::Visitor<'de> for TextOrTable {
            type Value = StackSpec;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a stack: \"NAME=PATH\", or a table of name, paths or modules, launcher and env")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<StackSpec, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<StackSpec, A::Error> {
                let table = Table::deserialize(MapAccessDeserializer::new(map))?;
                let text = table.name.clone().unwrap_or_default();
                table.into_spec().map_err(|reason| de::Error::custom(SpecError { text, reason }))
            }
        }

        deserializer.deserialize_any(TextOrTable)
    }
}
