-- Finding and describing a dataset.

CREATE OR REPLACE FUNCTION knn._replaced_meanwhile(dataset text) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE serialization_failure USING
        MESSAGE = format('Dataset "%s" got other columns after this statement or transaction began.', dataset),
        HINT = 'Run it again.';
END $$;

-- Raises, saying why the caller does not find the dataset.
CREATE OR REPLACE FUNCTION knn._not_found(dataset text) RETURNS void LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    relation regclass := CASE WHEN octet_length(dataset) BETWEEN 1 AND 63 AND NOT starts_with(dataset, '_knn_')
                              THEN to_regclass(knn._table_name(dataset)) END;
BEGIN
    IF NOT has_table_privilege(relation, 'SELECT') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" may not read dataset "%s".', current_user, dataset),
            HINT = format('It needs SELECT on the whole table: GRANT SELECT ON %s TO %I.',
                          knn._table_name(dataset), current_user);
    ELSIF relation IS NOT NULL AND knn._owner_of(relation) IS NULL THEN  -- newer than the snapshot
        PERFORM knn._replaced_meanwhile(dataset);
    END IF;
    RAISE no_data_found USING
        MESSAGE = format('There is no dataset "%s".', left(dataset, 100)),
        HINT = coalesce(knn._suggestion(dataset, ARRAY(SELECT name FROM knn._readable ORDER BY name)),
                        'Create it first.');
END $$;

CREATE OR REPLACE FUNCTION knn._layout_of(relation oid) RETURNS name[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT attname FROM pg_catalog.pg_attribute
                 WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
END $$;

-- Postgres cannot be made to refuse a rename, so this explains one. Columns added at the end do no harm.
CREATE OR REPLACE FUNCTION knn._check_table(dataset text, relation regclass, layout name[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns name[] := knn._layout_of(relation);
BEGIN
    IF relation IS DISTINCT FROM to_regclass(knn._table_name(dataset)) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" was renamed to %s.', dataset, relation),
            HINT = format('Name it %s again, or drop the dataset.', knn._table_name(dataset));
    ELSIF columns[:cardinality(layout)] <> layout AND NOT columns @> layout THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" no longer has the column %s.', dataset,
                             knn._quoted_list(ARRAY(SELECT unnest(layout)::text EXCEPT SELECT unnest(columns)))),
            HINT = 'If it was renamed, rename it back. Otherwise replace or drop the dataset.';
    END IF;
END $$;

-- The one document that drives both SQL and Python. With `hold`, the table is locked to match it.
CREATE OR REPLACE FUNCTION knn._describe(name text, hold boolean DEFAULT false) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    seen knn._readable;
BEGIN
    SELECT * INTO seen FROM knn._readable r WHERE r.name = _describe.name;
    IF NOT FOUND THEN
        PERFORM knn._not_found(name);
    END IF;
    PERFORM knn._check_table(name, seen.relation, seen.layout);
    IF hold THEN
        EXECUTE 'SELECT FROM ' || knn._table_name(name) || ' WHERE false';
        -- to_regclass sees the table as it is now, and pg_class as the snapshot has it.
        IF to_regclass(knn._table_name(seen.key)) IS NULL THEN
            PERFORM knn._replaced_meanwhile(name) FROM pg_catalog.pg_class WHERE relname = seen.key::name;
        END IF;
    END IF;
    IF seen.description ? 'labels' THEN
        seen.description := knn._with_present_labels(seen.description, seen.relation);
    END IF;
    IF seen.secured THEN  -- the stored statistics would tell of hidden rows
        SELECT rows INTO seen.rows FROM knn._count_rows(seen.description, knn._table_name(name));
        seen.statistics := knn._summarise(seen.description, seen.description #>> '{settings,scaling}');
    END IF;
    RETURN seen.description || jsonb_build_object(
        'uuid', seen.uuid, 'revision', seen.revision, 'source', seen.origin -> 'source',
        'notes', coalesce((seen.origin -> 'notes') || (seen.origin -> 'feature_notes'), '[]'),
        'fit', jsonb_build_object('id', seen.fit, 'rows', seen.rows, 'statistics', seen.statistics));
END $$;
