-- The catalog as readers see it. Only a dataset's owner reaches its rows in the tables.

CREATE OR REPLACE FUNCTION knn._table_name(dataset text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'knn_data.' || quote_ident(dataset);

CREATE OR REPLACE FUNCTION knn._owner_of(relation oid) RETURNS regrole LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT relowner FROM pg_catalog.pg_class WHERE oid = relation);
END $$;

-- A name for an internal object, which no dataset can have.
CREATE OR REPLACE FUNCTION knn._internal_name(purpose text, id uuid) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '_knn_' || purpose || '_' || replace(id::text, '-', '');

-- The datasets that the caller may read. What tells of rows is withheld where row-level security hides some.
CREATE OR REPLACE VIEW knn._readable WITH (security_barrier) AS
SELECT d.uuid, d.name, d.relation, d.layout, d.key, d.description, row_security_active(d.relation) AS secured,
    (d.revision << 32) + f.id AS revision, f.id AS fit,
    CASE WHEN NOT row_security_active(d.relation) THEN f.rows END AS rows,
    CASE WHEN NOT row_security_active(d.relation) THEN f.statistics END AS statistics,
    CASE WHEN NOT row_security_active(d.relation) THEN d.origin END AS origin
FROM knn._datasets d, LATERAL (
    SELECT id, rows, statistics FROM knn._fits WHERE dataset = d.uuid AND basis = d.basis ORDER BY id DESC LIMIT 1
) f
WHERE has_table_privilege(d.relation, 'SELECT');

CREATE OR REPLACE VIEW knn._readable_log WITH (security_barrier) AS
SELECT l.dataset, l.xid, l.ids, l.written, l.pruned
FROM knn._log l JOIN knn._datasets d ON d.uuid = l.dataset
WHERE has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation);

GRANT SELECT ON knn._readable, knn._readable_log TO PUBLIC;

-- The session's role, which SECURITY DEFINER hides from current_user.
CREATE OR REPLACE FUNCTION knn._session_role() RETURNS name LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('role'), 'none')::name, session_user);
