-- The values that searches pass around, and the records of HNSW indexes.

CREATE TYPE knn._space AS (
    dataset text,
    relation text,
    rows bigint,         -- as last fitted
    id jsonb,            -- columns, as the description has them
    target jsonb,
    features jsonb[],
    metric text,         -- minkowski also stands for euclidean and manhattan
    p float8,
    numbers text[],      -- SQL for each feature's value in a stored row, with nothing missing
    vectors text[],
    categories text[],
    dims int[],          -- of each vector
    fills float8[],      -- of each number
    centers float8[],    -- of each axis: numbers, vector components, then categories twice (see knn._row_axes)
    factors float8[],
    unfilled text[]      -- `numbers` with missing values left null, and so with no statistic in it
);

CREATE TYPE knn._point AS (numbers float8[], vectors @vector@.vector[], categories text[]);

CREATE TYPE knn._hit AS (
    place tid,
    id text,
    serial bigint,     -- an integer id, which sorts as a number
    target text,
    distance float8,
    bound float8,
    data jsonb,
    count bigint       -- rows that this hit stands for
);

-- What is asked of a search.
CREATE TYPE knn._ask AS (
    k int,
    radius float8,     -- if set, every row within it, and k is not read
    predicate text,
    target text,       -- SQL for a row's target
    data text,         -- SQL for what to bring of each row, if that is cheap where it is found
    filtered boolean,  -- by the caller
    precise boolean,   -- wants float64 distances even from an index on a wide vector
    sharing boolean,   -- wants all rows that tie for the last place, in groups if need be, rather than k listed rows
    averaging boolean  -- a group needs only the mean of its targets
);

CREATE TABLE knn._indexes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dataset uuid NOT NULL REFERENCES knn._datasets (uuid) ON DELETE CASCADE,
    signature bigint NOT NULL,         -- of the space that it was built for
    plain jsonb,                       -- knn._plain of the description that it was built for
    job bigint NOT NULL,
    target float8 NOT NULL,
    declared_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    size bigint NOT NULL CHECK (size > 0),  -- the dataset's rows at that time
    -- The key: the vector column, its bits, or a function of the features (given as arrays, or as the whole row).
    form text NOT NULL CHECK (form IN ('column', 'bits', 'arrays', 'row')),
    type text NOT NULL CHECK (type IN ('vector', 'halfvec', 'bit')),
    width int NOT NULL,
    operator text NOT NULL CHECK (operator IN ('<->', '<+>', '<=>', '<~>')),
    lossy boolean NOT NULL,            -- the key's distance only resembles the true one
    known jsonb NOT NULL,              -- for each category column, the codes that have an axis; null if it is hashed
    enums jsonb,                       -- for each feature that is an enum, its values
    held_out int,                      -- set for a trial index, which lacks the rows whose knn._draw is at most this
    -- Null until it has been measured.
    rows bigint,
    k int,
    queries int,
    ef_search int,
    recall float8,
    changed float8,
    speed_up float8,
    accurate boolean,
    reason text                        -- why it is not used
);

-- The measured index, and while a job runs, its successor and that one's trial.
CREATE UNIQUE INDEX ON knn._indexes (dataset, (held_out IS NULL), (rows IS NULL));
ALTER TABLE knn._indexes ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._indexes FOR SELECT USING (EXISTS (
    SELECT FROM knn._job_datasets d
    WHERE d.uuid = dataset AND has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation)));
CREATE POLICY owners ON knn._indexes USING (EXISTS (
    SELECT FROM knn._job_datasets d WHERE d.uuid = dataset AND pg_has_role(d.owner, 'USAGE')));

-- Nobody chooses an id, since it names what the next job drops.
GRANT SELECT, DELETE,
      INSERT (dataset, signature, plain, job, target, size, form, type, width, operator, lossy, known, enums, held_out),
      UPDATE (signature, rows, k, queries, ef_search, recall, changed, speed_up, accurate, reason)
ON knn._indexes TO PUBLIC;

-- Indexes that lack rows, since a role that may not compute their key wrote some. Writers add to this and update
-- nothing, so that none waits for another.
CREATE TABLE knn._incomplete (index bigint NOT NULL REFERENCES knn._indexes ON DELETE CASCADE);
ALTER TABLE knn._incomplete ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._incomplete FOR SELECT USING (true);
CREATE POLICY owners ON knn._incomplete FOR INSERT WITH CHECK (EXISTS (
    SELECT FROM knn._indexes i JOIN knn._datasets d ON d.uuid = i.dataset WHERE i.id = index));
GRANT SELECT, INSERT ON knn._incomplete TO PUBLIC;

-- How far the rows have moved from those that an index was measured on. See knn._wear_indexes. There is no foreign
-- key to the index, which would fail a write whenever a job dropped one meanwhile.
CREATE TABLE knn._wear (
    dataset uuid NOT NULL REFERENCES knn._datasets (uuid) ON DELETE CASCADE,
    index bigint NOT NULL,
    amount bigint NOT NULL,
    state text CHECK (state IN ('due', 'stale'))  -- what the amounts so far came to
);
CREATE INDEX ON knn._wear (index, state);
ALTER TABLE knn._wear ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._wear FOR SELECT USING (true);
CREATE POLICY owners_add ON knn._wear FOR INSERT WITH CHECK (
    EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset)
    AND EXISTS (SELECT FROM knn._indexes i WHERE i.id = index AND i.dataset = _wear.dataset));
CREATE POLICY owners_drop ON knn._wear FOR DELETE USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
GRANT SELECT, INSERT, DELETE ON knn._wear TO PUBLIC;

-- A key's fills, centres, factors and category codes. They tell of the rows, so they stay out of the definitions of
-- its function and index, which every role can read. Postgres computes a row's key as whoever writes the row, and a key
-- gives these away. So a writer who may not read every row gets a null key, and the index is marked as incomplete.
CREATE TABLE knn._keys (
    index bigint PRIMARY KEY REFERENCES knn._indexes ON DELETE CASCADE,
    relation regclass NOT NULL,
    constants float8[] NOT NULL
);
ALTER TABLE knn._keys ENABLE ROW LEVEL SECURITY;
CREATE POLICY users ON knn._keys FOR SELECT USING (
    has_table_privilege(relation, 'SELECT') AND NOT row_security_active(relation) OR pg_has_role(knn._owner_of(relation), 'USAGE'));
CREATE POLICY owners_add ON knn._keys FOR INSERT WITH CHECK (EXISTS (
    SELECT FROM knn._indexes i JOIN knn._job_datasets d ON d.uuid = i.dataset
    WHERE i.id = index AND d.relation = _keys.relation AND pg_has_role(d.owner, 'USAGE')));
CREATE POLICY owners_drop ON knn._keys FOR DELETE USING (pg_has_role(knn._owner_of(relation), 'USAGE'));
GRANT SELECT, INSERT, DELETE ON knn._keys TO PUBLIC;

CREATE TRIGGER clear_abandoned_index AFTER UPDATE OF status ON knn._jobs FOR EACH ROW
WHEN (NEW.kind = 'index' AND NEW.status IN ('failed', 'cancelled')) EXECUTE FUNCTION knn._clear_abandoned_index();

CREATE TYPE knn._call AS (description jsonb, settings jsonb, space knn._space, ask knn._ask, index knn._indexes);

CREATE TYPE knn.neighbor AS (rank int, id text, target text, distance float8, data jsonb, exact boolean);
COMMENT ON TYPE knn.neighbor IS
    'A row of knn.neighbors. data holds its stored columns, vectors aside. exact is false if an index found it.';
