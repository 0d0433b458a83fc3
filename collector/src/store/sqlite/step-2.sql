-- From this step on, the body of a new record has a checksum before its frame: see ../body.rs.

-- The hash of each import's records. It stays when the import is undone.
CREATE TABLE imports (id BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

-- The position at which records of a node were last taken back. No record has that position.
CREATE TABLE rewrites (
    node INTEGER PRIMARY KEY,
    position INTEGER NOT NULL
) STRICT;

-- Every silence and every end of one, numbered from 0 without gaps.
CREATE TABLE silences (
    number INTEGER PRIMARY KEY,
    json TEXT NOT NULL
) STRICT;

-- When a collector last saved whom it had heard from, in Unix seconds.
ALTER TABLE fleet ADD COLUMN contacts_saved INTEGER;
