-- The catalog. A dataset belongs to its table's owner, who alone reaches its rows here; readers use the views.

CREATE SCHEMA knn_data;
COMMENT ON SCHEMA knn IS 'pgknn: k-nearest-neighbour search and prediction. Names that start with _ are internal.';
COMMENT ON SCHEMA knn_data IS 'The rows of pgknn''s datasets, a table each. A role needs CREATE here to make one.';
GRANT USAGE ON SCHEMA knn, knn_data TO PUBLIC;
GRANT CREATE ON SCHEMA knn_data TO pg_database_owner;
GRANT SELECT ON knn._version TO PUBLIC;

CREATE TABLE knn._datasets (
    uuid uuid PRIMARY KEY,
    name text NOT NULL UNIQUE,
    -- A regclass is dumped by name. Unlike a name, it does not pass to a later table that is called the same.
    relation regclass NOT NULL UNIQUE,
    layout name[] NOT NULL,          -- the table's columns, in its own order
    key text NOT NULL,               -- the primary key's name, which changes whenever the columns do
    revision bigint NOT NULL DEFAULT 0,
    basis bigint NOT NULL DEFAULT 0, -- rises when other statistics are needed, so that late fits are ignored
    description jsonb NOT NULL,      -- all but the fit and the origin
    origin jsonb NOT NULL,           -- the source and notes, which may quote rows
    -- Readers put these words into SQL.
    CONSTRAINT known_types CHECK (NOT description @? '$.columns[*] ? (!(@.type.type() == "string"
        && @.type like_regex "^(integer|float|boolean|text|date|timestamp|timestamptz|vector)$"))'),
    CONSTRAINT own_name CHECK (description ->> 'name' IS NOT DISTINCT FROM name)
);

-- Orders fits and log entries among each other.
CREATE SEQUENCE knn._clock;
GRANT USAGE ON knn._clock TO PUBLIC;

-- A refit adds a row and updates none, so writers never wait for each other. The latest on the basis is in force.
CREATE TABLE knn._fits (
    dataset uuid REFERENCES knn._datasets ON DELETE CASCADE,
    basis bigint,
    id bigint DEFAULT nextval('knn._clock'),
    rows bigint NOT NULL,            -- that the statistics came from
    small boolean NOT NULL,          -- so few rows in all that every write refits
    labelled boolean NOT NULL,       -- only rows with a target were counted
    statistics jsonb NOT NULL,
    constants jsonb NOT NULL,        -- for each feature, the value of each axis that does not vary
    counted_from bigint NOT NULL,    -- log entries after this count toward the next refit
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    snapshot pg_snapshot,            -- what it saw; null if it need not be looked at again on commit
    PRIMARY KEY (dataset, basis, id)
);

-- An entry for each statement that wrote rows.
CREATE TABLE knn._log (
    dataset uuid REFERENCES knn._datasets ON DELETE CASCADE,
    number bigint DEFAULT nextval('knn._clock'),
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    ids text[],                      -- null: too many to list, so clients reload
    written int NOT NULL DEFAULT 0,  -- how many ids
    changed bigint NOT NULL DEFAULT 0,       -- rows that count toward a refit
    summed boolean NOT NULL DEFAULT false,   -- `changed` includes all earlier entries
    pruned boolean NOT NULL DEFAULT false,   -- stands for deleted entries, of transactions up to `xid`
    PRIMARY KEY (dataset, number)
);
CREATE INDEX ON knn._log (dataset, xid);
CREATE INDEX ON knn._log (dataset, number) WHERE summed;

ALTER TABLE knn._datasets ENABLE ROW LEVEL SECURITY;
ALTER TABLE knn._fits ENABLE ROW LEVEL SECURITY;
ALTER TABLE knn._log ENABLE ROW LEVEL SECURITY;
CREATE POLICY owners ON knn._datasets USING (pg_has_role(knn._owner_of(relation), 'USAGE'))
    WITH CHECK (pg_has_role(knn._owner_of(relation), 'USAGE') AND relation = to_regclass(knn._table_name(name)));
CREATE POLICY owners ON knn._fits USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
CREATE POLICY owners ON knn._log USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
GRANT SELECT, INSERT, UPDATE, DELETE ON knn._datasets, knn._fits, knn._log TO PUBLIC;

CREATE CONSTRAINT TRIGGER settle AFTER INSERT ON knn._fits DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.snapshot IS NOT NULL) EXECUTE FUNCTION knn._settle_on_commit();
ALTER TABLE knn._fits ENABLE ALWAYS TRIGGER settle;

-- `changed` rows count toward a refit. `moved` ones came, went or got other features, which wears an index.
CREATE TYPE knn._write AS (rows bigint, ids text[], last_id bigint, changed bigint, moved bigint, varied boolean, culprit text[]);
