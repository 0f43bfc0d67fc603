-- Finding and describing a dataset.

-- For a snapshot that is older than the table or its columns.
CREATE OR REPLACE FUNCTION knn._raise_replaced(dataset text) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE serialization_failure USING
        MESSAGE = format('Dataset "%s" got other columns after this statement or transaction began.', dataset),
        HINT = 'Run it again.';
END $$;

-- Whether the catalog has a dataset of this name whose table is gone. Any role may know that.
CREATE OR REPLACE FUNCTION knn._has_lost_table(dataset text) RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN EXISTS (SELECT FROM knn._datasets WHERE name = dataset AND knn._owner_of(relation) IS NULL);

-- Raises, saying why the caller does not find the dataset.
CREATE OR REPLACE FUNCTION knn._raise_not_found(dataset text) RETURNS void LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    found_table record;  -- as the snapshot has it
BEGIN
    SELECT c.oid, n.nspname, c.relname INTO found_table
    FROM knn._job_datasets d JOIN pg_catalog.pg_class c ON c.oid = d.relation JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE d.name = dataset;
    IF NOT has_schema_privilege(found_table.nspname, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" may not read dataset "%s".', current_user, dataset),
            HINT = format('It needs USAGE on the table''s schema: GRANT USAGE ON SCHEMA %I TO %I.', found_table.nspname, current_user);
    ELSIF NOT has_table_privilege(found_table.oid, 'SELECT') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" may not read dataset "%s".', current_user, dataset),
            HINT = format('It needs SELECT on the whole table: GRANT SELECT ON %s TO %I.',
                          knn._qualified_name(found_table.oid), current_user);
    ELSIF to_regclass(quote_ident(found_table.nspname) || '.' || quote_ident(found_table.relname)) <> found_table.oid THEN
        PERFORM knn._raise_replaced(dataset);
    ELSIF knn._has_lost_table(dataset) THEN
        RAISE no_data_found USING
            MESSAGE = format('There is no dataset "%s" any more: its table was dropped.', dataset),
            HINT = 'Attach or create it again, or drop it to remove what is left.';
    END IF;
    RAISE no_data_found USING
        MESSAGE = format('There is no dataset "%s".', left(dataset, 100)),
        HINT = coalesce(knn._suggestion(dataset, ARRAY(SELECT name FROM knn._readable ORDER BY name)),
                        'Create it first.');
END $$;

-- The table of a dataset that the caller may read.
CREATE OR REPLACE FUNCTION knn._relation_of(dataset text) RETURNS regclass LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation regclass := (SELECT r.relation FROM knn._readable r WHERE r.name = dataset);
BEGIN
    IF relation IS NULL THEN
        PERFORM knn._raise_not_found(dataset);
    END IF;
    RETURN relation;
END $$;

-- The names of a table's columns, in its own order.
CREATE OR REPLACE FUNCTION knn._attribute_names(relation oid) RETURNS name[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT attname FROM pg_catalog.pg_attribute
                 WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
END $$;

-- What a user's DDL may have changed. `protected` has the current names of the columns that knn._protect_columns lists, and is null
-- once a DROP ... CASCADE has dropped that trigger.
CREATE OR REPLACE FUNCTION knn._table_structure(relation oid) RETURNS TABLE (protected name[], has_key boolean, has_relatives boolean)
LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT (SELECT ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = relation AND attnum = ANY (tgattr) ORDER BY attnum)
            FROM pg_catalog.pg_trigger WHERE tgrelid = relation AND starts_with(tgname, '_knn_: ')),
           EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE conrelid = relation AND contype = 'p'),
           EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = relation)
               OR EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = relation)
$$;

-- Raises if DDL that Postgres cannot be made to refuse has broken the table. Added columns do no harm. With no `stored_columns`,
-- neither columns nor key are checked.
CREATE OR REPLACE FUNCTION knn._check_table(dataset text, relation regclass, stored_columns name[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    structure record;
    lost text;
BEGIN
    SELECT * INTO structure FROM knn._table_structure(relation);
    IF structure.has_relatives THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" is a parent or child of %s, and pgknn would miss writes to that.',
                             dataset, (SELECT min(CASE inhrelid WHEN relation THEN inhparent ELSE inhrelid END)::regclass
                                       FROM pg_catalog.pg_inherits WHERE relation IN (inhrelid, inhparent))),
            HINT = 'Part them with ALTER TABLE ... NO INHERIT or DETACH PARTITION.';
    ELSIF stored_columns <> '{}' AND NOT structure.has_key THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" has lost its primary key.', dataset),
            HINT = 'Make the id its primary key again, or replace the dataset.';
    ELSIF stored_columns <> '{}' AND structure.protected IS DISTINCT FROM stored_columns THEN
        lost := knn._quoted_list(ARRAY(SELECT unnest(stored_columns)::text EXCEPT SELECT unnest(knn._attribute_names(relation))));
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" %s.', dataset,
                             coalesce('no longer has the column ' || lost, 'has had columns swapped or replaced')),
            HINT = CASE WHEN lost IS NULL THEN 'Call refit, which checks and adopts the columns as they are now.'
                        ELSE 'If it was renamed, rename it back. Otherwise replace or drop the dataset.' END;
    END IF;
END $$;

-- The stored weights of these classes. It takes their names, so that it lists none to a role that cannot see their rows.
CREATE OR REPLACE FUNCTION knn._weights_of_classes(dataset_id uuid, classes text[]) RETURNS jsonb
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (SELECT coalesce(jsonb_object_agg(key, value), '{}')
        FROM knn._datasets, jsonb_each(knn._current_description(description - 'attached', relation) #> '{settings,class_weight}')
        WHERE uuid = dataset_id AND has_table_privilege(knn._session_role(), relation, 'SELECT') AND key = ANY (classes));

CREATE OR REPLACE FUNCTION knn._visible_class_weights(seen knn._readable) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    target jsonb := knn._column_in_role(seen.description, 'target');
    classes text[];
BEGIN
    EXECUTE format('SELECT array_agg(knn._class_name($1, label)) FROM (SELECT DISTINCT %s COLLATE "C" FROM %s) AS stored (label)',
                   knn._label_sql(target), knn._qualified_name(seen.relation)) INTO classes USING target;
    RETURN knn._weights_of_classes(seen.uuid, classes);
END $$;

-- The JSON description that both SQL and Python work from. With `hold`, it also locks the table and checks that its
-- columns are still those described. Without, as clients ask, it has knn._reading.
CREATE OR REPLACE FUNCTION knn._describe(name text, hold boolean DEFAULT false) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    seen knn._readable;
    table_name text;
    is_private boolean;
    unstored jsonb := '{}';
BEGIN
    SELECT * INTO seen FROM knn._readable r WHERE r.name = _describe.name;
    IF NOT FOUND THEN
        PERFORM knn._raise_not_found(name);
    END IF;
    PERFORM knn._check_table(name, seen.relation, seen.stored_columns);
    IF hold THEN
        LOOP  -- until the name that was locked is still this table's
            table_name := knn._qualified_name(seen.relation);
            IF table_name IS NULL THEN
                PERFORM knn._raise_replaced(name);
            END IF;
            EXECUTE 'SELECT FROM ' || table_name || ' WHERE false';
            EXIT WHEN to_regclass(table_name) = seen.relation;
        END LOOP;
        -- The key is renamed whenever the columns change. to_regclass sees it as it is now, and pg_class as the snapshot has it.
        IF NOT seen.owns_table THEN
            PERFORM knn._raise_replaced(name) WHERE knn._is_newer_than_snapshot(seen.relation);
        ELSIF knn._in_schema_of(seen.relation, seen.key_name) IS NULL THEN
            PERFORM knn._raise_replaced(name) FROM pg_catalog.pg_class WHERE relname = seen.key_name::name;
        END IF;
    END IF;
    IF seen.description ?| '{labels,attached}' THEN
        seen.description := knn._current_description(seen.description, seen.relation);
        IF seen.description ? 'problems' THEN  -- the columns have changed since the description was stored
            PERFORM knn._check_columns(seen.description);
            seen.statistics := knn._current_statistics(seen.description, seen.relation, seen.statistics);
        END IF;
    END IF;
    IF NOT hold THEN
        seen.description := seen.description || jsonb_build_object('reading', knn._reading(seen.description, seen.relation));
    END IF;
    IF seen.rows IS NULL THEN  -- the stored statistics would tell of hidden rows
        is_private := knn._has_private_fit(seen.uuid, seen.relation);
        SELECT rows, statistics INTO seen.rows, seen.statistics FROM knn._statistics_of(  -- a vector's are costly
            seen.description, CASE WHEN is_private THEN 'none' ELSE seen.description #>> '{settings,scaling}' END,
            knn._qualified_name(seen.relation), '{}');
        IF seen.description #> '{settings,class_weight}' = '{}' THEN
            seen.description := jsonb_set(seen.description, '{settings,class_weight}', knn._visible_class_weights(seen));
        END IF;
        IF is_private THEN
            unstored := jsonb_build_object('private_scaling', seen.description #> '{settings,scaling}');
        ELSIF seen.description #>> '{settings,metric}' = 'learned' THEN  -- so would that metric, and nobody can apply it for this role
            seen.description := jsonb_set(seen.description - 'learned_metric', '{settings,metric}', '"euclidean"');
        END IF;
    ELSIF knn._is_fit_outdated(seen.uuid) THEN
        unstored := knn._unstored_fit(seen);
    ELSIF NOT hold AND knn._lacking_shares(seen.description, seen.statistics) <> '{}' THEN  -- SQL counts them only for a query with a null
        seen.statistics := knn._with_missing_shares(seen.description, seen.statistics, knn._qualified_name(seen.relation));
        unstored := '{"outdated": true}';
    END IF;
    RETURN seen.description || jsonb_build_object(
        'uuid', seen.uuid, 'revision', seen.revision, 'source', seen.provenance -> 'source',
        'relation', seen.relation::oid, 'owns_table', seen.owns_table,
        'table', coalesce(knn._name_parts(seen.relation), (  -- without `hold` it may have been replaced just now
            SELECT ARRAY[nspname, relname]::text[] FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
            WHERE c.oid = seen.relation)),
        'notes', coalesce((seen.provenance -> 'notes') || (seen.provenance -> 'feature_notes'), '[]'),
        'fit', jsonb_build_object('id', seen.fit, 'rows', seen.rows, 'statistics', seen.statistics) || unstored);
END $$;
