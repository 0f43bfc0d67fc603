-- The catalog as readers see it. Only a dataset's owner reaches its rows in the tables.

-- The table's name with its schema, quoted for SQL. It is the name now, whatever the snapshot, and null for a dropped table.
CREATE OR REPLACE FUNCTION knn._qualified_name(relation oid) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN (pg_identify_object('pg_class'::regclass, relation, 0)).identity;

-- The same as {schema, name}, unquoted.
CREATE OR REPLACE FUNCTION knn._name_parts(relation oid) RETURNS text[] LANGUAGE sql STABLE PARALLEL SAFE
RETURN (pg_identify_object_as_address('pg_class'::regclass, relation, 0)).object_names;

-- The relation that a user has named, or null. to_regclass raises for text that is no name.
CREATE OR REPLACE FUNCTION knn._relation_named(given text) RETURNS regclass LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_regclass(given);
EXCEPTION WHEN invalid_name OR syntax_error OR feature_not_supported THEN
    RETURN NULL;
END $$;

-- The relation of this name in a table's schema, which is where Postgres keeps the table's indexes.
CREATE OR REPLACE FUNCTION knn._in_schema_of(relation oid, name text) RETURNS regclass LANGUAGE sql STABLE PARALLEL SAFE
RETURN to_regclass((pg_identify_object('pg_class'::regclass, relation, 0)).schema || '.' || quote_ident(name));

-- The qualified name of the table, for a description that knn._describe returned.
CREATE OR REPLACE FUNCTION knn._table_of(description jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN knn._qualified_name((description ->> 'relation')::oid);

-- Null if the table has been dropped.
CREATE OR REPLACE FUNCTION knn._owner_of(relation oid) RETURNS regrole LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT relowner FROM pg_catalog.pg_class WHERE oid = relation);
END $$;

-- A name for an internal object, which no dataset can have.
CREATE OR REPLACE FUNCTION knn._internal_name(purpose text, id uuid) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '_knn_' || purpose || '_' || replace(id::text, '-', '');

-- The signature of a function that one dataset has to itself, such as 'write'.
CREATE OR REPLACE FUNCTION knn._dataset_function(purpose text, dataset_id uuid) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'knn_data.' || knn._internal_name(purpose, dataset_id) || '()';

-- The name of a partitioned dataset's owner functions: see 4_search/52_private_search.sql.
CREATE OR REPLACE FUNCTION knn._owner_function(dataset_id uuid) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'knn_data.' || knn._internal_name('owner', dataset_id);

-- Whether policies restrict the caller, and the dataset has owner functions that they do not restrict.
CREATE OR REPLACE FUNCTION knn._has_private_fit(dataset_id uuid, relation oid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN row_security_active(relation) AND EXISTS (
        SELECT FROM knn._job_datasets d JOIN pg_catalog.pg_proc p ON p.proowner = d.owner
        WHERE d.uuid = dataset_id AND NOT d.secured
          AND p.oid = to_regprocedure(knn._owner_function(dataset_id) || '(knn._point, knn._search_options, knn._visible_row[])'));
END $$;

-- A description for a role that policies restrict: with no labels in its class weights, and no learned weights if its fit is private.
CREATE OR REPLACE FUNCTION knn._redacted(description jsonb, dataset_id uuid, relation oid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    description := description #- '{options,settings}';
    IF jsonb_typeof(description #> '{settings,class_weight}') = 'object' THEN
        description := jsonb_set(description, '{settings,class_weight}', '{}');
    END IF;
    RETURN CASE WHEN description -> 'options' ? 'learned' AND knn._has_private_fit(dataset_id, relation)
                THEN jsonb_set(description, '{settings,feature_weights}', 'null') ELSE description END;
END $$;

-- The datasets that the caller may read, each with its current fit. Counts, statistics and notes are null where row-level
-- security hides rows.
CREATE OR REPLACE VIEW knn._readable WITH (security_barrier) AS
SELECT d.uuid, d.name, d.relation, d.stored_columns, d.key_name,
    CASE WHEN row_security_active(d.relation) THEN knn._redacted(d.description, d.uuid, d.relation) ELSE d.description END AS description,
    row_security_active(d.relation) AS secured,
    (d.revision << 32) + f.id AS revision, f.id AS fit,
    CASE WHEN NOT row_security_active(d.relation) THEN f.rows END AS rows,
    CASE WHEN NOT row_security_active(d.relation) THEN f.statistics END AS statistics,
    CASE WHEN NOT row_security_active(d.relation) THEN d.provenance END AS provenance, d.owns_table
FROM knn._datasets d, LATERAL (
    SELECT id, rows, statistics FROM knn._fits WHERE dataset = d.uuid AND fit_epoch = d.fit_epoch ORDER BY id DESC LIMIT 1
) f
WHERE has_table_privilege(d.relation, 'SELECT')
    AND has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = d.relation), 'USAGE');

-- The change log of the datasets whose rows the caller may all read.
CREATE OR REPLACE VIEW knn._readable_log WITH (security_barrier) AS
SELECT l.dataset, l.xid, l.ids, l.written, l.pruned, l.is_searched, l.partition
FROM knn._log l JOIN knn._datasets d ON d.uuid = l.dataset
WHERE has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation);

-- Every dataset whose table exists, with what the system catalogs show any role of that table. `secured` is whether
-- row-level security restricts even its owner, so that no job can read all its rows.
CREATE OR REPLACE VIEW knn._job_datasets AS
SELECT d.uuid, d.name, c.oid AS relation, c.relowner AS owner,
    c.relrowsecurity AND c.relforcerowsecurity
        AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = c.relowner) AS secured
FROM knn._datasets d JOIN pg_class c ON c.oid = d.relation;

GRANT SELECT ON knn._readable, knn._readable_log, knn._job_datasets TO PUBLIC;

-- The session's role, which SECURITY DEFINER hides from current_user.
CREATE OR REPLACE FUNCTION knn._session_role() RETURNS name LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('role'), 'none')::name, session_user);
