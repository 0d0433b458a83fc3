//! Damage is named, costs only what it hit, and changes no record unnoticed.

use std::fs;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rusqlite::Connection;

use super::*;

const PAGE: usize = 4096;

/// The sound records, in one order, and what is damaged.
fn contents(path: &Path) -> (Vec<Record>, Vec<String>) {
    let (mut records, mut damage) = (Vec::new(), Vec::new());
    let mut keep = |checked: std::result::Result<PackedRecord, Damage>| {
        match checked {
            Ok(packed) => records.push(packed.unpack().unwrap()),
            Err(it) => damage.push(it.to_string()),
        }
        ControlFlow::Continue(())
    };
    open(path, IfMissing::Fail).unwrap().every_record(&mut keep).unwrap();
    records.sort_by_key(|record| (record.node.clone(), record.time));
    (records, damage)
}

/// As [`contents`], by way of a backup.
fn backed_up(path: &Path) -> (Vec<Record>, Vec<String>) {
    let (folder, mut damage) = (tempdir().unwrap(), Vec::new());
    let copy = folder.path().join("copy.db");
    back_up(path, &copy, |it| damage.push(it.to_string())).unwrap();
    let (records, left) = contents(&copy);
    assert_eq!(left, [""; 0]);
    (records, damage)
}

fn filled(database: Database, runs: i64) -> (Database, Vec<Record>) {
    let all = Vec::from_iter((0..runs).flat_map(|hour| [("a", hour), ("b", hour)]));
    append(&*database.connect(), &all);
    let (records, _) = contents(&database.path());
    (database, records)
}

/// Where the leaf pages of a table or an index begin in the file.
fn pages(database: &Database, name: &str) -> Vec<usize> {
    let file = Connection::open(database.path()).unwrap();
    let mut select =
        file.prepare("SELECT pageno FROM dbstat WHERE name = ?1 AND pagetype = 'leaf'").unwrap();
    let pages = select.query_map([name], |row| row.get::<_, u32>(0)).unwrap();
    pages.map(|page| (page.unwrap() as usize - 1) * PAGE).collect()
}

#[test]
fn a_flipped_bit_in_the_records_or_their_index_is_named_or_harmless() {
    let (database, all) = filled(Database::sqlite(), 20);
    let targets =
        [pages(&database, "records"), pages(&database, "sqlite_autoindex_records_1")].concat();
    let (sound, mut rng) = (fs::read(database.path()).unwrap(), ChaCha8Rng::seed_from_u64(1));
    for round in 0..120 {
        // The start of a page and of its last cell hold its structure.
        let within = [0..48, PAGE - 260..PAGE - 150, 0..PAGE][round % 3].clone();
        let at = targets[rng.random_range(0..targets.len())] + rng.random_range(within);
        let mut bytes = sound.clone();
        bytes[at] ^= 1 << rng.random_range(0..8);
        fs::write(database.path(), bytes).unwrap();
        for (records, damage) in [contents(&database.path()), backed_up(&database.path())] {
            assert!(records.iter().all(|record| all.contains(record)), "byte {at}");
            assert!(records == all || !damage.is_empty(), "byte {at}");
            assert!(records.len() >= all.len() / 3, "byte {at}: {damage:?}");
        }
    }
}

#[test]
fn a_damaged_name_hides_no_node_and_a_backup_mends_it() {
    let database = Database::sqlite();
    append(&*database.connect(), &[("gpu-a", 1), ("gpu-b", 1)]);
    let (sound, (all, _)) = (fs::read(database.path()).unwrap(), contents(&database.path()));
    for page in [pages(&database, "nodes")[0], pages(&database, "sqlite_autoindex_nodes_1")[0]] {
        let mut bytes = sound.clone();
        let name = bytes[page..page + PAGE].windows(5).position(|it| it == b"gpu-b").unwrap();
        bytes[page + name + 4] ^= 8;
        fs::write(database.path(), bytes).unwrap();
        let refusal = database.connect().changes(Position::START).unwrap_err().to_string();
        assert!(refusal.contains("it is damaged; `gpuvitals backup`"), "{refusal}");

        let (folder, mut damage) = (tempdir().unwrap(), 0);
        let copy = folder.path().join("copy.db");
        back_up(&database.path(), &copy, |_| damage += 1).unwrap();
        let nodes = open(&copy, IfMissing::Fail).unwrap().changes(Position::START).unwrap();
        assert_eq!(Vec::from_iter(nodes.iter().map(|it| &*it.node)), ["gpu-a", "gpu-b"]);
        assert_eq!((contents(&copy).0, damage), (all.clone(), 1));
    }
}

#[test]
fn a_backup_goes_past_a_damaged_schema() {
    let (database, all) = filled(Database::sqlite(), 2);
    let mut bytes = fs::read(database.path()).unwrap();
    let at = bytes.windows(12).position(|it| it == b"finding TEXT").unwrap();
    bytes[at + 9] ^= 4;
    fs::write(database.path(), bytes).unwrap();
    assert_eq!(backed_up(&database.path()).0, all);
}

#[test]
fn a_lost_page_costs_only_the_records_on_it() {
    let (database, all) = filled(Database::sqlite(), 60);
    let (leaves, index) =
        (pages(&database, "records"), pages(&database, "sqlite_autoindex_records_1"));
    let sound = fs::read(database.path()).unwrap();
    for (page, is_index) in [
        (leaves[0], false),
        (leaves[2], false),
        (leaves[leaves.len() - 1], false),
        (index[0], true),
    ] {
        let mut bytes = sound.clone();
        let on_it = if is_index { 0 } else { usize::from(bytes[page + 4]) };
        bytes[page..page + PAGE].fill(0);
        fs::write(database.path(), bytes).unwrap();
        for (records, damage) in [contents(&database.path()), backed_up(&database.path())] {
            assert_eq!(
                (records.len(), damage.len()),
                (all.len() - on_it, usize::from(!is_index)),
                "{damage:?}"
            );
        }
    }
    fs::write(database.path(), &sound[..leaves[leaves.len() - 1]]).unwrap();
    let (records, damage) = backed_up(&database.path());
    assert!(records.len() > 80 && !damage.is_empty());
}

#[test]
fn a_damaged_record_is_named_by_its_node_and_time() {
    let (database, all) = filled(Database::sqlite(), 2);
    let file = Connection::open(database.path()).unwrap();
    file.execute_batch("UPDATE records SET id = zeroblob(16) WHERE position = 4").unwrap();
    let named =
        format!("record {:032} of node \"b\" at {} is damaged, and was left out", 0, all[3].time);
    let expected = (all[..3].to_vec(), vec![named]);
    assert_eq!(
        [contents(&database.path()), backed_up(&database.path())],
        [expected.clone(), expected]
    );
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn postgres_notices_a_changed_measure_and_a_migration_goes_past_damage() {
    let (database, all) = filled(Database::postgres(), 2);
    let Database::Postgres(scratch) = &database else { unreachable!() };
    scratch.run("UPDATE records SET measures[1] = 0.002 WHERE position = 4");
    let (records, damage) = contents(&database.path());
    assert!(
        records == all[..3] && damage.len() == 1 && damage[0].contains("node \"b\""),
        "{damage:?}"
    );

    let ((file, _), target, mut damage) =
        (filled(Database::sqlite(), 2), Database::postgres(), Vec::new());
    let sql = "UPDATE records SET body = x'00' WHERE position = 4";
    Connection::open(file.path()).unwrap().execute_batch(sql).unwrap();
    migrate(&file.path(), &target.path(), |_, _| {}, |it| damage.push(it)).unwrap();
    assert_eq!((contents(&target.path()), damage.len()), ((all[..3].to_vec(), vec![]), 1));
}

#[test]
fn a_backup_has_no_name_until_it_is_whole_and_clears_up_after_those_that_had() {
    let ((database, _), folder) = (filled(Database::sqlite(), 1), tempdir().unwrap());
    Connection::open(database.path())
        .unwrap()
        .execute_batch("UPDATE records SET body = x''")
        .unwrap();
    fs::write(folder.path().join(".partial-backup-old"), "x").unwrap();
    let files = || Vec::from_iter(fs::read_dir(&folder).unwrap().map(|it| it.unwrap().file_name()));
    let mut meanwhile = Vec::new();
    back_up(&database.path(), &folder.path().join("copy.db"), |_| meanwhile.push(files().len()))
        .unwrap();
    assert_eq!((meanwhile, files()), (vec![0, 0], vec!["copy.db".into()]));
}
