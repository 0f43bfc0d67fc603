-- Datasets on an application's own table. It takes the place of a staging table, and gains nothing but triggers.

-- The table of this name. Raises unless the caller may attach it, and every write to it can be seen.
CREATE OR REPLACE FUNCTION knn._attachable_table(dataset text, table_name text) RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    relation regclass := knn._relation_named(table_name);
    class record;
    problem text[];
BEGIN
    SELECT relkind, relpersistence, relowner::regrole AS owner, relnamespace::regnamespace::text AS schema INTO class
    FROM pg_catalog.pg_class WHERE oid = relation;
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" cannot be attached to "%s": there is no such table.', dataset, left(table_name, 200)),
            HINT = 'Name one as you would after FROM, with its schema and any quotes.';
    ELSIF NOT pg_has_role(class.owner, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" does not own %s, so it has no right to attach it.', current_user, knn._qualified_name(relation)),
            HINT = format('Attach it as its owner, %s, or as a member of that role.', class.owner);
    ELSIF NOT (has_schema_privilege('knn_data', 'CREATE') AND has_schema_privilege(class.owner, 'knn_data', 'CREATE')) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role %s may not create datasets, so it has no right to attach a table.', class.owner),
            HINT = format('An administrator can allow it: GRANT CREATE ON SCHEMA knn_data TO %s.', class.owner);
    END IF;
    problem := CASE
        WHEN class.relkind IN ('v', 'm') THEN ARRAY['is a view, whose rows change with no write to it', 'Attach the table under it']
        WHEN class.relkind = 'p' OR (SELECT has_relatives FROM knn._table_structure(relation))
            THEN ARRAY['is partitioned, a partition, or a parent or child of another table, and pgknn would miss writes made through the others',
                       'Attach a table that stands alone']
        WHEN class.relkind <> 'r' THEN ARRAY['is no ordinary table', 'Attach one that is']
        WHEN class.relpersistence = 't' THEN ARRAY['is temporary, so no other session can read it', 'Attach a permanent table']
        WHEN class.schema IN ('knn', 'pg_catalog') THEN ARRAY['is a catalog table', 'Attach a table of your own']
        WHEN knn._key_columns(relation) = '{}' THEN ARRAY['has no primary key, by which to tell its rows apart', 'Give it a primary key'] END;
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" cannot be attached to %s, which %s.', dataset, knn._qualified_name(relation), problem[1]),
            HINT = problem[2] || ', or copy the rows with create.';
    END IF;
    RETURN relation;
END $$;

-- The column, read as vectors if it would be in a copy of the table. Only the values of the commonest length are judged: the
-- others cannot be measured. Unless features names the column, they must be few.
CREATE OR REPLACE FUNCTION knn._attached_vector(dataset text, relation regclass, INOUT col jsonb, options jsonb, OUT note text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    asked text[] := knn._names(options -> 'features');
    vector jsonb;
    dims int;
    share float8;
    converted record;
BEGIN
    IF NOT knn._may_become_vector(col, options) THEN
        RETURN;
    END IF;
    EXECUTE format('SELECT dims, count(*) / sum(count(*)) OVER () FROM (SELECT %s AS dims FROM %s r) given
                    WHERE dims > 0 GROUP BY dims ORDER BY 2 DESC, 1 LIMIT 1',
                   format(knn._dims_format(col), knn._field(col)), relation) INTO dims, share;
    vector := knn._as_vector_column(col, dims);
    converted := knn._column_cast(dataset, col, relation, options, NULL, NULL, CASE
        WHEN asked IS NOT NULL AND dims IS NOT NULL OR share >= 0.9 AND col ->> 'base_type' NOT LIKE E'\\_int_'
        THEN format('(SELECT * FROM %s r WHERE %s)', relation, knn._measurable_test(vector, 'r.')) END);
    note := converted.note;
    col := CASE WHEN converted.too_precise THEN col || '{"too_precise": true}'
                WHEN converted.expression <> knn._field(col) THEN vector ELSE col END;
END $$;

-- Refuses to guess, with no rows to go by, whether text is a category or how long an array is.
CREATE OR REPLACE FUNCTION knn._check_empty_table(dataset text, relation regclass, columns jsonb, options jsonb) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    settled text[] := knn._key_columns(relation) || ARRAY(
        SELECT unnest(knn._names(options -> option)) FROM unnest('{target,partition_by,exclude,categorical,text}'::text[]) option);
    doubtful text[];
    is_empty boolean;
BEGIN
    SELECT array_agg(col ->> 'name') INTO doubtful FROM jsonb_array_elements(columns) col
    WHERE col ->> 'name' <> ALL (settled) AND knn._names(options -> 'features') IS NULL
      AND (col ->> 'base_type' IN ('text', 'varchar', 'citext') OR col ->> 'kind' = 'other' AND knn._can_cast_to_vector(col));
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s)', relation) INTO is_empty;
    IF is_empty AND doubtful IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s has no rows that tell whether dataset "%s" should compare %s.', relation, dataset, knn._quoted_list(doubtful)),
            HINT = 'Name the features, or attach the table once it has rows.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION knn._stage_table(dataset text, relation regclass, options jsonb, OUT staged knn._staged)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns jsonb := knn._attached_columns(relation);
    key text[] := knn._key_columns(relation);
    id jsonb := knn._id_column(columns, key);
BEGIN
    IF knn._names(options -> 'id') <> key THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The id of dataset "%s" is the primary key of %s, which is %s.', dataset, relation, knn._quoted_list(key)),
            HINT = 'Leave id out.';
    END IF;
    PERFORM knn._check_column_names(knn._column_names(columns)), knn._check_empty_table(dataset, relation, columns, options);
    SELECT jsonb_agg(read.col), array_remove(array_agg(note), NULL) INTO staged.columns, staged.notes
    FROM jsonb_array_elements(columns) each, knn._attached_vector(dataset, relation, each, options) read;
    staged.table_name := knn._qualified_name(relation);
    staged.id := id ->> 'name';
    staged.generated_id := false;
    staged.declared_keys := knn._declared_keys(relation);
    staged.attached := knn._column_signature(relation);
    IF id ? 'parts' THEN
        staged.columns := id || staged.columns;
        staged.declared_keys := staged.declared_keys || jsonb_build_object('composite', key);
    END IF;
END $$;

-- Attaches a table and returns the description. Writers wait only from when the triggers are made, which is after every pass over the rows.
CREATE OR REPLACE FUNCTION knn._attach(dataset text, table_name text, options jsonb) RETURNS jsonb LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    relation regclass;
    unforced regclass;
    description jsonb;
BEGIN
    options := knn._checked_options(dataset, options);
    relation := knn._attachable_table(dataset, table_name);
    PERFORM knn._lock_dataset_name(dataset), knn._lock_relation(relation, 'ACCESS SHARE');
    relation := knn._attachable_table(dataset, table_name);  -- as it is after the wait
    unforced := knn._unforce_row_security(relation);
    description := knn._create_from_staged(dataset, knn._stage_table(dataset, relation, options), options);
    PERFORM knn._force_row_security(unforced);
    PERFORM knn._embedded_dataset(dataset) WHERE options ? 'text';  -- refuses a table that no job could read
    RETURN description;
END $$;

CREATE OR REPLACE FUNCTION knn.attach(
    dataset text, source text, target text DEFAULT NULL, id text DEFAULT NULL, features text[] DEFAULT NULL,
    exclude text[] DEFAULT NULL, categorical text[] DEFAULT NULL, task text DEFAULT NULL,
    replace boolean DEFAULT false, index boolean DEFAULT true, settings jsonb DEFAULT NULL,
    partition_by text DEFAULT NULL, "time" anycompatible DEFAULT NULL::unknown,
    ordinal jsonb DEFAULT NULL, cyclic jsonb DEFAULT NULL, location text[] DEFAULT NULL, text text[] DEFAULT NULL, text_model text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    description jsonb := knn._attach(dataset, source, jsonb_build_object(
        'target', target, 'id', id, 'features', features, 'exclude', exclude, 'categorical', categorical, 'task', task,
        'replace', replace, 'index', index, 'settings', settings, 'partition_by', partition_by, 'time', "time",
        'ordinal', ordinal, 'cyclic', cyclic, 'location', location, 'text', text, 'text_model', text_model));
BEGIN
    PERFORM knn._request_learning(description);
    RETURN knn._report_created(description);
END $$;
COMMENT ON FUNCTION knn.attach IS
'Makes a dataset of a table that you own, without copying it, and says what it was taken for. The primary key is the id. The table gains only triggers, which knn.drop removes. The options are those of knn.create.';

-- Raises for an attached table, whose rows only its application writes.
CREATE OR REPLACE FUNCTION knn._require_own_table(dataset text) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation regclass := (SELECT r.relation FROM knn._readable r WHERE r.name = dataset AND NOT r.owns_table);
BEGIN
    IF relation IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = format('Dataset "%s" is attached to %s, whose rows pgknn never writes.', dataset, knn._qualified_name(relation)),
            HINT = 'Write to the table itself. The dataset sees each write once it commits, and needs no refresh.';
    END IF;
END $$;

-- The description of an attached dataset whose features are to be chosen again: with the arrays that `options` names read as
-- vectors, and without what was wrong with the old features.
CREATE OR REPLACE FUNCTION knn._before_choosing_again(ds knn._datasets, options jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT ds.description || jsonb_strip_nulls(jsonb_build_object(
        'problems', (ds.description -> 'problems') - knn._names(ds.description -> 'features'))) || jsonb_build_object('columns', jsonb_agg(col))
    FROM jsonb_array_elements(ds.description -> 'columns') each, knn._attached_vector(ds.name, ds.relation, each, options)
$$;

-- Whether an attached table's columns have changed since they were stored, in a way that the dataset can follow.
CREATE OR REPLACE FUNCTION knn._has_other_columns(ds knn._datasets) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN NOT ds.owns_table THEN knn._current_description(ds.description, ds.relation) -> 'problems' = '{}' END IS TRUE;
END $$;

-- Stores the description for those columns, so that readers need not work it out. The lock keeps DDL out meanwhile. It waits
-- for nobody, since a migration that then waited for it would deadlock.
CREATE OR REPLACE FUNCTION knn._store_columns(dataset text) RETURNS void LANGUAGE plpgsql SET jit = off SET lock_timeout = '20ms' AS $$
DECLARE
    ds knn._datasets;
BEGIN
    PERFORM knn._lock_relation((knn._lock_dataset(dataset)).relation, 'ACCESS SHARE');
    ds := knn._lock_dataset(dataset);
    PERFORM knn._update_catalog(ds, ds) WHERE ds.description ? 'problems';
EXCEPTION WHEN lock_not_available THEN
    NULL;  -- it stays due
END $$;
