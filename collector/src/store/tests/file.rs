//! What is particular to SQLite's file.

use std::{fs, os::unix::fs::PermissionsExt};

use rusqlite::Connection;

use super::*;

impl Database {
    fn refusal(&self, if_missing: IfMissing) -> String {
        let before = fs::read(self.path()).ok();
        let refusal = open(&self.path(), if_missing).err().unwrap().to_string();
        assert!(before == fs::read(self.path()).ok(), "the file was changed");
        refusal
    }
}

#[test]
fn a_missing_foreign_or_newer_file_is_refused_untouched() {
    assert!(Database::sqlite().refusal(IfMissing::Fail).contains("there is no database"));

    let text = Database::sqlite();
    fs::write(text.path(), "time,node,case\n".repeat(100)).unwrap();
    let foreign = Database::sqlite();
    Connection::open(foreign.path()).unwrap().execute_batch("CREATE TABLE records (x)").unwrap();
    for database in [text, foreign] {
        assert!(database.refusal(IfMissing::Create).contains("not a gpuvitals database"));
    }

    let newer = Database::sqlite();
    drop(newer.connect());
    Connection::open(newer.path()).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(newer.refusal(IfMissing::Create).contains("a newer gpuvitals (schema 99"));
}

#[test]
fn a_new_file_and_its_log_are_private() {
    let database = Database::sqlite();
    let store = database.connect();
    append(&*store, &[("a", 1)]);
    let files = fs::read_dir(database.path().parent().unwrap()).unwrap().flatten();
    let modes = files.map(|file| file.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(Vec::from_iter(modes), [0o600; 3]);
}

#[test]
fn what_is_neither_a_file_nor_our_url_is_refused_without_repeating_its_password() {
    for (given, named) in [
        ("mysql://me:secret@db", "mysql:// databases are not supported"),
        ("host=db password=secret", "write it as postgres://"),
        ("postgres:/me:secret@db", "write it as postgres://"),
        ("postgresql:/me:secret@db", "write it as postgres://"),
    ] {
        let refusal = open(given.as_ref(), IfMissing::Create).err().unwrap().to_string();
        assert!(refusal.contains(named) && !refusal.contains("secret"), "{refusal}");
    }
}
