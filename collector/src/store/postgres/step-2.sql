-- The stacks and tests that a request names, as JSON. Null asks for all.
ALTER TABLE errands ADD COLUMN scope text;

-- From this step on, the body of a new record has a checksum before its frame: see ../body.rs.

-- The hash of each import's records. It stays when the import is undone.
CREATE TABLE imports (id bytea PRIMARY KEY);

-- The position at which records of a node were last taken back. No record has that position.
CREATE TABLE rewrites (
    node text COLLATE "C" PRIMARY KEY,
    position bigint NOT NULL
);

-- Deletes the records in the session's table `removed`, and stores those in `staged`.
CREATE FUNCTION commit_revision(import bytea, rewritten text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(rewritten) > 0 THEN
        ANALYZE removed;
        PERFORM FROM fleet FOR UPDATE;
        DELETE FROM records r USING removed x
        WHERE r.node = x.node AND r.time = x.time AND r.nanos = x.nanos AND r.id = x.id;
    END IF;
    PERFORM revise();
    WITH noted AS (
        INSERT INTO rewrites
        SELECT name, head + place FROM fleet, unnest(rewritten) WITH ORDINALITY AS new (name, place)
        ON CONFLICT (node) DO UPDATE SET position = excluded.position
        RETURNING *
    )
    UPDATE nodes SET newest = noted.position FROM noted WHERE name = noted.node;
    UPDATE fleet SET head = head + cardinality(rewritten);
    INSERT INTO imports SELECT import WHERE import IS NOT NULL ON CONFLICT DO NOTHING;
END $$;

-- Every silence and every end of one, numbered from 0 without gaps.
CREATE TABLE silences (
    number bigint PRIMARY KEY,
    json text NOT NULL
);
