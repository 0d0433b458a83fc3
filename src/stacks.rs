//! The flags that choose stacks, for every command that tests or lists them.

use std::str::FromStr;

use anyhow::{Context, bail};
use gpuvitals_node::{
    child::Account,
    host::Host,
    stack::StackSpec,
    worker_user::{WorkerUser, user_named},
};
use gpuvitals_selftest::Target;

use crate::settings::text_or_table;

/// Keeps the kernels that root's workers have compiled.
const WORKER_HOMES: &str = "/var/cache/gpuvitals";

#[derive(Debug, Default, clap::Args)]
pub(crate) struct StackArgs {
    /// A set of CUDA libraries: `system`, [NAME=]PATH[:PATH...] of venvs, conda environments,
    /// toolkits or library folders, NAME=module:cuda,cudnn, or 'NAME=launcher:apptainer exec --nv IMAGE'
    #[arg(long = "stack", value_name = "STACK", value_parser = text_or_table::<StackSpec>)]
    stacks: Vec<StackSpec>,

    /// Sets a variable for the stack called NAME alone
    #[arg(long = "stack-env", value_name = "NAME:VAR=VALUE")]
    variables: Vec<StackVariable>,

    /// Whom root runs the stacks' code as: a name, or UID:GID [default: nobody, or the owner of a
    /// private stack]
    #[arg(long, value_name = "USER", value_parser = user_named)]
    pub(crate) worker_user: Option<Account>,
}

impl StackArgs {
    /// The stacks named, or else the active venv or conda environment, or else `system`.
    pub(crate) fn specs(&self) -> anyhow::Result<Vec<StackSpec>> {
        self.specs_or(vec![StackSpec::active()])
    }

    pub(crate) fn resolve(&self) -> anyhow::Result<Vec<Target>> {
        let host = Host::current();
        let user = WorkerUser::new(self.worker_user, host.path(WORKER_HOMES), host)
            .map_err(anyhow::Error::msg)?;
        let resolve = |spec: &StackSpec| {
            (Target::find(spec, &user)?.with_workers(&user)).map_err(|why| {
                anyhow::anyhow!("stack {}: {}. {}", spec.name(), why.message, why.advice)
            })
        };
        self.specs()?.iter().map(resolve).collect()
    }

    /// Exactly two stacks. If they have one name, they are called `old` and `new`.
    pub(crate) fn resolve_pair(&self) -> anyhow::Result<[Target; 2]> {
        let [old, new] = &self.stacks[..] else {
            bail!("give two stacks: --stack OLD --stack NEW");
        };
        let stacks = if old.name() == new.name() {
            vec![old.clone().renamed("old"), new.clone().renamed("new")]
        } else {
            self.stacks.clone()
        };
        let both = Self { stacks, variables: self.variables.clone(), ..*self }.resolve()?;
        Ok([both[0].clone(), both[1].clone()])
    }

    /// The stacks named, or else `fallback`, each with its variables.
    pub(crate) fn specs_or(&self, fallback: Vec<StackSpec>) -> anyhow::Result<Vec<StackSpec>> {
        let mut specs = if self.stacks.is_empty() { fallback } else { self.stacks.clone() };
        let names: Vec<_> = specs.iter().map(|spec| spec.name().to_owned()).collect();
        for (at, name) in names.iter().enumerate() {
            if names[..at].contains(name) {
                bail!("two stacks are called {name}; name them apart, as in old=PATH and new=PATH");
            }
        }
        for StackVariable { stack, key, value } in &self.variables {
            let spec = specs.iter_mut().find(|spec| spec.name() == stack).with_context(|| {
                format!("--stack-env: no stack is called {stack}; there is {}", names.join(", "))
            })?;
            spec.set_env(key, value);
        }
        Ok(specs)
    }
}

#[derive(Clone, Debug)]
struct StackVariable {
    stack: String,
    key: String,
    value: String,
}

impl FromStr for StackVariable {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('=')
            .and_then(|(target, value)| Some((target.split_once(':')?, value)))
            .filter(|((stack, key), _)| !stack.is_empty() && !key.is_empty())
            .map(|((stack, key), value)| Self {
                stack: stack.into(),
                key: key.into(),
                value: value.into(),
            })
            .ok_or("expected NAME:VAR=VALUE, as in train:NVIDIA_TF32_OVERRIDE=0")
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        stacks: StackArgs,
    }

    fn specs(flags: &str) -> anyhow::Result<Vec<StackSpec>> {
        Flags::try_parse_from(["test"].into_iter().chain(flags.split(' ')))?.stacks.specs()
    }

    #[test]
    fn a_variable_reaches_its_stack_alone() {
        let specs = specs("--stack system --stack slow=system --stack-env slow:A=b:c=d").unwrap();
        let mut slow: StackSpec = "slow=system".parse().unwrap();
        slow.set_env("A", "b:c=d");
        assert_eq!(specs, [StackSpec::system(), slow]);
    }

    #[test]
    fn mistakes_are_named() {
        let error = |flags| specs(flags).unwrap_err().to_string();
        assert!(error("--stack /a/venv --stack /b/venv").contains("two stacks are called venv"));
        assert!(error("--stack system --stack-env x:A=1").contains("no stack is called x"));
        assert!(error("--stack-env A=1").contains("NAME:VAR=VALUE"));
    }
}
