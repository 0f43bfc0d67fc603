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

CREATE FUNCTION knn._table_name(dataset text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'knn_data.' || quote_ident(dataset);

CREATE FUNCTION knn._owner_of(relation oid) RETURNS regrole LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT relowner FROM pg_catalog.pg_class WHERE oid = relation);
END $$;

-- A name for an internal object, which no dataset can have.
CREATE FUNCTION knn._internal_name(purpose text, id uuid) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '_knn_' || purpose || '_' || replace(id::text, '-', '');

ALTER TABLE knn._datasets ENABLE ROW LEVEL SECURITY;
ALTER TABLE knn._fits ENABLE ROW LEVEL SECURITY;
ALTER TABLE knn._log ENABLE ROW LEVEL SECURITY;
CREATE POLICY owners ON knn._datasets USING (pg_has_role(knn._owner_of(relation), 'USAGE'))
    WITH CHECK (pg_has_role(knn._owner_of(relation), 'USAGE') AND relation = to_regclass(knn._table_name(name)));
CREATE POLICY owners ON knn._fits USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
CREATE POLICY owners ON knn._log USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
GRANT SELECT, INSERT, UPDATE, DELETE ON knn._datasets, knn._fits, knn._log TO PUBLIC;

-- The datasets that the caller may read. What tells of rows is withheld where row-level security hides some.
CREATE VIEW knn._readable WITH (security_barrier) AS
SELECT d.uuid, d.name, d.relation, d.layout, d.key, d.description, row_security_active(d.relation) AS secured,
    (d.revision << 32) + f.id AS revision, f.id AS fit,
    CASE WHEN NOT row_security_active(d.relation) THEN f.rows END AS rows,
    CASE WHEN NOT row_security_active(d.relation) THEN f.statistics END AS statistics,
    CASE WHEN NOT row_security_active(d.relation) THEN d.origin END AS origin
FROM knn._datasets d, LATERAL (
    SELECT id, rows, statistics FROM knn._fits WHERE dataset = d.uuid AND basis = d.basis ORDER BY id DESC LIMIT 1
) f
WHERE has_table_privilege(d.relation, 'SELECT');

CREATE VIEW knn._readable_log WITH (security_barrier) AS
SELECT l.dataset, l.xid, l.ids, l.written, l.pruned
FROM knn._log l JOIN knn._datasets d ON d.uuid = l.dataset
WHERE has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation);

GRANT SELECT ON knn._readable, knn._readable_log TO PUBLIC;
