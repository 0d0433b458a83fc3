//! Users and groups by name or number.

use std::{fs, process::Command};

use crate::child::{Account, withhold_secrets};

#[derive(Debug, thiserror::Error)]
#[error("there is no {kind} called {name:?}")]
pub struct UnknownAccount {
    kind: &'static str,
    name: String,
}

/// A name, a number, or `UID:GID`.
pub fn user_named(name: &str) -> Result<Account, UnknownAccount> {
    let pair =
        |uid: &str, gid: &str| Some(Account { uid: uid.parse().ok()?, gid: gid.parse().ok()? });
    let found = match name.split_once(':') {
        Some((uid, gid)) => pair(uid, gid),
        None => (entry("passwd", name).and_then(|it| pair(it.get(2)?, it.get(3)?)))
            .or_else(|| pair(name, name)),
    };
    found.ok_or_else(|| UnknownAccount { kind: "user", name: name.into() })
}

/// A name or a number.
pub fn group_named(name: &str) -> Result<u32, UnknownAccount> {
    (name.parse().ok().or_else(|| entry("group", name)?.get(2)?.parse().ok()))
        .ok_or_else(|| UnknownAccount { kind: "group", name: name.into() })
}

/// `getent` reaches a directory service without loading its libraries into the agent.
fn entry(database: &str, key: &str) -> Option<Vec<String>> {
    let find = |table: Vec<u8>| {
        let table = String::from_utf8_lossy(&table);
        let mut rows = table.lines().map(|row| Vec::from_iter(row.split(':').map(str::to_owned)));
        rows.find(|row| row[0] == key || row.get(2).is_some_and(|id| id == key))
    };
    let ask = || withhold_secrets(Command::new("getent").args([database, "--", key])).output().ok();
    fs::read(format!("/etc/{database}")).ok().and_then(find).or_else(|| find(ask()?.stdout))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accounts_go_by_name_or_by_number() {
        let ids = |name| user_named(name).ok().map(|account| (account.uid, account.gid));
        assert_eq!(
            [ids("root"), ids("0"), ids("12:34")],
            [Some((0, 0)), Some((0, 0)), Some((12, 34))]
        );
        assert_eq!([ids("no such user"), ids(""), ids("1:x")], [None; 3]);
        assert_eq!((group_named("root").ok(), group_named("77").ok()), (Some(0), Some(77)));
    }
}
