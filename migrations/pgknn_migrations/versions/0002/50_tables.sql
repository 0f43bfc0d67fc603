-- A dataset's table may have any name, and need not be pgknn's to drop or to have to itself.
ALTER TABLE knn._datasets ADD owns_table boolean NOT NULL DEFAULT true, DROP CONSTRAINT _datasets_relation_key;
CREATE UNIQUE INDEX ON knn._datasets (relation) WHERE owns_table;

-- A row can only point at a table that its writer owns. Making one takes the right to create datasets, and it then
-- keeps its name and its table.
ALTER POLICY owners ON knn._datasets WITH CHECK (pg_has_role(knn._owner_of(relation), 'USAGE'));
CREATE POLICY creators ON knn._datasets AS RESTRICTIVE FOR INSERT WITH CHECK (has_schema_privilege('knn_data', 'CREATE'));
REVOKE UPDATE ON knn._datasets FROM PUBLIC;
GRANT UPDATE (layout, key, revision, basis, description, origin) ON knn._datasets TO PUBLIC;

-- An empty stand-in, which sql/ fills in: the view keeps its grants, and lets go of the functions that are dropped.
CREATE OR REPLACE VIEW knn.indexes
    (dataset, status, ready, recall, target, ef_search, changed, speed_up, reason, k, queries, rows, index, bytes, job) AS
SELECT NULL::text, NULL::text, NULL::boolean, NULL::float8, NULL::float8, NULL::int, NULL::float8, NULL::float8, NULL::text,
    NULL::int, NULL::int, NULL::bigint, NULL::regclass, NULL::bigint, NULL::bigint;
